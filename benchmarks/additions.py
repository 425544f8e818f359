"""What each part of the default adds to one batch, on a validation cut of cmeie-disease's training file.

    python -m benchmarks.additions DATA --out RESULTS [--cache-dir FOLDER] [ARM]...

A model of 10% random sentences chooses 9% more. Each finished arm is one file in RESULTS and is not repeated.
"""

import json
import random
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import click
import numpy as np
import torch
from torch import Tensor

from benchmarks.accuracy import data_argument, out_option, read_corpus
from spanloop.corpus import Document, Schema
from spanloop.corpus.scoring import evaluate
from spanloop.dictionary import Dictionary, learn
from spanloop.loop.asks import Ask
from spanloop.loop.pool import gaps
from spanloop.loop.round import choose
from spanloop.loop.settings import RoundSettings
from spanloop.loop.simulation.ledger import Ledger
from spanloop.loop.windows import Recipe
from spanloop.model import Analysis, Extractor, train, update
from spanloop.model.encoder import CHINESE_FALLBACK
from spanloop.model.examples import Example, make_targets, surface_of
from spanloop.model.lessons import Lessons, validation_texts
from spanloop.model.training import Run

# A recipe, and settings.
ARMS: dict[str, tuple[Recipe, dict[str, object]]] = {
    "default": (Recipe(), {}),
    "random-sentences": (Recipe(), {"method": "random"}),
    "tags-alone": (Recipe.bare(keeps_words_whole=True), {}),
    "no-relation-doubt": (Recipe(relation_weight=0), {}),
    "rare-like-common": (Recipe(prefers_common=False), {}),
    "no-cost": (Recipe(counts_cost=False), {}),
    "repeats-allowed": (Recipe(avoids_repeats=False), {}),
    "no-random-share": (Recipe(random_share=0), {}),
    "edges-anywhere": (Recipe(keeps_words_whole=False), {}),
    "windows-14-28": (Recipe(), {"min_window": 14, "max_window": 28}),
    "windows-40-45": (Recipe(), {"min_window": 40, "max_window": 45}),
    "updated": (Recipe(), {}),
    "self-training": (Recipe(), {}),
}
SURE, GUESS_WEIGHT, GUESSED_TEXTS = 0.8, 0.3, 600


def sure_part(analysis: Analysis, dictionary: Dictionary) -> Document:
    """The confident suggestions as labels. Tokens that may be in any other entity stay unknown."""
    merged = dictionary.merge(Document("", analysis.document.text), analysis.document)
    relations = tuple(replace(link, score=None) for link in merged.relations if link.score > SURE)
    spans = [replace(span, score=None, source=None) for span in merged.spans if span.score > SURE]
    unsure = list(map(tuple, analysis.offsets[analysis.marginals[:, 0] < 0.95].tolist()))
    tagged = (*gaps(unsure, (0, len(merged.text))), *(span.stretch for span in spans))
    return replace(merged, relations=relations, tagged=tagged).with_spans(spans)


class WeightedRun(Run):
    first_guess = 0

    def loss(self, network, indices: Sequence[int], upper=None) -> Tensor:
        parts = ([i for i in indices if i < self.first_guess], [i for i in indices if i >= self.first_guess])
        whole = super().loss
        return sum(
            weight * whole(network, part)
            for weight, part in zip((1, GUESS_WEIGHT), parts, strict=True)
            if part
        )


def self_trained(teacher: Extractor, labelled: list[Document], others: list[str]) -> Extractor:
    memory, encoder, dictionary = teacher.memory, teacher.readers[0].encoder, Dictionary(learn(labelled))
    lessons = Lessons(labelled, encoder, memory, validation_texts(labelled))
    run = WeightedRun(lessons, memory.labels, encoder, 0, None)
    run.first_guess = len(lessons.examples)
    for analysis in teacher.analyse(others[:GUESSED_TEXTS]):
        guess = sure_part(analysis, dictionary)
        chunks = encoder.chunks(guess.text)
        for chunk, targets in zip(
            chunks, make_targets(guess, chunks, memory.labels, Counter()), strict=False
        ):
            if targets:
                lessons.training.append(len(lessons.examples))
                lessons.lengths.append(len(chunk))
                lessons.examples.append(Example(chunk, surface_of(chunk), memory.hints(chunk), targets))
    torch.manual_seed(0)
    with closing(run.spool):
        run.encode(teacher.cache)
        return Extractor(run.train(full=False), memory, run.calibration, cache=teacher.cache)


def average_precision(gold: Sequence[Document], analyses: Sequence[Analysis], schema: Schema) -> float:
    """Of triples by name. It needs no threshold, and so varies less than F1."""
    rows, total = [], 0
    for document, analysis in zip(gold, analyses, strict=True):
        text, names = document.text, list(map(document.name, document.spans))
        truth = {(names[link.head], link.label, names[link.tail]) for link in document.relations}
        best = {
            (text[slice(*link.head)], schema.relations[link.relation], text[slice(*link.tail)]): link.score
            for link in sorted(analysis.likely_links(), key=lambda link: link.score)
        }
        rows += [(score, triple in truth) for triple, score in best.items()]
        total += len(truth)
    right = np.array([correct for _, correct in sorted(rows, reverse=True)])
    return float((right * right.cumsum() / np.arange(1, len(right) + 1)).sum() / total)


class Trial:
    def __init__(self, data: Path, cache_dir: Path) -> None:
        documents, _, _ = read_corpus(data, "cmeie-disease")
        random.Random(0).shuffle(documents)
        self.validation, self.gold, self.cache_dir = documents[:600], documents[600:], cache_dir
        self.schema = Schema.of(documents)

    def seeded(self) -> Ledger:
        ledger = Ledger(self.gold, entities_given=False)
        for index, document in enumerate(self.gold):
            if not ledger.settle(Ask(str(index), (0, len(document.text))), limit=0.1 * ledger.size):
                break
        return ledger

    def train(self, ledger: Ledger) -> Extractor:
        options = {"encoder": CHINESE_FALLBACK, "effort": "quick", "cache_dir": self.cache_dir}
        return train(ledger.labelled(), schema=self.schema, updatable=True, **options)

    @cached_property
    def first(self) -> tuple[Extractor, dict[str, Analysis]]:
        extractor, texts = self.train(self.seeded()), [document.text for document in self.gold]
        return extractor, dict(zip(texts, extractor.analyse(texts), strict=True))

    def measure(self, arm: str) -> dict[str, float]:
        (recipe, options), (first, analyses), ledger = ARMS[arm], self.first, self.seeded()
        limit = 0.19 * ledger.size
        settings = RoundSettings(top_k=int((limit - ledger.spent) / 14), **options)
        changed = set()
        for ask in choose(
            ledger.pool, self.schema, settings, Dictionary([]), first, recipe=recipe,
            analyse=lambda texts: map(analyses.get, texts),
        ).asks:  # fmt: skip
            if not ledger.settle(ask, limit=limit):
                break
            changed.add(self.gold[int(ask.document_id)].text)
        extractor = update(first, ledger.labelled(), changed) if arm == "updated" else self.train(ledger)
        if arm == "self-training":
            others = [item.document.text for item in ledger.pool if not item.document.is_labelled]
            extractor = self_trained(extractor, ledger.labelled(), others)
        found = list(extractor.analyse(document.text for document in self.validation))
        return {
            "F1": 100 * evaluate(self.validation, (one.document for one in found)).triples.f1,
            "average precision": 100 * average_precision(self.validation, found, self.schema),
            "tasks": ledger.kinds.total(),
            "cost, % of the pool": 100 * ledger.cost / ledger.size,
        }


@click.command(help=__doc__)
@data_argument
@out_option
@click.option("--cache-dir", type=click.Path(file_okay=False, path_type=Path), help="[default: in --out]")
@click.argument("arms", nargs=-1, type=click.Choice(list(ARMS)))
def main(data: Path, out: Path, cache_dir: Path | None, arms: Sequence[str]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    trial = Trial(data, cache_dir or out)
    for arm in arms or ARMS:
        path = out / f"{arm}.json"
        if not path.exists():
            path.write_text(json.dumps(trial.measure(arm)))
        figures = (f"{name} {value:.1f}" for name, value in json.loads(path.read_text()).items())
        click.echo(f"{arm:18} {', '.join(figures)}")


if __name__ == "__main__":
    main()
