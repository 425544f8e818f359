"""Whether to go on labelling, and what the next tasks should bring.

The curve is taken for a power law: F1 rises by `slope` for each e-fold of tasks, and that slope fades as
tasks ** -fading. Both are weighed on a grid, so a short or noisy curve gives a wide interval.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Verdict = Literal["too few to say", "go on", "unclear", "stop"]
Floats = NDArray[np.float64]

HORIZON = 500
# A smaller gain in F1 than this is not worth the next tasks.
WORTHWHILE = 0.01
_FEWEST_POINTS = 4
_LEAST_GROWTH = 1.5  # of the tasks, from the first point to the last
# Predictions have settled when under this share of them changes in each of the last rounds.
_SETTLED, _LAST_ROUNDS = 0.02, 3
_RESTLESS = 0.25
# Near rounds share their labels and their luck, so they count as one point.
_BINS_PER_E_FOLD = 10
_FADING = np.linspace(0.1, 1.2, 23)[:, None]
# The share of its remaining errors that a model sheds for each e-fold of tasks.
_SHEDDING = np.geomspace(0.002, 0.8, 120)[None, :]
_USUAL_SHEDDING, _SHEDDING_SPREAD = 0.12, 1.0
_LEAST_NOISE = 0.005


class Point(NamedTuple):
    tasks: int
    f1: float
    changed: float | None = None  # the share of predictions that differ from the round before
    error: float = 0.0  # the standard error of F1, if known


class Gain(NamedTuple):
    """In F1, with an 80% interval."""

    expected: float
    low: float
    high: float


@dataclass(frozen=True)
class Advice:
    verdict: Verdict
    reason: str
    gain: Gain | None = None
    changed: float | None = None  # the mean of the last rounds


def _binned(points: Sequence[Point]) -> tuple[Floats, Floats, Floats]:
    """Each bin's log tasks, relative to the last point's, its F1 and its standard error."""
    tasks, scores, errors = np.array([(one.tasks, one.f1, one.error) for one in points], dtype=float).T
    ages = np.log(tasks / tasks[-1])
    _, bins, sizes = np.unique(np.round(ages * _BINS_PER_E_FOLD), return_inverse=True, return_counts=True)
    ages, scores, errors = (np.bincount(bins, values) / sizes for values in (ages, scores, errors))
    return ages, scores, errors


def _rise(ages: Floats | float, fading: Floats) -> Floats:
    """How far the curve is above its present height, for a present slope of 1."""
    rise: Floats = -np.expm1(-fading * ages) / fading
    return rise


def forecast(points: Sequence[Point], horizon: int = HORIZON) -> Gain | None:
    """The gain from `horizon` more tasks, or None if the curve is too short to say."""
    # Rounds from before tasks were deleted say nothing of the labels that are left. A model that
    # gets nothing right is not on the curve yet, though its interval of no width would outweigh the rest.
    points = [point for point in points if 0 < point.tasks <= points[-1].tasks and point.f1 > 0]
    if not points or points[-1].tasks < _LEAST_GROWTH * min(point.tasks for point in points):
        return None
    ages, scores, errors = _binned(points)
    if len(ages) < _FEWEST_POINTS:
        return None
    # The first rounds follow no power law, and say the least about the next.
    variances = (errors**2 + _LEAST_NOISE**2) * np.exp(-ages)
    weights = 1 / variances
    level = float(np.average(scores[-3:], weights=weights[-3:]))
    slopes = _SHEDDING * (1 - level)  # [1, slopes]
    residuals = scores - slopes[..., None] * _rise(ages, _FADING[..., None])  # [fadings, slopes, bins]
    residuals -= np.average(residuals, axis=2, weights=weights, keepdims=True)
    # The noise may be larger than stated. Leaving its scale open gives Student's t.
    misfit = -(len(ages) + 1) / 2 * np.log(2 + (weights * residuals**2).sum(2))
    belief = misfit - (np.log(_SHEDDING / _USUAL_SHEDDING) / _SHEDDING_SPREAD) ** 2 / 2
    belief[_SHEDDING > _FADING] = -np.inf  # These would pass an F1 of 1.
    chances = np.exp(belief - belief.max())
    gains = slopes * _rise(float(np.log1p(horizon / points[-1].tasks)), _FADING)
    expected, low, high = np.quantile(gains, [0.5, 0.1, 0.9], weights=chances, method="inverted_cdf")
    return Gain(float(expected), float(low), float(high))


def _recent_change(points: Sequence[Point]) -> tuple[float, float] | None:
    """The mean share of predictions that each of the last rounds changed, and the tasks in each."""
    last = points[-_LAST_ROUNDS - 1 :]
    changes = [point.changed for point in last[1:] if point.changed is not None]
    if len(changes) < _LAST_ROUNDS:
        return None
    return sum(changes) / len(changes), (last[-1].tasks - last[0].tasks) / len(changes)


def advise(points: Sequence[Point], horizon: int = HORIZON) -> Advice:
    """`points` are the scored rounds, oldest first."""
    gain, recent = forecast(points, horizon), _recent_change(points)
    changed = recent[0] if recent else None
    if points and points[-1].f1 == 0:
        reason = "The model gets nothing right yet, so the curve says nothing of what is to come."
        return Advice("too few to say", reason, None, changed)
    if gain is None:
        reason = f"Advice needs {_FEWEST_POINTS} scored models, over which the tasks have grown by half."
        return Advice("too few to say", reason, None, changed)
    if recent and recent[0] < _SETTLED and recent[1] > 0:
        # F1 moves only where predictions do, and at most twice as far.
        most = 2 * recent[0] * horizon / recent[1]
        gain = Gain(*(min(value, most) for value in gain))
        if most < WORTHWHILE:
            return Advice("stop", "New labels hardly change the predictions any more.", gain, changed)
    if gain.low >= WORTHWHILE or gain.expected >= 2 * WORTHWHILE:
        return Advice("go on", "The score should still rise.", gain, changed)
    if gain.high >= 1.5 * WORTHWHILE or gain.expected >= WORTHWHILE:
        reason = "The next tasks may or may not be worth a point of F1. Go on if labels are cheap."
        return Advice("unclear", reason, gain, changed)
    if changed is not None and changed > _RESTLESS:
        reason = "The curve is flat, but predictions still change a lot. Look for inconsistent labels."
        return Advice("unclear", reason, gain, changed)
    return Advice("stop", "The curve has levelled off.", gain, changed)
