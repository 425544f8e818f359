"""What a question costs its annotator, counted in labelled characters."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spanloop.corpus import Stretch
from spanloop.loop.asks import Ask, Kind

# How far around a window an annotator is taken to read, and entities are suggested.
NEAR = 300
# What each kind costs, as a share of labelling its stretch in full. Confirming costs as much as reading.
SHARES: dict[Kind, float] = {"window": 1.0, "blind": 1.0, "entities": 0.6, "relations": 0.4, "confirm": 0.25}
_FEWEST_TIMINGS = 30
_MOST_TIMINGS = 5000


def context_length(window: Stretch, text_length: int) -> int:
    return min(window[0], NEAR) + min(text_length - window[1], NEAR)


@dataclass(frozen=True)
class Cost:
    """The defaults are assumptions, which `fit_cost` replaces."""

    context: float = 0.25  # a character that is read and not labelled
    task: float = 10.0

    def of(self, ask: Ask, text_length: int) -> float:
        start, end = ask.window
        read = context_length(ask.window, text_length) if ask.kind == "window" else 0
        return SHARES[ask.kind] * (end - start) + self.context * read + self.task


@dataclass(frozen=True)
class Timing:
    """One answered window, and Label Studio's `lead_time` for it."""

    window: Stretch
    text_length: int
    seconds: float


def fit_cost(timings: Iterable[Timing]) -> Cost:
    """Fit the latest timings. Errors count as ratios, and wild ones, such as a lunch break, hardly at all."""
    usable = [one for one in timings if 0 < one.seconds < np.inf][-_MOST_TIMINGS:]
    if len(usable) < _FEWEST_TIMINGS:
        return Cost()
    from scipy.optimize import least_squares

    labelled = np.array([one.window[1] - one.window[0] for one in usable])
    read = np.array([context_length(one.window, one.text_length) for one in usable])
    log_seconds = np.log([one.seconds for one in usable])

    def misses(logs: NDArray[np.float64]) -> NDArray[np.float64]:
        pace, context, task = logs
        errors: NDArray[np.float64] = np.log(labelled + np.exp(context) * read + np.exp(task)) + pace
        return errors - log_seconds

    assumed = np.log([1, Cost.context, Cost.task])
    assumed[0] = -np.median(misses(assumed))
    fitted = least_squares(
        # Where the timings cannot tell the terms apart, the assumed costs hold.
        lambda logs: np.concatenate([misses(logs), 0.2 * (logs - assumed)[1:]]),
        assumed,
        loss="cauchy",
        f_scale=0.5,
        # Reading a character costs less than labelling it.
        bounds=([-np.inf, np.log(0.01), np.log(1)], [np.inf, np.log(0.9), np.log(1000)]),
    ).x
    return Cost(*np.exp(fitted[1:]).tolist())
