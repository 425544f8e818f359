import json

import pytest
from click.testing import CliRunner

from spanloop.cli.main import main
from spanloop.corpus.formats import jsonl, read_documents
from spanloop.corpus.scoring import evaluate
from tests.model.samples import sentences
from tests.tiny_encoder import build_tiny_encoder


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, documents = tmp_path_factory.mktemp("models"), sentences()[:8]
    build_tiny_encoder(folder / "encoder", [document.text for document in documents])
    (folder / "gold.jsonl").write_text("".join(jsonl.write(documents)), encoding="utf-8")
    result = run("train", folder / "gold.jsonl", "--out", folder / "model", "--encoder", folder / "encoder")
    assert result.exit_code == 0, result.output
    return folder


def test_train_then_predict(folder, tmp_path):
    assert (
        run("predict", folder / "model", folder / "gold.jsonl", "--out", tmp_path / "out.jsonl").exit_code
        == 0
    )
    assert (
        evaluate(read_documents(folder / "gold.jsonl"), read_documents(tmp_path / "out.jsonl")).triples.f1
        == 1
    )


def test_each_document_keeps_its_id_and_place(folder, tmp_path):
    records = [{"id": "b", "text": "患糖尿病引发肾病。"}, {"id": "a", "text": ""}]
    (tmp_path / "in.jsonl").write_text(
        "\n".join(json.dumps(r, ensure_ascii=False) for r in records), encoding="gbk"
    )
    result = run("predict", folder / "model", tmp_path / "in.jsonl", "--encoding", "gbk")
    written = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(record["id"], len(record["relations"])) for record in written] == [("b", 1), ("a", 0)]


def test_predict_does_not_overwrite_its_input(folder):
    before = (folder / "gold.jsonl").read_bytes()
    result = run("predict", folder / "model", folder / "gold.jsonl", "--out", folder / "gold.jsonl")
    assert "is the input" in result.output
    assert (folder / "gold.jsonl").read_bytes() == before


def test_a_wrong_destination_is_refused_before_training(folder):
    result = run("train", folder / "gold.jsonl", "--out", folder, "--encoder", folder / "model")
    assert (result.exit_code, "new or empty folder" in result.output) == (1, True)


def test_unlabelled_text_is_refused(folder, tmp_path):
    (tmp_path / "plain.txt").write_text("患肺炎。\n", encoding="utf-8")
    result = run(
        "train", tmp_path / "plain.txt", "--out", tmp_path / "model", "--encoder", folder / "encoder"
    )
    assert (result.exit_code, "no document is labelled" in result.output) == (1, True)
    assert not (tmp_path / "model").exists()
