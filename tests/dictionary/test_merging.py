from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanloop.corpus import Document, Relation, Span
from spanloop.dictionary import merge

TEXT = "x" * 20


def document(*spans, relations=(), reviewed=()):
    return Document("d", TEXT, spans, tuple(relations), reviewed)


def model(start, end, label="A", score=0.9):
    return Span(start, end, label, score, "model")


def term(start, end, label="A", score=0.95):
    return Span(start, end, label, score, "dictionary")


def test_a_person_beats_the_model_and_the_dictionary():
    known = document(Span(10, 12, "B"), reviewed=((0, 4),))
    predicted = replace(document(model(3, 5), model(10, 12), model(12, 14)), id="other")
    merged = merge(known, predicted, [term(0, 2), term(6, 8), term(9, 11)])
    assert merged == document(term(6, 8), Span(10, 12, "B"), model(12, 14), reviewed=((0, 4),))


def test_the_dictionary_fills_the_models_gaps():
    merged = merge(document(), document(model(0, 2), model(4, 6)), [term(0, 2), term(5, 8), term(9, 11)])
    assert merged.spans == (model(0, 2), model(4, 6), term(9, 11))


def test_a_doubtful_match_is_suggested_only_until_a_model_has_read_the_text():
    doubtful = term(0, 2, score=0.7)
    assert merge(document(), None, [doubtful]) == document(doubtful)
    assert merge(document(), document(), [doubtful]) == document()


def test_a_confirmed_span_keeps_its_predicted_links_until_the_pair_is_decided():
    predicted = document(model(4, 6), model(0, 2), relations=[Relation(0, 1, "r", 0.8)])
    known = document(Span(0, 2, "A"))
    assert merge(known, predicted, []) == document(
        Span(0, 2, "A"), model(4, 6), relations=[Relation(1, 0, "r", 0.8)]
    )
    assert merge(replace(known, reviewed=((1, 3),)), predicted, []).relations == ()
    linked = document(Span(0, 2, "A"), Span(4, 6, "A"), relations=[Relation(0, 1, "s")])
    assert merge(linked, predicted, []) == linked


def test_a_stored_dictionary_span_lasts_as_long_as_its_match():
    stored = document(model(0, 2), term(4, 6), relations=[Relation(0, 1, "r", 0.8)])
    assert merge(document(), stored, []) == document(model(0, 2))
    assert merge(document(), stored, [term(4, 6, "B")]) == document(model(0, 2), term(4, 6, "B"))
    rescored = term(4, 6, score=0.75)
    assert merge(document(), stored, [rescored]) == replace(stored, spans=(model(0, 2), rescored))


def test_what_a_person_deleted_does_not_come_back_from_a_stored_result():
    own = Span(0, 2, "A"), Span(4, 6, "A")
    stored = document(*own, model(8, 9), relations=[Relation(0, 1, "r"), Relation(0, 2, "r", 0.8)])
    assert merge(document(*own), stored, []).relations == (Relation(0, 2, "r", 0.8),)
    assert merge(document(own[1]), stored, [term(0, 2)]) == document(term(0, 2), own[1], model(8, 9))


def test_a_prediction_for_another_text_is_refused():
    with pytest.raises(ValueError, match="another text"):
        merge(document(), Document("d", "y"), [])


@st.composite
def documents(draw, make_span):
    cuts = sorted(draw(st.sets(st.integers(0, 10), max_size=8)))
    spans = [
        make_span(2 * start, 2 * end, draw(st.sampled_from("AB")))
        for start, end in zip(cuts[::2], cuts[1::2], strict=False)
    ]
    indices = st.integers(0, max(len(spans) - 1, 0))
    pairs = draw(st.lists(st.tuples(indices, indices), max_size=4, unique=True))
    return document(*spans, relations=[Relation(h, t, "r", spans[h].score) for h, t in pairs if h != t])


def links(doc):
    return {(doc.spans[r.head].key, doc.spans[r.tail].key, r.score) for r in doc.relations}


@settings(derandomize=True, deadline=None, max_examples=300)
@given(documents(Span), documents(model), documents(term), st.integers(0, 14), st.integers(0, 6))
def test_keeps_what_is_known_invents_nothing_and_is_stable(known, predicted, terms, start, length):
    known = replace(known, reviewed=((start, start + length),))
    merged = merge(known, predicted, terms.spans)
    assert tuple(span for span in merged.spans if span.score is None) == known.spans
    assert set(merged.spans) <= {*known.spans, *predicted.spans, *terms.spans}
    assert links(known) <= links(merged) <= links(known) | links(predicted)
    positions = [position for span in merged.spans for position in range(span.start, span.end)]
    assert positions == sorted(set(positions))
    for span in merged.spans:
        assert span.score is None or not set(range(span.start, span.end)) & set(range(start, start + length))
    assert merge(known, merged, terms.spans) == merged
