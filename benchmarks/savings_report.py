"""Print the tables of docs/savings.md, and draw its plots, from the curves of `benchmarks.savings`."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import click
import numpy as np
from matplotlib import rc_context
from matplotlib.rcsetup import cycler

from spanloop.loop.simulation.checkpoint import Point
from spanloop.loop.simulation.plots import COSTS, TITLES, plot_curves

Curve = list[Point]
Arms = dict[str, list[Curve]]  # one curve for each seed

PAPER_F1 = 0.5265
# The shares of the pool's characters that all of the grid's runs pass through, after their seed.
_GRID_SHARES = np.linspace(0.25, 0.6, 36)
_SCORES = ("f1", "precision", "recall", "accuracy")


def read_arms(folder: Path, corpus: str) -> Arms:
    arms = defaultdict(list)
    for path in sorted(folder.glob(f"{corpus}_*.jsonl")):
        arms[path.stem.split("_")[1]].append(list(map(json.loads, path.read_text().splitlines())))
    return dict(arms)


def mean_curve(curves: Sequence[Curve]) -> Curve:
    """Seeds differ in their number of rounds, so each is read at the spending of the first."""
    places = [point["budget_spent"] for point in curves[0]]
    means = {
        key: np.mean(
            [
                np.interp(places, *([one[k] for one in curve] for k in ("budget_spent", key)))
                for curve in curves
            ],
            axis=0,
        )
        for key in TITLES
    }
    return [{key: float(values[index]) for key, values in means.items()} for index in range(len(places))]


def reaching(curve: Curve, f1: float) -> Point | None:
    """Where the line between two rounds first rises to this F1."""
    if curve[0]["f1"] >= f1:
        return curve[0]
    for before, after in pairwise(curve):
        if after["f1"] >= f1:
            part = (f1 - before["f1"]) / (after["f1"] - before["f1"])
            return {key: before[key] + part * (after[key] - before[key]) for key in TITLES}
    return None


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (heads, ["---"] * len(heads), *rows)) + "\n"


def _costs(point: Point | None) -> list[str]:
    if point is None:
        return ["not reached", *[""] * (len(COSTS) - 1)]
    return [f"{point[key]:.1%}" if key == "share_labelled" else f"{point[key]:,.0f}" for key in COSTS]


def at_the_end(arms: Arms) -> str:
    def rows() -> Iterator[list[str]]:
        for name, curves in arms.items():
            ends = [curve[-1] for curve in curves]
            scores = [f"{100 * fmean(end[key] for end in ends):.1f}" for key in _SCORES]
            seeds = ", ".join(f"{100 * end['f1']:.1f}" for end in ends)
            yield [name, *scores, seeds, *_costs({key: fmean(end[key] for end in ends) for key in COSTS})]

    return table(["At the end", *map(TITLES.__getitem__, _SCORES), "F1 by seed", *COSTS], rows())


def at_equal_f1(arms: Arms, f1: float) -> str:
    rows = ([name, *_costs(reaching(mean_curve(curves), f1))] for name, curves in arms.items())
    return table([f"To reach {100 * f1:.2f}", *map(TITLES.__getitem__, COSTS)], rows)


def on_the_way(arms: Arms) -> str:
    """A mean along the curve varies less than one round's score."""

    def mean_f1(curve: Curve) -> str:
        shares, scores = ([point[key] for point in curve] for key in ("share_labelled", "f1"))
        return f"{100 * np.interp(_GRID_SHARES, shares, scores).mean():.1f}"

    rows = (
        [name, ", ".join(map(mean_f1, curves))]
        for name, curves in arms.items()
        if all(curve[-1]["share_labelled"] >= _GRID_SHARES[-1] for curve in curves)
    )
    return table([f"From {_GRID_SHARES[0]:.0%} to {_GRID_SHARES[-1]:.0%} of the characters", "Mean F1"], rows)


def merging(arms: Arms) -> str:
    points = (point for curves in arms.values() for curve in curves for point in curve)
    gains = [100 * (one["suggestion_entity_f1"] - one["entity_f1"]) for one in points]
    lower = sum(gain < 0 for gain in gains)
    return f"Merging: entity F1 {min(gains):+.2f} to {max(gains):+.2f}, lower in {lower} of {len(gains)}.\n"


def plot(arms: Arms, names: Iterable[str], panels: Sequence[tuple[str, str]], path: Path) -> None:
    if curves := {name: mean_curve(arms[name]) for name in names if name in arms}:
        plot_curves(curves, panels, path)


@click.command(help=__doc__)
@click.argument("curves", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(curves: Path, out: Path) -> None:
    chinese, english = read_arms(curves, "cmeie"), read_arms(curves, "ade")
    by_cost = [*((cost, "f1") for cost in COSTS), ("share_labelled", "entity_f1")]
    for arms, marks in (chinese, [PAPER_F1]), (english, []):
        if "random" in arms:
            # Also the best score that both random sentences and the default reach.
            ends = (mean_curve(arms[name])[-1]["f1"] for name in ("random", "default") if name in arms)
            equal = (at_equal_f1(arms, f1) for f1 in (*marks, min(ends)))
            click.echo("\n".join([at_the_end(arms), *equal]))
    if chinese:
        click.echo("\n".join([on_the_way(chinese), merging(chinese)]))
    plot(chinese, ("default", "random", "sdsal-least-confidence"), by_cost, out / "savings-cmeie.png")
    # A colour for each method, and a kind of line for each measure.
    styles = cycler(color=["tab:blue", "tab:red", "tab:green", "black"]) * cycler(linestyle=["-", "--", ":"])
    with rc_context({"axes.prop_cycle": styles}):
        plot(
            chinese, [*(name for name in chinese if "-" in name), "random"], by_cost, out / "savings-grid.png"
        )
    panels = [*(("budget_spent", score) for score in _SCORES), ("cost", "f1"), ("edits", "f1")]
    plot(english, english, panels, out / "savings-ade.png")


if __name__ == "__main__":
    main()
