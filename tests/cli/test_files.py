import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from spanloop.backend.transfer.outputs import SUFFIXES
from spanloop.cli.main import main
from spanloop.cli.reading import read
from spanloop.corpus import Document
from spanloop.corpus.formats import jsonl
from spanloop.corpus.formats.cmeie import named_triples
from tests.corpus.samples import TEXT, WHOLE


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("gold.jsonl").write_text("".join(jsonl.write([WHOLE])), encoding="utf-8")
    Path("plain.txt").write_text(TEXT, encoding="utf-8")


def run(*arguments, fails=False):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert bool(done.exit_code) == fails, done.output
    return done.stderr if fails else done.stdout


@pytest.mark.parametrize("format", SUFFIXES)
def test_what_convert_writes_it_recognises(format):
    run("convert", "gold.jsonl", "--to", format, "--out", f"new/out.{format}")
    (document,) = read(Path(f"new/out.{format}"))
    assert document.text == TEXT
    assert {document.name(span) for span in document.spans} >= {"糖尿病", "胰岛素"}


@pytest.mark.parametrize(("format", "out"), [("jsonl", "old"), ("jsonl", "-"), ("brat", "new")])
def test_a_bad_line_leaves_no_output(tmp_path, format, out):
    Path("old").write_text("earlier")
    Path("bad.jsonl").write_text('{"text": "a", "spans": []}\n{"text": 1}\n')
    before = sorted(tmp_path.rglob("*"))
    done = CliRunner().invoke(main, ["convert", "bad.jsonl", "--to", format, "--out", out])
    assert (done.exit_code, done.stdout) == (1, "") and "bad.jsonl, line 2" in done.stderr
    assert sorted(tmp_path.rglob("*")) == before and Path("old").read_text() == "earlier"


def test_nothing_of_the_users_is_overwritten_by_accident():
    assert "also the input" in run(
        "convert", "gold.jsonl", "--to", "conll", "--out", "./gold.jsonl", fails=True
    )
    assert "new or empty folder" in run("convert", "gold.jsonl", "--to", "brat", "--out", ".", fails=True)


def test_reading_options():
    Path("a.csv").write_bytes("病历,科室\n头痛,内科\n".encode("gbk"))
    assert "no text encoding" in run("convert", "a.csv", "--out", "-", "--encoding", "hex", fails=True)
    written = run("convert", "a.csv", "--out", "-", "--encoding", "gbk", "--text-key", "病历")
    assert jsonl.from_json(json.loads(written)) == Document("1", "头痛")
    assert run("convert", "a.csv", "--out", "-", "--encoding", "gbk", "--from", "text").count("\n") == 2


def test_evaluate():
    Path("guess.jsonl").write_text(
        "".join(jsonl.write([WHOLE.with_spans(WHOLE.spans[:2])])), encoding="utf-8"
    )
    rows = {
        line.split()[0]: line.split()[1:]
        for line in run("evaluate", "gold.jsonl", "guess.jsonl").splitlines()
    }
    assert rows["entities"] == ["100.0", "66.7", "80.0", "2", "2", "3"]
    assert rows["治疗"] == ["0.0", "0.0", "0.0", "0", "0", "1"]
    assert "no labels" in run("evaluate", "plain.txt", "gold.jsonl", fails=True)


def test_a_gold_triple_that_is_absent_from_its_text_counts_as_missed():
    spo = {"predicate": "并发症", "subject": "糖尿病", "subject_type": "疾病", "object_type": "疾病"}
    record = {"text": TEXT, "spo_list": [spo | {"object": "肾病"}, spo | {"object": "失明"}]}
    Path("cmeie.jsonl").write_text(json.dumps(record))
    assert json.loads(run("evaluate", "cmeie.jsonl", "gold.jsonl", "--json"))["triples"]["recall"] == 0.5


@pytest.mark.parametrize(
    ("name", "documents", "spans", "triples"),
    [
        ("cmeie-disease/train.jsonl", 2842, None, 5133),
        ("cmeie-disease/train.txt", 2842, 9649, 5133),
        ("cmeie-disease/test.jsonl", 693, None, 1183),
        ("cmeie-disease/test.txt", 693, 2310, None),
        ("cmeie-44/train.jsonl", 2560, None, None),
        ("cmeie-44/dev.jsonl", 512, None, 1468),
        ("cmeie-44/unlabelled.jsonl", 4482, 0, 0),
        ("ade/train.json", 3417, None, None),
        ("ade/dev.json", 428, 1080, None),
        ("ade/negatives.txt", 12000, 0, 0),
        ("bc5cdr/train.pubtator", 500, 9385, None),
        ("user-files/brat", 5, 946, None),
        ("user-files/doccano/causal.jsonl", 453, 799, 313),
        ("user-files/label-studio/air-traffic.json", 25, 570, None),
        ("user-files/label-studio/relations-en.json", 100, 239, 153),
        ("user-files/label-studio/spans-only.csv", 10, 71, 0),
    ],
)
def test_public_files_convert_with_their_counts(shared, name, documents, spans, triples):
    run("convert", shared / "data" / name, "--out", "out.jsonl")
    found = list(read(Path("out.jsonl")))
    assert len(found) == documents
    assert spans in (None, sum(len(one.spans) for one in found))
    assert triples in (None, sum(len(named_triples(one)) for one in found))
