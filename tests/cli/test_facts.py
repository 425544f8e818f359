import json
import os
import subprocess
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from spanloop.backend.facts import stored_facts
from spanloop.backend.fold import fold
from spanloop.backend.labeling import add_window_controls, parse_config
from spanloop.backend.mirror import Mirror
from spanloop.backend.results import question_result
from spanloop.backend.state import ProjectState, Registration
from spanloop.backend.suggestions import Suggester
from spanloop.backend.tasks import Annotation, Task, question_data
from spanloop.corpus import Document, Relation, Span
from spanloop.corpus.formats.jsonl import to_json
from spanloop.loop.asks import Ask
from tests import clinic
from tests.studio.by_hand import command, set_variables
from tests.studio.harness import SPANLOOP

CONFIG = add_window_controls(clinic.CONFIG)
TEXT = "布洛芬缓解头痛，青霉素导致皮疹。"
SOURCE = Task(id=1, data={"body": TEXT})
SPANS = (0, 3, "药物"), (5, 7, "症状"), (8, 11, "药物"), (13, 15, "症状")
PREDICTED = Document(
    "1",
    TEXT,
    tuple(Span(*key, 0.9, "model") for key in SPANS),
    (Relation(0, 1, "治疗", 0.9), Relation(2, 3, "引起", 0.9)),
)
REGIONS = [clinic.region(name, *key) for name, key in zip("abcd", SPANS, strict=True)]


@pytest.fixture
def state(tmp_path, monkeypatch):
    set_variables(monkeypatch, {"SPANLOOP_DATA_DIR": tmp_path / "data"})
    state = ProjectState(tmp_path / "data", "1.1700000000")
    state.register(Registration(label_config=CONFIG))
    return state


def answer(state, number, ask, result=None, **fields):
    """With no result, the suggestions are submitted as they were shown."""
    if result is None:
        result = [
            item | {"origin": "prediction"} for item in question_result(ask, PREDICTED, parse_config(CONFIG))
        ]
    moment = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=number)
    annotation = Annotation(id=number, result=result, updated_at=moment, completed_by=number, **fields)
    task = Task(id=number, data=question_data(SOURCE, TEXT, ask), annotations=[annotation])
    with Mirror(state.mirror_path) as mirror:
        mirror.put([SOURCE, task])
    return task


def run(*arguments, **options):
    return command("facts", *arguments, "--project", 1, **options)


def triples(state):
    return [(fact.head, fact.label, fact.tail) for fact in stored_facts(state)]


def test_only_links_that_a_person_was_asked_about_and_submitted_are_facts(state, caplog):
    assert triples(state) == []
    whole = Ask("1", (0, len(TEXT)))
    answer(state, 2, whole, was_cancelled=True)
    answer(state, 3, Ask("1", whole.window, "entities"))
    copied = answer(
        state, 4, whole, question_result(whole, PREDICTED, parse_config(CONFIG)), parent_prediction=9
    )
    assert len(fold([copied], parse_config(CONFIG), Counter())[0].document.relations) == 2
    assert triples(state) == []
    assert run().stdout == "" and "copied from predictions" in caplog.text
    # The other link lies wholly in this window's grey.
    answer(state, 5, Ask("1", (0, 7)), parent_prediction=9)
    assert triples(state) == [("布洛芬", "治疗", "头痛")]
    assert stored_facts(state) is stored_facts(state)


def test_a_later_verdict_removes_a_fact_or_becomes_its_conflict(state, caplog):
    answer(state, 2, Ask("1", (0, len(TEXT))))
    answer(state, 3, Ask("1", (0, 7), "confirm", SPANS[:2], "治疗"), REGIONS[:2])
    assert triples(state) == [("青霉素", "引起", "皮疹")]
    assert "布洛芬" not in run().stdout and "overruled, which are no facts: 1 (task 1)" in caplog.text
    answer(
        state,
        4,
        Ask("1", (8, 15), "confirm", SPANS[2:], "引起"),
        [*REGIONS[2:], clinic.link("c", "d", "治疗")],
    )
    assert run("list", "--evidence", "--conflicts").stdout.splitlines() == [
        "head\thead_type\trelation\ttail\ttail_type\tnew\tmentions\tconflicts",
        "青霉素\t药物\t治疗\t皮疹\t症状\t\t1\t1",
        f"\tproject 1, task 4, 8-11 > 13-15, user 4, 2026-01-05T00:00:00+00:00: {TEXT}",
        f"\toverruled (引起): project 1, task 2, 8-11 > 13-15, user 2, 2026-01-03T00:00:00+00:00: {TEXT}",
    ]


def test_known_facts_are_imported_compared_suggested_and_removed(state, tmp_path):
    path = tmp_path / "known.csv"
    path.write_text("布洛芬,治疗,头痛\n阿司匹林,治疗,发热\n", encoding="utf-8")
    assert "--head-type" in run("import", path, status=1).output
    answer(state, 2, Ask("1", (0, len(TEXT))))
    version = Suggester(state).version
    assert "Imported 2 known facts." in run("import", path).output
    assert "0 known facts; 2 already there" in run("import", path).output
    assert [fact.is_new for fact in stored_facts(state)] == [False, True]
    assert [line.split()[0] for line in run("--new").stdout.splitlines()] == ["head", "青霉素"]
    assert run("known", "发热").stdout.splitlines()[1:] == [
        "阿司匹林\t药物\t治疗\t发热\t症状\t0\t0\tsuggested"
    ]

    def suggested():
        return clinic.triples(Suggester(state).suggest([Document("2", "发热用阿司匹林")], clinic.SCHEMA)[0])

    assert Suggester(state).version != version
    assert suggested() == {((3, 7, "药物"), "治疗", (0, 2, "症状"))}
    assert "no known fact" in run("remove", "发热", "治疗", "阿司匹林", status=1).output
    run("remove", "阿司匹林", "治疗", "发热")
    assert suggested() == set()
    run("remove", "--all", input="n\n", status=1)
    assert run("remove", "--all", "--yes").output == "Removed 1 known fact.\n"


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".ttl"])
def test_the_facts_of_a_labelled_file_become_a_projects_known_facts(state, tmp_path, suffix):
    gold, labelled, out = clinic.sentences(30), tmp_path / "labelled.jsonl", tmp_path / f"facts{suffix}"
    labelled.write_text("".join(json.dumps(to_json(one)) + "\n" for one in [*gold, PREDICTED]))
    command("facts", "export", labelled, "--out", out)
    run("import", out)
    expected = {(*map(one.name, one.spans), one.relations[0].label) for one in gold}
    rows = [line.split("\t") for line in run("known").stdout.splitlines()[1:]]
    assert sorted((row[0], row[3], row[2]) for row in rows) == sorted(expected)
    assert run("list", labelled, "--new").stdout == ""
    assert "would be lost" in command("facts", "export", labelled, "--out", labelled, status=1).output


def test_chinese_goes_in_and_out_under_an_ascii_locale(state, tmp_path):
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    def output(*arguments):
        done = subprocess.run([SPANLOOP, *arguments], env=ascii_only, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr
        return done.stdout

    answer(state, 2, Ask("1", (0, len(TEXT))))
    output("dictionary", "add", "二甲双胍", "--label", "药物", "--project", "1")
    assert "\n二甲双胍\t药物\town" in output("dictionary", "list", "双胍", "--project", "1")
    assert output("facts", "--project", "1", "--search", "皮疹").splitlines()[1].startswith("青霉素\t")
    state.save_status(state.status().model_copy(update={"title": "门诊"}))
    assert "门诊" in output("status", "--project", "1")
    (tmp_path / "a.jsonl").write_text(json.dumps({"id": "病历", "text": TEXT, "spans": []}))
    output("convert", tmp_path / "a.jsonl", "--to", "brat", "--out", tmp_path / "brat")
    assert (tmp_path / "brat/病历.txt").read_text(encoding="utf-8") == TEXT
    assert json.loads(output("convert", tmp_path / "brat", "--out", "-"))["id"] == "病历"


def test_a_locale_that_cannot_write_chinese_gets_a_remedy(state):
    answer(state, 2, Ask("1", (0, len(TEXT))))
    latin = {**os.environ, "PYTHONIOENCODING": "latin-1"}
    done = subprocess.run([SPANLOOP, "facts", "--project", "1"], env=latin, capture_output=True)
    assert (
        done.returncode == 1 and b"cannot write the text" in done.stderr and b"Traceback" not in done.stderr
    )
