"""The second half of a round, after `learning.retrain`: score the pool, and say what to ask next."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from spanloop.corpus import Document, Schema
from spanloop.dictionary import Dictionary
from spanloop.loop.asks import Ask
from spanloop.loop.cost import Cost
from spanloop.loop.pool import PoolText
from spanloop.loop.questions import entity_share, new_fact_asks, questions
from spanloop.loop.recurrences import recurrences
from spanloop.loop.rotation import sample_pool
from spanloop.loop.sentences import diverse_asks, random_asks, uncertain_sentences
from spanloop.loop.settings import RoundSettings
from spanloop.loop.suggest import suggest
from spanloop.loop.windows import Recipe, window_asks

if TYPE_CHECKING:
    from spanloop.model import Analysis, Extractor

Progress = Callable[[str, int, int], None]
Scored = Iterable[tuple[PoolText, "Analysis"]]


@dataclass(frozen=True)
class Round:
    asks: list[Ask]  # most informative first
    suggestions: dict[str, Document]  # by document id, for all that is asked or waiting


def _besides(scored: Scored, asks: Sequence[Ask]) -> Scored:
    """The same texts, with the stretches of these questions closed."""
    taken = defaultdict(list)
    for ask in asks:
        taken[ask.document_id].append(ask.window)
    for item, analysis in scored:
        yield replace(item, declined=(*item.declined, *taken[item.document.id])), analysis


def choose(
    pool: Sequence[PoolText],
    schema: Schema,
    settings: RoundSettings,
    dictionary: Dictionary,
    extractor: "Extractor | None",
    *,
    seed: int = 0,
    cost: Cost = Cost(),  # noqa: B008
    held_out: Sequence[Document] = (),
    recipe: Recipe | None = None,
    sample: Sequence[PoolText] | None = None,
    analyse: Callable[[Sequence[str]], Iterable["Analysis"]] | None = None,
    progress: Progress | None = None,
) -> Round:
    """Rank the top K questions.

    `held_out` are labels that the extractor has not learned, by which `adaptive` shares out its batch.
    `sample` is the part of `open_texts(pool)` to look at, and `analyse` stands in for the extractor's own.
    """
    rng = np.random.default_rng(seed)
    sample = sample_pool(pool, settings.pool_size, rng) if sample is None else sample
    predicted: dict[str, Document] = {}

    def analysed(items: Sequence[PoolText]) -> Iterator[tuple[PoolText, "Analysis"]]:
        assert extractor is not None
        analyses = (analyse or extractor.analyse)([item.document.text for item in items])
        for item, analysis in zip(items, analyses, strict=True):
            predicted[item.document.id] = schema.restrict(analysis.document)
            if progress:
                progress("scoring", len(predicted), len(items))
            yield item, analysis

    def ranked(scored: Scored, settings: RoundSettings) -> list[Ask]:
        assert extractor is not None
        if settings.asks == "windows":
            barred = recurrences(pool) if settings.method == "sdsal" else {}
            return window_asks(scored, settings, recipe or Recipe.of(settings), cost, barred, rng)
        share = entity_share(extractor, held_out) if settings.asks == "adaptive" else 0.0
        return questions(scored, schema, settings, dictionary, extractor, share, rng)

    by_sentence = settings.method in ("fal", "random")
    if settings.is_random and (by_sentence or extractor is None):
        asks = random_asks(sample, settings.top_k, rng)
    elif extractor is None:
        asks = diverse_asks(sample, pool, schema, settings, dictionary, rng)
    elif by_sentence:
        asks = uncertain_sentences(analysed(sample), settings)
    elif settings.find_new_facts:
        scored = list(analysed(sample))
        count = settings.top_k if settings.asks == "confirm" else (settings.top_k + 1) // 2
        asks = new_fact_asks(scored, pool, schema, dictionary, count)
        if room := settings.top_k - len(asks):
            asks += ranked(_besides(scored, asks), settings.model_copy(update={"top_k": room}))
    else:
        asks = ranked(analysed(sample), settings)

    asked = {ask.document_id for ask in asks}
    shown = [item for item in sample if item.waiting or item.document.id in asked]
    if extractor is not None and not predicted:
        list(analysed(shown))
    documents = [item.document for item in shown]
    link = extractor.link if extractor else None
    suggestions = suggest(documents, [predicted.get(one.id) for one in documents], dictionary, link)
    return Round(asks, {document.id: schema.restrict(document) for document in suggestions})
