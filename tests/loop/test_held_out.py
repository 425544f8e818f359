"""The held-out score's interval, the paired comparison, and the change in predictions."""

from dataclasses import replace

import numpy as np
import pytest

from spanloop.loop.held_out import clearly_worse, prediction_change, score_held_out
from tests import clinic

GOLD = clinic.sentences(100)


def mislinked(wrong):
    """Predictions whose link is reversed at these places, so that triple F1 is the share of the rest."""
    return [
        replace(one, relations=(replace(one.relations[0], head=1, tail=0),)) if is_wrong else one
        for one, is_wrong in zip(GOLD, wrong, strict=False)
    ]


def test_the_interval_is_the_binomial_one_where_that_applies():
    score = score_held_out(GOLD, mislinked(np.arange(100) < 30))
    half = 1.96 * (0.7 * 0.3 / 100) ** 0.5
    assert score.triples.interval == pytest.approx((0.7 - half, 0.7 + half), abs=0.015)
    assert (score.triples.score.f1, score.entities.interval, score.exact) == (0.7, (1, 1), 70)
    assert score.entities.per_label == {"药物": (100, 100, 100), "症状": (100, 100, 100)}


def test_too_few_to_say():
    assert str(score_held_out(GOLD[:19], GOLD[:19]).entities) == "too few to say"
    few_links = [*GOLD[:5], *(replace(one, relations=()) for one in GOLD[5:])]
    score = score_held_out(few_links, few_links)
    assert score.entities.interval and score.triples.interval is None
    assert clearly_worse(GOLD[:19], mislinked([True] * 19), GOLD[:19]) is None


def test_a_small_loss_on_the_same_sentences_is_clear_though_the_intervals_overlap():
    old, new = mislinked(np.arange(100) < 30), mislinked(np.arange(100) < 38)
    assert score_held_out(GOLD, new).triples.interval[1] > 0.7
    assert "triples fell from 70.0 to 62.0" in clearly_worse(GOLD, new, old)
    assert clearly_worse(GOLD, old, new) is clearly_worse(GOLD, old, old) is None


def test_equally_good_models_are_seldom_refused():
    rng = np.random.default_rng(0)
    pairs = ((mislinked(rng.random(40) < 0.3), mislinked(rng.random(40) < 0.3)) for _ in range(60))
    assert sum(clearly_worse(GOLD[:40], *pair) is not None for pair in pairs) <= 4


def test_prediction_change():
    # Of 4 spans and 3 different triples, 2 triples are one model's alone.
    assert prediction_change(GOLD[:2], mislinked([True, False])) == 2 / 7
    assert prediction_change(GOLD, GOLD) == 0 and prediction_change([], []) is None
