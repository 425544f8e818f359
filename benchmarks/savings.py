"""Run the simulations behind docs/savings.md.

    python -m benchmarks.savings DATA --out RESULTS [--cache-dir FOLDER] [RUN_PATTERN]...

DATA holds cmeie-disease and ade. Runs resume, and several processes can share the work. Each finished
curve is copied to RESULTS/curves, for `benchmarks.savings_report`.
"""

import random
import re
import shutil
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatch
from functools import cache
from itertools import accumulate, product
from pathlib import Path

import click

from benchmarks.accuracy import data_argument, out_option, read_corpus
from spanloop.corpus import Document
from spanloop.corpus.formats import read_documents
from spanloop.loop.learning import Learned
from spanloop.loop.simulation.checkpoint import SimulationError
from spanloop.loop.simulation.plan import Plan
from spanloop.loop.simulation.run import Simulation
from spanloop.model.encoder import CHINESE_FALLBACK, ENGLISH

SEEDS = (0, 1, 2)
MEASURES = ("least-confidence", "entropy", "margin")
ADE_POOL = 1100
_TOKEN = re.compile(r"\w+|\S")


def respaced(document: Document) -> Document:
    """One space between all tokens. ADE's two files are spaced differently, which would tell them apart."""
    tokens = list(_TOKEN.finditer(document.text))
    text = " ".join(token[0] for token in tokens)
    starts = [0, *accumulate(len(token[0]) + 1 for token in tokens)]
    old_starts, old_ends = [token.start() for token in tokens], [token.end() for token in tokens]
    spans = tuple(
        replace(
            span,
            start=starts[bisect_right(old_ends, span.start)],
            end=starts[bisect_left(old_starts, span.end)] - 1,
        )
        for span in document.spans
    )
    return replace(document, text=text, spans=spans, reviewed=((0, len(text)),))


@cache
def ade_with_negatives(data: Path, *, tuning: bool = False) -> tuple[list[Document], list[Document]]:
    """A pool and a test set, each half without a relation. `tuning` cuts the test set from training."""
    training, test, _ = read_corpus(data, "ade")
    positives, test = list(map(respaced, training)), list(map(respaced, test))
    known = {document.text for document in positives + test}
    lines = map(respaced, read_documents(data / "ade" / "negatives.txt"))
    negatives = list({one.text: one for one in lines if one.text not in known}.values())
    rng, half = random.Random(0), ADE_POOL // 2
    rng.shuffle(positives)
    rng.shuffle(negatives)
    pool = positives[:half] + negatives[:half]
    rng.shuffle(pool)
    if tuning:
        return pool, positives[-300:] + negatives[-300:]
    return pool, test + negatives[half : half + len(test)]


def plans() -> dict[str, Plan]:
    """By the name of the run: corpus, arm and seed."""
    chinese, english = (
        {"encoder": CHINESE_FALLBACK, "effort": "quick"},
        {"encoder": ENGLISH, "effort": "quick"},
    )
    runs = {}
    for seed in SEEDS:
        runs[f"cmeie_default_{seed}"] = Plan.of(budget=0.37, seed=seed, **chinese)
        runs[f"cmeie_random_{seed}"] = Plan.of("random", budget=0.8, seed=seed, **chinese)
        for schedule in ("adaptive", "sequential", "oracle", "windows"):
            runs[f"ade_{schedule}_{seed}"] = Plan.of(schedule=schedule, seed=seed, **english)
        runs[f"ade_random_{seed}"] = Plan.of("random", seed=seed, **english)
    for method, measure in product(("fal", "sal", "sdsal"), MEASURES):
        runs[f"cmeie_{method}-{measure}_0"] = Plan.of(method, strategy=measure, **chinese)
    return runs


def run(data: Path, out: Path, cache_dir: Path, names: Sequence[str]) -> None:
    first_models: dict[object, Learned | None] = {}
    for name in names:
        plan, unplaced = plans()[name], None
        if name.startswith("ade"):
            pool, test = ade_with_negatives(data)
        else:
            pool, test, notes = read_corpus(data, "cmeie-disease")
            unplaced = notes.unplaced
        simulation = Simulation(pool, test, plan, out / name, unplaced=unplaced, cache_dir=cache_dir)
        # Runs with the same seed sentences share their first model, which the loop finds up to date.
        start = name[:3], plan.seed, plan.seed_share, plan.random_seed, plan.schedule, plan.settings.is_random
        simulation.learned = first_models.get(start)
        try:
            for point in simulation.rounds():
                if point["round"] == 0 and simulation.ledger.kinds.total() == point["tasks"]:
                    first_models[start] = simulation.learned
                click.echo(f"{name}: {point['budget_spent']:.1%} spent, F1 {100 * point['f1']:.1f}")
            (out / "curves").mkdir(exist_ok=True)
            shutil.copy(out / name / "curve.jsonl", out / "curves" / f"{name}.jsonl")
        except SimulationError as error:
            click.echo(f"{name}: {error}")


@click.command(help=__doc__)
@data_argument
@out_option
@click.option("--cache-dir", type=click.Path(file_okay=False, path_type=Path), help="[default: in --out]")
@click.argument("patterns", nargs=-1)
def main(data: Path, out: Path, cache_dir: Path | None, patterns: Sequence[str]) -> None:
    names = [name for pattern in patterns or ["*"] for name in plans() if fnmatch(name, pattern)]
    run(data, out, cache_dir or out, names)


if __name__ == "__main__":
    main()
