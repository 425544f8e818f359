from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloop.corpus import Document, Relation, Span, SpanloopError
from spanloop.corpus.scoring import evaluate
from tests.corpus.samples import SPANS, WHOLE, documents, triples


def counts(score):
    return score.correct, score.predicted, score.gold


def test_offsets_types_and_direction_must_be_exact():
    spans = (SPANS[0], Span(6, 8, "药物"), SPANS[2], Span(10, 12, "药物"))
    relations = (
        Relation(0, 1, "并发症"),
        Relation(0, 2, "治疗"),
        Relation(2, 0, "治疗"),
        Relation(2, 0, "治疗", 0.5),
    )
    report = evaluate([WHOLE], [replace(WHOLE, spans=spans, relations=relations)])
    assert (report.entities.precision, report.entities.recall) == (2 / 4, 2 / 3)
    assert report.entities.f1 == pytest.approx(4 / 7)
    assert counts(report.triples) == (1, 3, 2)
    assert {label: counts(one) for label, one in report.triples.per_label.items()} == {
        "并发症": (0, 1, 1),
        "治疗": (1, 2, 1),
    }


def test_by_name_one_pair_of_mentions_is_enough_and_types_do_not_count():
    spans = (Span(0, 1, "x"), Span(1, 2, "x"), Span(2, 3, "x"))
    gold = Document("1", "aba", spans, (Relation(0, 1, "r"), Relation(2, 1, "r")), ((0, 3),), by_name=True)
    guess = Document("1", "aba", (Span(2, 3, "y"), spans[1]), (Relation(0, 1, "r"),))
    assert counts(evaluate([gold], [guess]).triples) == (1, 1, 1)
    assert counts(evaluate([replace(gold, by_name=False)], [guess]).triples) == (0, 1, 2)
    assert counts(evaluate([gold], [guess], unplaced={"r": 2}).triples) == (1, 1, 3)


def test_nothing_to_score_gives_zeros():
    score = evaluate([], []).entities
    assert (score.precision, score.recall, score.f1) == (0, 0, 0)


@pytest.mark.parametrize(
    ("predicted", "cause"),
    [
        ([], "predicted documents end after 0"),
        ([WHOLE] * 2, "gold documents end after 1"),
        ([Document("9", "x")], "id 9"),
    ],
)
def test_documents_must_pair_off(predicted, cause):
    with pytest.raises(SpanloopError, match=cause):
        evaluate([WHOLE], predicted)


@given(documents(partial=True), st.data())
def test_only_a_prediction_with_a_reviewed_character_can_be_wrong(guess, data):
    gold = guess.with_spans(span for span in guess.spans if data.draw(st.booleans()))
    reviewed = {position for stretch in gold.reviewed for position in range(*stretch)}

    def is_seen(key):
        return bool(reviewed.intersection(range(key[0], key[1])))

    report = evaluate([gold], [guess])
    wrong = sum(is_seen(span.key) for span in set(guess.spans) - set(gold.spans))
    assert counts(report.entities) == (len(gold.spans), len(gold.spans) + wrong, len(gold.spans))
    wrong = sum(is_seen(head) or is_seen(tail) for head, _, tail in triples(guess) - triples(gold))
    assert counts(report.triples) == (len(gold.relations), len(gold.relations) + wrong, len(gold.relations))
