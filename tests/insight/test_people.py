import math
import random
from dataclasses import replace

import pytest
from scipy.stats import binomtest

from spanloop.corpus import Document
from spanloop.corpus.scoring import evaluate
from spanloop.loop.insight.people import Rate, accepts_too_many, agreements, working_seconds
from tests import clinic


def test_agreement_on_whole_texts_is_the_scorers_f1():
    rng = random.Random(0)

    def careless(document):
        kept = document.with_spans(span for span in document.spans if rng.random() < 0.8)
        return replace(kept, relations=tuple(link for link in kept.relations if rng.random() < 0.8))

    first, second = ([careless(one) for one in clinic.sentences(60)] for _ in range(2))
    (found,) = agreements({"bo": one, "ann": other} for one, other in zip(first, second, strict=True))
    report = evaluate(first, second)
    assert found[:3] == ("ann", "bo", 60)
    assert (found.spans.f1, found.triples.f1) == (report.entities.f1, report.triples.f1)
    assert 0 < found.triples.f1 < found.spans.f1 < 1


def test_agreement_counts_only_what_both_were_asked():
    (whole,) = clinic.sentences(1)
    drug, symptom = whole.spans
    left = replace(whole, reviewed=((0, drug.end),))
    right = replace(whole, reviewed=((symptom.start, len(whole.text)),))
    assert agreements([{"ann": left, "bo": right}]) == []

    tagged = Document(whole.id, whole.text, (drug,), tagged=((0, drug.end),))
    (found,) = agreements([{"ann": whole, "bo": tagged}])
    assert (found.spans.correct, found.spans.f1, found.triples.predicted + found.triples.gold) == (1, 1, 0)

    refused = Document(whole.id, whole.text, checked_pairs=((drug.stretch, symptom.stretch),))
    (found,) = agreements([{"ann": whole, "bo": refused}])
    assert (found.spans.predicted + found.spans.gold, found.triples.predicted, found.triples.f1) == (0, 1, 0)


@pytest.mark.parametrize("rate", [Rate(0, 20), Rate(7, 30), Rate(200, 200)])
def test_the_interval_is_wilsons(rate):
    assert rate.interval() == pytest.approx(binomtest(*rate).proportion_ci(method="wilson"), abs=1e-4)


def test_rubber_stamping_needs_clear_evidence():
    exact, precision = Rate(20, 100), Rate(210, 300)
    assert accepts_too_many(Rate(95, 100), exact, precision)
    assert not accepts_too_many(Rate(50, 100), exact, precision), "short windows can be right that often"
    assert not accepts_too_many(Rate(10, 10), exact, precision)
    assert not accepts_too_many(Rate(100, 100), Rate(0, 5))


def test_an_idle_tab_counts_as_a_usual_task():
    times = [10, 12, 14, 100, 900, 30_000, None, math.nan, -3]
    assert working_seconds(times) == [10, 12, 14, 100, 14, 14, None, None, None]
    assert working_seconds([30_000]) == [None]
    assert working_seconds([400, 500, 900]) == [400, 500, 900]
