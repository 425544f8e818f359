"""Train at default settings and score on held-back files.

    python -m benchmarks.accuracy DATA --out RESULTS [--corpus NAME] [--setting NAME] [--seed N]

DATA holds the corpora below. Each finished run is one file in RESULTS and is not repeated.
"""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np

from spanloop.corpus import Document
from spanloop.corpus.formats import Notes, read_documents
from spanloop.corpus.formats.role_tags import from_role_spans, role_spans
from spanloop.corpus.scoring import evaluate
from spanloop.model import train
from spanloop.model.encoder import CHINESE_FALLBACK, ENGLISH

CORPORA = {
    "cmeie-disease": ("train.jsonl", "test.jsonl", CHINESE_FALLBACK),
    "ade": ("train.json", "dev.json", ENGLISH),
    "cmeie-44": ("train.jsonl", "dev.jsonl", CHINESE_FALLBACK),
}
# The options of `train`, and the seeds.
SETTINGS: dict[str, tuple[dict[str, Any], tuple[int, ...]]] = {
    "quick": ({"effort": "quick"}, (0, 1, 2)),
    "roles": ({"effort": "quick", "decoder": "roles"}, (0,)),
    "full": ({"effort": "full"}, (0,)),
}


def read_corpus(data: Path, corpus: str) -> tuple[list[Document], list[Document], Notes]:
    training, held_back, _ = CORPORA[corpus]
    notes = Notes()
    gold = list(read_documents(data / corpus / held_back, notes=notes))
    return list(read_documents(data / corpus / training)), gold, notes


def _scored(document: Document, *, by_name: bool) -> Iterator[tuple[str, Hashable, float]]:
    for span in document.spans:
        yield "entities", span.key, span.score or 0.0
    for link in document.relations:
        ends = (document.spans[link.head], document.spans[link.tail])
        key = tuple(document.name(span) if by_name else span.key for span in ends)
        yield "triples", (key, link.label), link.score or 0.0


def calibration_error(gold: Sequence[Document], predicted: Sequence[Document], kind: str) -> float:
    """The mean gap between score and precision over the predictions, in bins of 0.1."""
    scores, correct = [], []
    for truth, guess in zip(gold, predicted, strict=True):
        true_keys = {key for _, key, _ in _scored(truth, by_name=truth.by_name)}
        best: dict[Hashable, float] = {}
        for its_kind, key, score in _scored(guess, by_name=truth.by_name):
            if its_kind == kind:
                best[key] = max(score, best.get(key, 0.0))
        scores += best.values()
        correct += [key in true_keys for key in best]
    gaps, _ = np.histogram(scores, bins=10, range=(0, 1), weights=np.subtract(scores, correct))
    return float(np.abs(gaps).sum() / max(1, len(scores)))


def measure(data: Path, corpus: str, setting: str, seed: int, cache: Path) -> dict[str, Any]:
    training, gold, notes = read_corpus(data, corpus)
    clock: dict[str, float] = {}
    model = train(
        training,
        encoder=CORPORA[corpus][2],
        seed=seed,
        cache_dir=cache,
        progress=lambda stage, done, total: clock.update({stage: time.process_time()}),
        **SETTINGS[setting][0],
    )
    predicted = model.predict(document.text for document in gold)
    report = evaluate(gold, predicted, unplaced=notes.unplaced)
    return {
        "precision": 100 * report.triples.precision,
        "recall": 100 * report.triples.recall,
        "F1": 100 * report.triples.f1,
        "entity F1": 100 * report.entities.f1,
        "triple ECE": 100 * calibration_error(gold, predicted, "triples"),
        "entity ECE": 100 * calibration_error(gold, predicted, "entities"),
        "CPU s": max(clock.values()) - clock["encoding"],
    }


def inexpressible(data: Path, corpus: str) -> str:
    """How many gold triples are lost when gold role tags are written and read back."""
    _, gold, _ = read_corpus(data, corpus)
    # Role tags have no entity types, so none are compared.
    gold = [replace(d, spans=tuple(replace(span, label="") for span in d.spans)) for d in gold]
    score = evaluate(gold, [from_role_spans(d, role_spans(d)[0], "") for d in gold]).triples
    lost, total = score.gold - score.correct, score.gold
    return f"{corpus}: role tags cannot express {lost} of {total} triples ({lost / total:.1%})"


def print_table(out: Path) -> None:
    runs = defaultdict(list)
    for path in sorted(out.glob("*.json")):
        corpus, setting, _ = path.stem.split("_")
        runs[corpus, setting].append(json.loads(path.read_text()))
    for (corpus, setting), results in runs.items():
        means = (f"{name} {statistics.mean(result[name] for result in results):.1f}" for name in results[0])
        each = " ".join(f"{result['F1']:.1f}" for result in results)
        click.echo(f"{corpus:14} {setting:13} {', '.join(means)}; F1 by seed: {each}")


data_argument = click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
out_option = click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path))


@click.command(help=__doc__)
@data_argument
@out_option
@click.option("--corpus", "corpora", multiple=True, type=click.Choice(list(CORPORA)), default=list(CORPORA))
@click.option(
    "--setting", "settings", multiple=True, type=click.Choice(list(SETTINGS)), default=list(SETTINGS)
)
@click.option("--seed", "seeds", multiple=True, type=int)
def main(
    data: Path, out: Path, corpora: Sequence[str], settings: Sequence[str], seeds: Sequence[int]
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for setting, corpus in product(settings, corpora):
        for seed in seeds or SETTINGS[setting][1]:
            path = out / f"{corpus}_{setting}_{seed}.json"
            if not path.exists():
                path.write_text(json.dumps(measure(data, corpus, setting, seed, out / "cache")))
    print_table(out)
    for corpus in corpora if "roles" in settings else ():
        click.echo(inexpressible(data, corpus))


if __name__ == "__main__":
    main()
