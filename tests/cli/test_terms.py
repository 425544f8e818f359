from pathlib import Path

import openpyxl
import pytest
from click.testing import CliRunner

from spanloop.backend.state import ProjectState, Registration
from spanloop.backend.terms import TermStore
from spanloop.cli.main import main
from spanloop.corpus import Document
from spanloop.dictionary import Entry

CONFIG = (Path(__file__).parents[2] / "examples/english.xml").read_text(encoding="utf-8")


@pytest.fixture
def stores(tmp_path):
    states = {number: ProjectState(tmp_path / "data", f"{number}.1700000000") for number in (1, 2)}
    for state in states.values():
        state.register(Registration(label_config=CONFIG))
    return {number: TermStore(state.folder) for number, state in states.items()}


@pytest.fixture
def run(tmp_path, stores):
    def run(*arguments, project=1, status=0, input=None):
        arguments = ["dictionary", *arguments, "--project", project, "--data-dir", tmp_path / "data"]
        result = CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


def suggested(store, text):
    return [(text[s.start : s.end], s.label) for s in store.dictionary(["Drug", "Effect"]).match(text)]


def test_a_list_gives_suggestions_with_no_annotation_and_importing_twice_adds_nothing(run, stores, tmp_path):
    (tmp_path / "a.txt").write_bytes("阿司匹林\nAspirin\n".encode("gbk"))
    command = "import", tmp_path / "a.txt", "--label", "drug", "--encoding", "gbk"
    assert run(*command) == "Imported 2 terms.\n"
    assert run(*command) == "Imported 0 terms; 2 already there.\n"
    assert suggested(stores[1], "服阿司匹林 ASPIRIN") == [("阿司匹林", "Drug"), ("ASPIRIN", "Drug")]
    assert suggested(stores[2], "aspirin") == []


def test_a_bad_line_imports_nothing(run, stores, tmp_path):
    (tmp_path / "a.csv").write_text("aspirin,Drug\nrash\n")
    assert "a.csv, line 2" in run("import", tmp_path / "a.csv", status=1)
    assert list(stores[1].entries()) == []


def test_add_block_list_and_remove(run, stores):
    stores[1].replace_learned([Entry("rash", "Effect", 3, 1), Entry("dry\ncough\x1b", "Effect", 1, 1)])
    run("add", " folic  acid ", "--label", "Drug")
    run("block", "RASH")
    assert run("list").splitlines() == [
        "term\tlabel\torigin\tconfirmed\trejected\tsuggested\tprecision\tstanding",
        added := "folic acid\tDrug\town\t0\t0\tyes\t\talways suggested",
        "RASH\t(any)\tblocked\t0\t0\tno\t\tblocked",
        "dry cough \tEffect\tlearned\t1\t1\tno\t50%\tnot suggested: too often rejected",
    ]
    for narrowing in (["FOLIC"], ["--origin", "own"], ["--label", "drug"]):
        assert run("list", *narrowing).splitlines()[1:] == [added]
    assert suggested(stores[1], "folic acid, rash") == [("folic acid", "Drug")]
    assert "'rash' is also learned" in run("remove", "rash", "Folic Acid")
    assert suggested(stores[1], "folic acid, rash") == [("rash", "Effect")]


def test_a_listed_term_that_annotators_reject_is_dropped_until_a_user_insists(run, stores, tmp_path):
    (tmp_path / "a.txt").write_text("cold\npain\nrash\n")
    run("import", tmp_path / "a.txt", "--label", "Effect")
    stores[1].learn_from([Document(str(n), "cold pain", reviewed=((0, 9),)) for n in range(3)])
    assert run("list", "cold", "--origin", "dropped").splitlines()[1:] == [
        "cold\tEffect\town\t0\t3\tno\t0%\tdropped: often rejected"
    ]
    run("import", tmp_path / "a.txt", "--label", "Effect")
    assert suggested(stores[1], "cold pain rash") == [("rash", "Effect")]
    assert "suggested again" in run("add", "Cold", "--label", "Effect")
    assert suggested(stores[1], "cold pain") == [("cold", "Effect")]
    run("export", "--out", tmp_path / "backup.csv")
    run("import", tmp_path / "backup.csv", project=2)
    assert [entry.term for entry in stores[2].entries() if entry.insisted] == ["cold"]
    run("import", tmp_path / "a.txt", "--label", "Effect", "--insist")
    assert suggested(stores[1], "pain") == [("pain", "Effect")]


def test_removing_all_asks_first_and_keeps_blocks(run, stores):
    run("add", "a", "b", "--label", "Drug")
    run("block", "c")
    run("remove", "--all", input="n\n", status=1)
    assert run("remove", "--all", "--yes") == "Removed 2 terms.\n"
    assert [entry.term for entry in stores[1].entries()] == ["c"]


def test_mistakes_are_explained(run, stores):
    stores[1].replace_learned([Entry("rash", "Effect", 1)])
    assert "--label with one of Drug, Effect, Condition" in run("add", "aspirin", status=1)
    assert "no entity label 'Gene'" in run("block", "TP53", "--label", "Gene", status=1)
    assert "not UTF-8" in run("add", "caf\udce9", "--label", "Drug", status=2)
    assert "dictionary block" in run("remove", "rash", status=1)
    assert "not in the dictionary" in run("remove", "cough", status=1)
    assert "--all" in run("remove", status=2)
    assert "Project 9 is not known" in run("list", project=9, status=1)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "txt", "xlsx"])
def test_an_export_carries_the_same_suggestions_to_another_project(run, stores, tmp_path, suffix):
    awkward = ["=1+1", "-ve", "'quoted'", 'a "b", c; d', "007", "# 1", "term", "Drug", "阿司匹林"]
    stores[1].replace_learned([Entry("rash", "Effect", 3, 1), Entry("cold", "Effect", 1, 4)])
    run("add", "--label", "Drug", *(term for term in awkward if term != "-ve"))
    stores[1].add([Entry("-ve", "Drug", origin="own")])
    run("block", "pain")
    run("block", "fever", "--label", "Drug")
    out = tmp_path / f"terms.{suffix}"
    run("export", "--out", out)
    run("import", out, project=2)
    assert {(e.term, e.label, e.origin) for e in stores[2].entries()} == {
        *((term, "Drug", "own") for term in awkward),
        ("rash", "Effect", "own"),
        ("pain", "", "blocked"),
        ("fever", "Drug", "blocked"),
    }
    if suffix == "xlsx":
        assert {cell.data_type for cell in openpyxl.load_workbook(out).active["A"]} == {"s"}
    else:
        assert '"\'=1+1"' in out.read_text(encoding="utf-8")
