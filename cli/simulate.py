"""`spanloop simulate`."""

import logging
from pathlib import Path
from typing import Any

import click

from spanloop.cli.models import prepare_for_torch
from spanloop.cli.reading import INPUT_PATH, read, reading_options
from spanloop.corpus.formats import Notes

logger = logging.getLogger(__name__)

SHARE = click.FloatRange(0, 1, min_open=True)


@click.command()
@click.argument("pool", type=INPUT_PATH)
@click.argument("test", type=INPUT_PATH)
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for curve.jsonl, curve.png and labelled.jsonl. Name it again to resume.",
)
@click.option(
    "--budget",
    type=SHARE,
    metavar="SHARE",
    help="The share of the pool's characters to label, seed included.  [default: 0.4, or the paper's]",
)
@click.option("--seed", type=click.IntRange(0, 10**6), default=0, show_default=True)
@click.option(
    "--method",
    type=click.Choice(["spanloop", "fal", "sal", "sdsal", "random"]),
    default="spanloop",
    show_default=True,
    help="fal, sal and sdsal are the SDSAL paper's methods. random asks for random sentences.",
)
@click.option(
    "--strategy",
    type=click.Choice(["least-confidence", "entropy", "margin", "random"]),
    default="least-confidence",
    show_default=True,
)
@click.option(
    "--asks",
    "schedule",
    type=click.Choice(["windows", "adaptive", "sequential", "oracle", "entities", "relations", "confirm"]),
    default="windows",
    show_default=True,
    help="The kinds of question.",
)
@click.option("--encoder", help="A Hugging Face model id or a folder.  [default: by the text's language]")
@click.option("--effort", type=click.Choice(["quick", "full"]), default="quick", show_default=True)
@click.option("--seed-share", type=SHARE, metavar="SHARE", help="The share labelled before the first model.")
@click.option("--rounds", type=click.IntRange(0), help="Stop after this many rounds.")
@click.option(
    "--top-k", "tasks", type=click.IntRange(1, 5000), help="Tasks a round.  [default: by method and asks]"
)
@click.option("--min-window", type=click.IntRange(1, 512), help="In tokens.")
@click.option("--max-window", type=click.IntRange(1, 512), help="In tokens.")
@click.option(
    "--cache-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the encoder's vectors here, for other runs to share.  [default: in --out]",
)
@reading_options
def simulate(
    pool: Path,
    test: Path,
    out: Path,
    cache_dir: Path | None,
    format: str | None,
    encoding: str,
    **options: Any,
) -> None:
    """Replay the loop on POOL's gold labels, and score each round's model on TEST."""
    from pydantic import ValidationError

    from spanloop.backend.settings import describe
    from spanloop.loop.simulation.plan import Plan

    try:
        plan = Plan.of(**options)
    except ValidationError as error:
        raise click.UsageError(describe(error)) from None
    notes = Notes()
    gold = list(read(pool, format=format, encoding=encoding))
    held_back = list(read(test, format=format, encoding=encoding, notes=notes))
    if shared := len({one.text for one in gold} & {one.text for one in held_back}):
        logger.warning("%d test texts are also in the pool, which flatters the scores.", shared)

    prepare_for_torch()
    from tqdm import tqdm

    from spanloop.loop.simulation.plots import COSTS, plot_curves
    from spanloop.loop.simulation.run import Simulation

    style = "{l_bar}{bar}| {elapsed}{postfix}"
    with tqdm(total=plan.budget, desc="Budget", bar_format=style, disable=None) as bar:

        def show(stage: str, done: int, total: int) -> None:
            bar.set_postfix_str(f"{stage} {done}/{total}", refresh=False)
            bar.update(0)

        bar.miniters = 0
        simulation = Simulation(
            gold, held_back, plan, out, unplaced=notes.unplaced, cache_dir=cache_dir, progress=show
        )
        points = []
        for point in simulation.rounds():
            points.append(point)
            bar.n = point["budget_spent"]
            bar.write(
                f"Round {point['round']}: {point['tasks']} tasks, {point['budget_spent']:.1%} spent, "
                f"entity F1 {100 * point['entity_f1']:.1f}, triple F1 {100 * point['f1']:.1f}"
            )
            first = "share_labelled" if plan.schedule == "windows" else "budget_spent"
            score = "f1" if simulation.schema.relations else "entity_f1"
            panels = [(first, score), *((cost, score) for cost in COSTS[1:]), (first, "entity_f1")]
            name = plan.settings.method if plan.schedule == "windows" else plan.schedule
            plot_curves({name: points}, panels, out / "curve.png")


COMMANDS = (simulate,)
