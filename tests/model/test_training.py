"""What models learn, on a tiny random encoder."""

import logging
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from spanloop.corpus import Document, Relation, Schema, Span
from spanloop.corpus.scoring import evaluate
from spanloop.model import EncoderError, ModelError, train
from spanloop.model import encoder as encoders
from spanloop.model.crf import NOT_INSIDE, UNKNOWN
from spanloop.model.decoding import Calibration
from spanloop.model.examples import make_targets
from spanloop.model.labels import Labels
from spanloop.model.lessons import validation_texts
from spanloop.model.memory import Memory
from tests.model.samples import marked, sentences


def triples(document):
    names = [document.name(span) for span in document.spans]
    return {(names[link.head], link.label, names[link.tail]) for link in document.relations}


def report(model, documents):
    return evaluate(documents, model.predict(document.text for document in documents))


def test_templates_carry_over_to_unseen_sentences(extractor):
    assert report(extractor, sentences()[:24]).triples.f1 == 1
    unseen = report(extractor, sentences()[24:])
    assert unseen.entities.f1 > 0.9
    assert unseen.triples.f1 > 0.8


def test_the_same_seed_gives_the_same_model_and_unlabelled_text_is_ignored(encoder):
    document, state = sentences()[0], torch.get_rng_state()
    first = train([document], encoder=encoder, effort="quick")
    assert torch.equal(state, torch.get_rng_state())
    second = train([document, Document("2", document.text)], encoder=encoder, effort="quick")
    assert first.predict([document.text]) == second.predict([document.text])
    assert report(first, [document]).triples.f1 == 1


def test_nested_spans_shared_entities_and_two_way_links(encoder):
    several = marked(
        "[甲|病]与[乙|病]互为因果，且导致[丙|病]", (0, 1, "因"), (1, 0, "因"), (0, 1, "伴"), (0, 2, "因")
    )
    spans = (Span(0, 5, "病"), Span(0, 5, "型"), Span(2, 5, "病"), Span(3, 7, "部"))
    nested = Document("2", "2型糖尿病性肾", spans, (Relation(2, 0, "伴"),), ((0, 7),))
    result = report(train([several, nested], encoder=encoder, effort="quick"), [several, nested])
    assert (result.entities.f1, result.triples.f1) == (1, 1)


def test_unreviewed_text_is_not_taught_as_empty(encoder):
    whole = marked("患[糖尿病|疾病]引发[肾病|疾病]。", (0, 1, "并发症"))
    # Five times as often, neither end of the pair was reviewed, and the second span is unlisted or unlinked.
    window = replace(whole, spans=whole.spans[:1], relations=(), reviewed=((0, 1),))
    unlinked = replace(whole, relations=(), reviewed=((4, 6),))
    model = train([whole, *[window, unlinked] * 5], encoder=encoder, effort="quick")
    (predicted,) = model.predict([whole.text])
    assert triples(predicted) == triples(whole)
    assert min(item.score for item in (*predicted.spans, *predicted.relations)) > 0.8


def test_a_window_teaches_that_its_entity_is_linked_to_nothing_else_in_the_context(encoder):
    linked = marked("患[糖尿病|疾病]引发[肾病|疾病]。", (0, 1, "并发症"))
    window = marked("患[糖尿病|疾病]未见肾病。", reviewed=((0, 4),))
    model = train([linked, window] * 3, encoder=encoder, effort="quick")
    assert list(map(triples, model.predict([linked.text, window.text]))) == [triples(linked), set()]


def test_targets_of_a_window_and_of_a_span_that_a_chunk_cuts(encoder):
    loaded = encoders.load_encoder(encoder)

    def targets(document):
        labels, faults = Labels.learn([document], Schema.of([document]), "pairs"), Counter()
        return list(make_targets(document, loaded.chunks(document.text), labels, faults)), faults.total()

    (window,), _ = targets(marked("患[肺炎|病]引发[肾|病]。。", reviewed=((0, 4),)))
    assert window.tags.tolist() == [0, 1, 2, 0, UNKNOWN, 1, NOT_INSIDE, UNKNOWN]
    assert window.settled.tolist() == [True, False]
    # An entity's relations are asked for even if the window only touches it.
    (touched,), _ = targets(marked("患[肺炎|病]引发[肾|病]。。", reviewed=((0, 2),)))
    assert touched.settled.tolist() == [True, False]

    size = len(loaded.chunks("患" * 900)[0])
    (first, second), faults = targets(marked("[肾|病]" + "患" * (size - 2) + "[肺炎|病]", (0, 1, "因")))
    assert first.tags[-2:].tolist() == [0, UNKNOWN]
    assert second.tags[-3:].tolist() == [0, 1, 2]
    assert faults == 1


def test_a_named_triple_needs_only_one_of_its_pairs(encoder):
    named = replace(marked("[肺炎|病]。患[肺炎|病]引发[肾病|病]", (0, 2, "因"), (1, 2, "因")), by_name=True)
    placed = marked("[肺炎|病]。患[肺炎|病]引发[肾病|病]", (1, 2, "因"))
    (predicted,) = train([named] * 5 + [placed], encoder=encoder, effort="quick").predict([named.text])
    assert [(link.head, link.tail) for link in predicted.relations] == [(1, 2)]


def test_hints_leave_out_the_text_itself(encoder):
    first = marked("[肺炎|病]引发[肾病|病]", (0, 1, "因"))
    documents = [first, first, marked("患[肺炎|病]"), marked("肺炎患者")]
    memory = Memory.learn(documents, Labels.learn(documents, Schema.of(documents), "pairs"))
    (chunk,) = encoders.load_encoder(encoder).chunks(first.text)
    own, unseen = memory.hints(chunk, leave_out=True), memory.hints(chunk)
    # One of the two other texts with the name labels it, and neither links it.
    assert (own.spans.tolist(), len(own.pairs)) == ([[0, 1]], 0)
    np.testing.assert_allclose(own.span_values, [[1 / 3, 0, 0]])
    assert (unseen.spans.tolist(), unseen.pairs.tolist()) == ([[0, 1], [4, 5]], [[0, 1, 0]])


def test_role_tags_decode_to_triples(encoder):
    model = train(sentences()[:12], encoder=encoder, effort="quick", decoder="roles")
    predicted, nothing = model.predict(["患糖尿病引发肾病", "。"])
    assert triples(predicted) == {("糖尿病", "并发症", "肾病")}
    assert not nothing.relations


def test_a_schema_without_relations_gives_entities_only(encoder):
    documents = sentences()[:4]
    model = train(documents, schema=Schema(("疾病", "未用")), encoder=encoder, effort="quick")
    predicted = model.predict(document.text for document in documents)
    assert {span.label for document in predicted for span in document.spans} == {"疾病"}
    assert not any(document.relations for document in predicted + model.link(documents))


def test_declared_signatures_overrule_the_labels(encoder):
    documents = sentences()[:3]
    schema = replace(Schema.of(documents), signatures=(("疾病", "治疗", "药物"),))
    model = train(documents, schema=schema, encoder=encoder, effort="quick")
    predicted = model.predict(document.text for document in documents) + model.link(documents)
    assert {link.label for document in predicted for link in document.relations} == {"并发症"}


def test_the_validation_cut_is_a_steady_tenth():
    documents = [marked(f"患者{number}") for number in range(600)]
    assert validation_texts(documents[:50]) == set()
    assert len(validation_texts(documents + documents)) == 60
    assert len(validation_texts(documents[:500]) - validation_texts(documents)) < 8
    rare = replace(marked(min(validation_texts(documents))), spans=(Span(0, 2, "新"),))
    assert rare.text not in validation_texts([*documents, rare])


def test_the_validation_cut_calibrates(encoder, monkeypatch):
    held = sentences()[:12]
    monkeypatch.setattr(
        "spanloop.model.training.validation_texts", lambda _: {document.text for document in held}
    )
    stages = []
    model = train(sentences(), encoder=encoder, effort="quick", progress=lambda *step: stages.append(step))
    assert model.calibration.entities != Calibration().entities
    assert report(model, held).triples.f1 == 1
    assert all(0 <= done <= total for _, done, total in stages)
    assert [stage for stage, done, total in stages if done == total] == ["encoding", "training"]


@pytest.mark.parametrize(
    ("documents", "options", "message"),
    [
        ([Document("1", "肺炎")], {}, "no document is labelled"),
        ([marked("肺炎")], {}, "no entity label"),
        ([marked("[ |病] ")], {}, "blank"),
        ([marked("[肺炎|病]")], {"decoder": "roles"}, "need relations"),
        (sentences(), {"effort": "hard"}, "'hard' is not one of"),
    ],
)
def test_refusals(encoder, documents, options, message):
    with pytest.raises(ModelError, match=message):
        train(documents, encoder=encoder, **options)


def test_the_default_encoder_follows_the_language_and_only_a_default_is_swapped(monkeypatch, caplog):
    def load_encoder(name):
        if name == encoders.CHINESE:
            raise EncoderError(name)
        return name

    monkeypatch.setattr(encoders, "load_encoder", load_encoder)
    assert encoders.default_encoder(["Rash after taking 黄连 for two weeks."]) == encoders.ENGLISH
    with caplog.at_level(logging.WARNING):
        assert encoders.default_encoder(["服用methotrexate后出现皮疹"]) == encoders.CHINESE_FALLBACK
    assert encoders.CHINESE_FALLBACK in caplog.text


def test_a_named_encoder_that_cannot_be_loaded_is_an_error(tmp_path):
    with pytest.raises(EncoderError, match=tmp_path.name):
        train(sentences(), encoder=str(tmp_path))
