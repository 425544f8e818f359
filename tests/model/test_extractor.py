"""Predicting, linking, saving and loading."""

import json
import shutil
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
import torch

from spanloop.corpus import Document, Relation, Span
from spanloop.corpus.scoring import evaluate
from spanloop.model import ModelError, load, train
from spanloop.model.encoder import load_encoder
from tests.model.samples import marked, sentences
from tests.tiny_encoder import build_tiny_encoder

TEXTS = [document.text for document in sentences()]


def test_predictions_carry_scores_and_review_nothing(extractor):
    empty, blank, predicted = extractor.predict(["", " \r\n\u200b", TEXTS[0]])
    assert extractor.predict(["\ud83d\x00"])[0].text == "\ud83d\x00"
    assert (empty, blank) == (Document("1", ""), Document("2", " \r\n\u200b"))
    assert predicted.reviewed == ()
    assert [span.source for span in predicted.spans] == ["model", "model"]
    assert all(0.5 < item.score <= 1 for item in (*predicted.spans, *predicted.relations))


def test_analyses_stream_and_do_not_depend_on_their_batch(extractor):
    (alone,) = extractor.analyse([TEXTS[0]])
    together, long = islice(extractor.analyse(TEXTS[0] * (1 + n % 2 * 150) for n in count()), 2)
    np.testing.assert_allclose(alone.marginals, together.marginals, atol=0.01)
    assert [span.key for span in alone.document.spans] == [span.key for span in together.document.spans]
    assert long.offsets.tolist() == [[index, index + 1] for index in range(len(long.document.text))]
    np.testing.assert_allclose(long.marginals.sum(1), 1, atol=1e-5)


def test_nothing_is_lost_or_doubled_where_chunks_meet(encoder):
    sentence = "患[糖尿病|病]引发[肾病|病]。病房里有患者和患者。"

    def repeated(times):
        return marked(sentence * times, *((2 * n, 2 * n + 1, "因") for n in range(times)))

    model, long = train([repeated(5)], encoder=encoder, effort="quick"), repeated(110)
    for predicted in (*model.predict([long.text]), *model.link([long])):
        assert [span.key for span in predicted.spans] == [span.key for span in long.spans]
        links = [(link.head, link.tail) for link in predicted.relations]
        assert len(links) == len(set(links))
        assert {(link.head, link.tail) for link in long.relations} <= set(links)


def test_link_keeps_the_spans_and_replaces_the_relations(extractor):
    spans = (
        Span(6, 8, "疾病", 0.3, "dictionary"),
        Span(1, 4, "未知"),
        Span(1, 4, "疾病"),
        Span(9, 10, "疾病"),
    )
    document = Document("7", "患糖尿病引发肾病。 ", spans, (Relation(0, 1, "旧"),), ((0, 3),))
    linked, bare, blank = extractor.link(
        [document, Document("8", "肺炎"), Document("9", " ", (Span(0, 1, "疾病"),))]
    )
    assert replace(linked, relations=()) == replace(document, relations=())
    assert [(link.head, link.tail, link.label) for link in linked.relations] == [(2, 0, "并发症")]
    assert not bare.relations
    assert not blank.relations
    assert extractor.link([replace(document, spans=spans[3:], relations=())])[0].relations == ()


def test_a_saved_model_predicts_the_same_and_shares_its_encoder(extractor, encoder, tmp_path):
    extractor.save(tmp_path / "model")
    extractor.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.predict(TEXTS) == extractor.predict(TEXTS)
    assert (loaded.schema, loaded.encoder_name) == (extractor.schema, encoder)
    assert loaded._encoder is extractor._encoder
    assert {path.suffix for path in tmp_path.glob("*/*")} == {".json", ".safetensors"}


def test_full_effort_tunes_a_copy_and_saves_it(encoder, tmp_path):
    pretrained = load_encoder(encoder)
    chunks = pretrained.chunks(TEXTS[0])
    (before,) = pretrained.vectors(chunks)
    model = train(sentences()[:8], encoder=encoder, effort="full")
    assert torch.equal(pretrained.vectors(chunks)[0], before)
    assert not torch.equal(model.readers[-1].encoder.vectors(chunks)[0], before)
    assert evaluate(sentences()[:8], model.predict(TEXTS[:8])).triples.f1 == 1
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").predict(TEXTS) == model.predict(TEXTS)
    assert torch.equal(pretrained.vectors(chunks)[0], before)


def test_saving_destroys_nothing_but_a_model(extractor, tmp_path):
    extractor.save(tmp_path / "model")
    for notes in (tmp_path / "notes.txt", tmp_path / "model" / "notes.txt"):
        notes.write_text("mine")
        for target in (notes, notes.parent):
            with pytest.raises(ModelError, match="new or empty folder"):
                extractor.save(target)
        assert notes.read_text() == "mine"


def test_an_interrupted_save_leaves_the_old_model(extractor, tmp_path, monkeypatch):
    extractor.save(tmp_path / "model")
    rename = Path.rename

    def interrupted(path, target):
        if path.name == "new":
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        extractor.save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert load(tmp_path / "model").predict(TEXTS) == extractor.predict(TEXTS)


@pytest.mark.parametrize("name", ["spanloop.json", "memory.json", "heads.safetensors"])
def test_damage_is_named(extractor, tmp_path, name):
    extractor.save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
    with pytest.raises(ModelError, match="damaged"):
        load(tmp_path)


def test_other_folders_formats_and_encoders_are_refused(extractor, encoder, tmp_path):
    with pytest.raises(ModelError, match="has no spanloop"):
        load(tmp_path)
    extractor.save(tmp_path / "model")
    manifest = tmp_path / "model" / "spanloop.json"
    fields = json.loads(manifest.read_bytes())
    manifest.write_text(json.dumps({**fields, "format": 99}))
    with pytest.raises(ModelError, match="format 99"):
        load(tmp_path / "model")
    moved = shutil.copytree(encoder, tmp_path / "encoder")
    manifest.write_text(json.dumps({**fields, "encoder": str(moved)}))
    assert load(tmp_path / "model").predict(TEXTS) == extractor.predict(TEXTS)
    build_tiny_encoder(moved, ["other words"])
    with pytest.raises(ModelError, match="has changed"):
        load(tmp_path / "model")
