"""Learning curves as pictures."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from spanloop.loop.simulation.checkpoint import Point

TITLES = {
    "share_labelled": "Characters labelled (% of the pool)",
    "budget_spent": "Budget spent (% of the pool)",
    "characters_shown": "Characters shown",
    "tasks": "Tasks",
    "edits": "Edits to the suggestions",
    "cost": "Assumed cost",
    "f1": "Triple F1",
    "precision": "Triple precision",
    "recall": "Triple recall",
    "entity_f1": "Entity F1",
    "accuracy": "Sentences judged right",
}
COSTS = ("share_labelled", "characters_shown", "tasks", "edits", "cost")
_COUNTS = ("characters_shown", "tasks", "edits", "cost")


def plot_curves(curves: Mapping[str, Sequence[Point]], panels: Sequence[tuple[str, str]], path: Path) -> None:
    """One line for each named curve, in one panel for each pair of keys (x, y)."""
    columns = len(panels) if len(panels) < 4 else (len(panels) + 1) // 2
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(3.9 * columns, 3.1 * rows + 0.4), layout="constrained")
    for number, (x, y) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number, xlabel=TITLES[x], ylabel=TITLES[y])
        for name, points in curves.items():
            values = ([point[key] * (1 if key in _COUNTS else 100) for point in points] for key in (x, y))
            axes.plot(*values, marker="o", markersize=3, linewidth=1.4, label=name)
        axes.set_xlim(left=0)
        axes.locator_params(axis="x", nbins=5)
        axes.xaxis.set_major_formatter("{x:,.10g}")
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    lines = figure.axes[0].get_legend_handles_labels()
    figure.legend(*lines, loc="outside upper center", ncols=min(len(curves), 2 * columns - 1), frameon=False)
    figure.savefig(path, dpi=100)
