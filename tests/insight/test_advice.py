import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import advice as replay
from spanloop.loop.insight.advice import Point, advise


def saturating(tasks):
    """Not a power law, which the forecast assumes."""
    return 0.8 * tasks / (tasks + 150)


def curve(last, *, error=0.0, changed=0.1, seed=0, shape=saturating):
    rng = np.random.default_rng(seed)
    tasks = np.linspace(last / 20, last, 20).astype(int).tolist()
    return [Point(n, shape(n) + rng.normal(0, error), changed, error) for n in tasks]


def test_a_short_curve_is_too_few_to_say():
    crowded = [Point(1000 + n, 0.5) for n in range(30)]
    for points in ([], curve(400)[:3], crowded, [Point(0, 0.1)] * 9, curve(400, shape=lambda _: 0.0)):
        advice = advise(points)
        assert (advice.verdict, advice.gain) == ("too few to say", None)


@pytest.mark.parametrize(("last", "verdict"), [(300, "go on"), (800, "go on"), (8000, "stop")])
def test_the_forecast_follows_a_known_curve(last, verdict):
    advice, true_gain = advise(curve(last)), saturating(last + 500) - saturating(last)
    assert advice.verdict == verdict
    assert advice.gain.expected == pytest.approx(true_gain, rel=0.5, abs=0.002)


def test_noise_widens_the_interval_and_does_not_stop_a_rising_curve():
    noisy = [advise(curve(600, error=0.06, seed=seed)) for seed in range(50)]
    assert "stop" not in {advice.verdict for advice in noisy}
    clean = advise(curve(600)).gain
    assert np.median([one.gain.high - one.gain.low for one in noisy]) > clean.high - clean.low


def test_a_first_model_that_got_nothing_right_does_not_flatten_the_forecast():
    rising = curve(600, error=0.05)
    assert advise([Point(10, 0.0), *rising]) == advise(rising)


def test_changing_predictions_have_a_say():
    assert advise(curve(8000, changed=0.4)).verdict == "unclear"
    assert advise(curve(800, error=0.06, changed=0.0)).verdict == "stop"


def test_on_the_simulators_curves_it_errs_less_than_extending_the_last_round():
    cases, rng = list(replay.cases_in(replay.CURVES)), np.random.default_rng(0)
    assert cases
    for own in cases, [replay.as_held_out(case, rng) for case in cases * 5]:
        ours, naive = (replay.record_of(rule, own) for rule in (replay.spanloops, replay.naive))
        assert ours.mean_error < naive.mean_error and ours.wrong_stops < naive.wrong_stops


shares = st.floats(0, 1)


@given(st.lists(st.builds(Point, st.integers(0, 10**6), shares, st.none() | shares, shares), max_size=30))
def test_any_history_gives_a_possible_gain(points):
    gain = advise(points).gain
    assert gain is None or 0 <= gain.low <= gain.expected <= gain.high <= 1
