"""The learning curve in percent of its box, so that the picture stretches and its text does not."""

from dataclasses import dataclass
from math import ceil, floor, log10
from typing import NamedTuple

from spanloop.backend.figures import Figures

_MOST_DOTS = 40


class Dot(NamedTuple):
    x: float
    y: float
    tasks: int
    f1: float
    refused: bool


@dataclass(frozen=True)
class Series:
    part: str
    line: str
    band: str
    dots: list[Dot]


@dataclass(frozen=True)
class Chart:
    series: list[Series]
    # Each tick's value and place.
    across: list[tuple[int, float]]
    up: list[tuple[int, float]]


def _ticks(low: float, high: float) -> range:
    """Round numbers that enclose the range, in five steps or so."""
    rough = max((high - low) / 5, 1)
    step = next(step for times in (1, 2, 5, 10) if (step := times * 10 ** floor(log10(rough))) >= rough)
    first = floor(low / step) * step
    return range(first, max(ceil(high / step) * step, first + step) + 1, step)


def learning_curve(models: list[Figures]) -> Chart | None:
    scored = {
        part: [
            (model, measure)
            for model in models
            if (measure := (model["held_out"] or {}).get(part)) and measure["interval"]
        ]
        for part in ("entities", "triples")
    }
    everything = [pair for own in scored.values() for pair in own]
    if not everything:
        return None
    ends = [100 * end for _, measure in everything for end in measure["interval"]]
    across, up = _ticks(0, max(model["tasks"] for model, _ in everything)), _ticks(min(ends), max(ends))

    def place(tasks: int, f1: float) -> tuple[float, float]:
        return round(100 * tasks / across[-1], 2), round(100 * (up[-1] - 100 * f1) / (up[-1] - up[0]), 2)

    def path(points: list[tuple[int, float]]) -> str:
        return " ".join("{},{}".format(*place(*point)) for point in points)

    series = []
    for part, own in scored.items():
        passed = [(model["tasks"], measure) for model, measure in own if not model["refused"]]
        lows, highs = ([(tasks, measure["interval"][end]) for tasks, measure in passed] for end in (0, 1))
        dots = [
            Dot(*place(model["tasks"], measure["f1"]), model["tasks"], measure["f1"], bool(model["refused"]))
            for model, measure in own
            if len(own) <= _MOST_DOTS or model["refused"]
        ]
        if own:
            line = path([(tasks, measure["f1"]) for tasks, measure in passed])
            series.append(Series(part, line, path(lows + highs[::-1]), dots))
    return Chart(
        series,
        [(tick, place(tick, 0)[0]) for tick in across],
        [(tick, place(0, tick / 100)[1]) for tick in up],
    )
