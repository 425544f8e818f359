import numpy as np
import pytest

from spanloop.model.calibration import Trials
from spanloop.model.decoding import Scale, sigmoid


def test_overconfident_scores_are_tempered():
    random = np.random.default_rng(0)
    true_logits = random.normal(-1, 2, 20_000)
    correct = random.random(len(true_logits)) < sigmoid(true_logits)
    trials = Trials((3 * true_logits + 3)[:, None], correct.astype(float), int(correct.sum()))
    scale = trials.fit(Scale((1.0,)))
    assert (*scale.weights, scale.bias) == pytest.approx((1 / 3, -1), abs=0.05)

    def f1(threshold):
        chosen = scale(trials.evidence) >= threshold
        return 2 * (chosen & correct).sum() / (chosen.sum() + correct.sum())

    assert f1(scale.threshold) > max(map(f1, np.linspace(0, 1, 101))) - 0.003


def test_a_few_labels_change_nothing():
    assert Trials(np.ones((5, 1)), np.ones(5), 5).fit(Scale((1.0,))) == Scale((1.0,))


def test_average_precision_counts_what_was_never_proposed():
    trials = Trials(np.array([[3.0], [2.0], [1.0]]), np.array([1.0, 0.0, 1.0]), labelled=4)
    assert trials.average_precision(Scale((1.0,))) == pytest.approx((1 + 2 / 3) / 4)
