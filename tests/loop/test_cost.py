import numpy as np
import pytest

from spanloop.loop.asks import Ask
from spanloop.loop.cost import Cost, Timing, fit_cost


def timings(context, task, count=600):
    rng = np.random.default_rng(0)
    for width, read in zip(rng.integers(5, 120, count), rng.integers(0, 200, count), strict=True):
        seconds = 0.3 * (width + context * read + task) * rng.lognormal(0, 0.3)
        # One in seven is a lunch break or a slip of the hand.
        yield Timing((0, width), width + read, rng.choice([seconds, 3600, 0.2], p=[0.86, 0.1, 0.04]))


def test_the_assumed_cost():
    assert Cost().of(Ask("", (30, 50)), 100) == 20 + 0.25 * 80 + 10


@pytest.mark.parametrize(("context", "task"), [(0.05, 40), (0.6, 15)])
def test_the_fit_finds_the_true_costs_among_wild_timings(context, task):
    fitted = fit_cost(timings(context, task))
    assert fitted.context == pytest.approx(context, abs=0.06)
    assert fitted.task == pytest.approx(task, rel=0.3)


def test_timings_that_say_nothing_leave_the_assumption():
    assert fit_cost(timings(0.6, 50, count=20)) == Cost()
    assert fit_cost([Timing((0, 9), 20, seconds) for seconds in (0, -1, np.nan, np.inf)] * 20) == Cost()
    same = fit_cost([Timing((0, 20), 100, 7.0)] * 100)
    assert (same.context, same.task) == pytest.approx((0.25, 10), rel=0.01)
