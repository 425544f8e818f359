"""One round: learn from the labels, score the pool, and say what to ask next."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from spanloop.corpus import Document, Schema
from spanloop.dictionary import Dictionary
from spanloop.loop.asks import Ask, PoolText, diverse_asks, uncertain_asks
from spanloop.loop.settings import MAX_TEXT_LENGTH, RoundSettings
from spanloop.loop.suggest import suggest

if TYPE_CHECKING:
    from spanloop.model import Analysis, Extractor

Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Round:
    extractor: "Extractor | None"
    asks: list[Ask]  # most informative first
    suggestions: dict[str, Document]  # by document id, for all that is asked or waiting


def open_texts(pool: Sequence[PoolText]) -> list[PoolText]:
    """The texts with something left to ask. What was labelled or skipped in one copy is closed in all."""
    copies_of: dict[str, list[PoolText]] = {}
    for item in pool:
        if len(item.document.text) <= MAX_TEXT_LENGTH:
            copies_of.setdefault(item.document.text, []).append(item)
    items = []
    for copies in copies_of.values():
        # The same copy every round, so that a text's labels end up in one document.
        item = max(copies, key=lambda copy: (copy.askable, copy.document.is_labelled, bool(copy.waiting)))
        if len(copies) > 1:
            item = replace(item, declined=tuple(stretch for copy in copies for stretch in copy.closed))
        if item.open_stretches():
            items.append(item)
    return items


def _sample(pool: Sequence[PoolText], size: int, rng: np.random.Generator) -> list[PoolText]:
    """The texts that this round looks at."""
    items = sorted(open_texts(pool), key=lambda item: not item.waiting)
    if len(items) <= size:
        return items
    # Earlier picks are the best candidates known so far; they get up to half of the places.
    kept = min(sum(bool(item.waiting) for item in items), size // 2)
    drawn = rng.choice(np.arange(kept, len(items)), size - kept, replace=False)
    return items[:kept] + [items[index] for index in sorted(drawn)]


def run_round(
    pool: Sequence[PoolText],
    schema: Schema,
    settings: RoundSettings,
    dictionary: Dictionary,
    *,
    retrain: bool,
    extractor: "Extractor | None" = None,
    seed: int = 0,
    cache_dir: Path | None = None,
    progress: Progress | None = None,
) -> Round:
    """Train a new extractor if `retrain`, and otherwise choose with the given one, if there is one."""
    labelled = [item.document for item in pool if item.document.is_labelled]
    if retrain:
        from spanloop.model import train  # A round without a model starts in a moment: it needs no torch.

        extractor = train(
            labelled,
            schema=schema,
            encoder=settings.encoder,
            effort=settings.effort,
            seed=seed,
            cache_dir=cache_dir,
            progress=progress,
        )

    rng = np.random.default_rng(seed)
    sample = _sample(pool, settings.pool_size, rng)
    predicted: dict[str, Document] = {}

    def analyse(extractor: "Extractor") -> Iterator["Analysis"]:
        analyses = extractor.analyse(item.document.text for item in sample)
        for item, analysis in zip(sample, analyses, strict=True):
            predicted[item.document.id] = schema.restrict(analysis.document)
            if progress:
                progress("scoring", len(predicted), len(sample))
            yield analysis

    if extractor is None:
        asks = diverse_asks(sample, labelled, settings.top_k, rng)
    else:
        asks = uncertain_asks(sample, analyse(extractor), settings)

    asked = {ask.document_id for ask in asks}
    shown = [item.document for item in sample if item.waiting or item.document.id in asked]
    suggestions = suggest(shown, [predicted.get(document.id) for document in shown], dictionary, extractor)
    return Round(extractor, asks, {document.id: schema.restrict(document) for document in suggestions})
