"""Replay the stop advice along simulator curves, and compare it with what the next tasks did bring.

    python -m benchmarks.advice [CURVES]

CURVES is a folder of the simulator's curves, by default benchmarks/curves. A case is a round that has advice.
The advice sees only the rounds up to there, and is asked about the next 500 tasks, or as many as the curve
has left. The naive rule extends the last round's gain in a straight line.

A live project scores on its few held-out sentences, and not on a whole test file. So the cases are run again
with that much noise on each score.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from spanloop.backend.settings import ProjectOptions
from spanloop.loop.held_out import FEWEST_TEXTS
from spanloop.loop.insight.advice import HORIZON, WORTHWHILE, Point, advise

CURVES = Path(__file__).with_name("curves")
_LEAST_HORIZON = 100
_DRAWS = 20
# The standard error of F1, times the root of the sentences: that of a share near one half.
_SPREAD = 0.5


class Case(NamedTuple):
    curve: str
    seen: list[Point]
    horizon: int
    gain: float


class Record(NamedTuple):
    """Gains in F1, and then shares of the cases."""

    expected_gain: float
    mean_error: float
    right_stops: float
    wrong_stops: float
    wrong_go_ons: float
    unclear: float


def cases_in(folder: Path) -> Iterator[Case]:
    for path in sorted(folder.glob("*.jsonl")):
        rounds = map(json.loads, path.read_text(encoding="utf-8").splitlines())
        points = [Point(one["tasks"], one["f1"], one["changed"]) for one in rounds]
        tasks, scores = np.array([point[:2] for point in points]).T
        for count, now in enumerate(points, 1):
            horizon = min(HORIZON, points[-1].tasks - now.tasks)
            if horizon >= _LEAST_HORIZON and advise(points[:count], horizon).gain:
                later = np.interp(np.log(now.tasks + horizon), np.log(tasks), scores)
                yield Case(path.stem, points[:count], horizon, float(later) - now.f1)


def as_held_out(case: Case, rng: np.random.Generator) -> Case:
    options = ProjectOptions()

    def blurred(point: Point) -> Point:
        texts = point.tasks * options.blind_share / (1 - options.blind_share)
        error = _SPREAD / np.sqrt(np.clip(texts, FEWEST_TEXTS, options.blind_cap))
        return point._replace(f1=float(np.clip(rng.normal(point.f1, error), 0.01, 1)), error=float(error))

    return case._replace(seen=list(map(blurred, case.seen)))


def spanloops(case: Case) -> tuple[str, float]:
    advice = advise(case.seen, case.horizon)
    assert advice.gain is not None
    return advice.verdict, advice.gain.expected


def naive(case: Case) -> tuple[str, float]:
    before, now = case.seen[-2:]
    gain = max(0.0, (now.f1 - before.f1) * case.horizon / (now.tasks - before.tasks))
    return "go on" if gain >= WORTHWHILE else "stop", gain


def record_of(rule: Callable[[Case], tuple[str, float]], cases: Sequence[Case]) -> Record:
    verdicts, expected = map(np.array, zip(*map(rule, cases), strict=True))
    gains = np.array([case.gain for case in cases])
    is_worthwhile = gains >= WORTHWHILE
    return Record(
        expected_gain=expected.mean(),
        mean_error=np.abs(expected - gains).mean(),
        right_stops=np.mean((verdicts == "stop") & ~is_worthwhile),
        wrong_stops=np.mean((verdicts == "stop") & is_worthwhile),
        wrong_go_ons=np.mean((verdicts == "go on") & ~is_worthwhile),
        unclear=np.mean(verdicts == "unclear"),
    )


@click.command(help=__doc__)
@click.argument("curves", type=click.Path(exists=True, file_okay=False, path_type=Path), default=CURVES)
def main(curves: Path) -> None:
    if not (cases := list(cases_in(curves))):
        raise click.ClickException(f"No curve goes on for {_LEAST_HORIZON} tasks after its first advice.")
    gains, rng = np.array([case.gain for case in cases]), np.random.default_rng(0)
    click.echo(
        f"{len(cases)} cases on {len({case.curve for case in cases})} curves. The next "
        f"{np.mean([case.horizon for case in cases]):.0f} tasks brought {100 * gains.mean():.1f} F1 on "
        f"average, and under a point in {(gains < WORTHWHILE).sum()} cases.\n"
    )
    click.echo(
        "| Scores | Rule | Expected gain | Mean error | Right stops | Wrong stops | Wrong go-ons | Unclear |"
    )
    click.echo("|---" * 8 + "|")
    noisy = [as_held_out(case, rng) for case in cases for _ in range(_DRAWS)]
    for scores, own in ("Test file", cases), ("Held-out noise", noisy):
        for name, rule in ("spanloop", spanloops), ("naive", naive):
            record = record_of(rule, own)
            cells = *(f"{100 * gain:.1f}" for gain in record[:2]), *(f"{share:.0%}" for share in record[2:])
            click.echo(f"| {scores} | {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
