"""Whole sentences: diverse ones before there is a model, and the paper's uncertain or random ones."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from spanloop.corpus import Schema, Stretch
from spanloop.dictionary import Dictionary
from spanloop.loop.asks import Ask, Kind
from spanloop.loop.pool import PoolText
from spanloop.loop.settings import RoundSettings
from spanloop.sampling import diverse_order, token_uncertainty

if TYPE_CHECKING:
    from spanloop.model import Analysis


def tokens_in(offsets: NDArray[np.integer], stretch: Stretch) -> slice:
    return slice(offsets[:, 0].searchsorted(stretch[0]), offsets[:, 1].searchsorted(stretch[1], side="right"))


def _known_fact_asks(sample: Sequence[PoolText], schema: Schema, dictionary: Dictionary) -> Iterator[Ask]:
    """One question for each sentence that names both ends of a known fact."""
    for item in sample:
        found = schema.restrict(dictionary.facts.add_to(item.document))
        links = [(found.spans[one.head], found.spans[one.tail], one) for one in found.relations if one.score]
        for start, end in item.open_sentences() if links else ():
            for head, tail, link in links:
                if start <= min(head.start, tail.start) and max(head.end, tail.end) <= end:
                    yield Ask(found.id, (start, end), "confirm", (head.key, tail.key), link.label)
                    break


def diverse_asks(
    sample: Sequence[PoolText],
    pool: Sequence[PoolText],
    schema: Schema,
    settings: RoundSettings,
    dictionary: Dictionary,
    rng: np.random.Generator,
) -> list[Ask]:
    """Keep what is waiting, and fill up with sentences unlike it and unlike what is labelled.

    Where questions may be narrow, up to half are about known facts. The rest teach what is no entity.
    """
    kind: Kind = "entities" if settings.asks == "entities" else "window"
    asks: dict[tuple[str, Stretch], Ask] = {}
    if settings.asks in ("adaptive", "relations", "confirm"):
        for ask in _known_fact_asks(sample, schema, dictionary):
            if len(asks) == settings.top_k // 2:
                break
            asks[ask.document_id, ask.window] = ask
    taken: dict[str, tuple[Stretch, ...]] = {}
    for name, window in asks:
        taken[name] = (*taken.get(name, ()), window)
    seen = [one.document.text[a:b] for one in pool for a, b in one.document.entities_only().reviewed]
    candidates = {}
    for item in sample:
        name, text = item.document.id, item.document.text
        for start, end in () if name in taken else item.waiting:
            asks[name, (start, end)] = Ask(name, (start, end), kind)
            seen.append(text[start:end])
        for start, end in item.open_sentences(
            besides=item.waiting + item.document.tagged + taken.get(name, ())
        ):
            candidates[text[start:end]] = Ask(name, (start, end), kind)
    sentences = list(candidates)
    chosen = diverse_order(sentences, count=settings.top_k - len(asks), rng=rng, seen=seen)
    return [*asks.values(), *(candidates[sentences[index]] for index in chosen)][: settings.top_k]


def random_asks(sample: Sequence[PoolText], count: int, rng: np.random.Generator) -> list[Ask]:
    asks = [Ask(item.document.id, sentence) for item in sample for sentence in item.open_sentences()]
    return [asks[index] for index in rng.permutation(len(asks))[:count]]


def uncertain_sentences(
    analysed: Iterable[tuple[PoolText, "Analysis"]], settings: RoundSettings
) -> list[Ask]:
    """The sentences whose tokens are most uncertain on average."""
    assert settings.strategy != "random"
    scored = []
    for item, analysis in analysed:
        uncertainty = token_uncertainty(analysis.marginals, settings.strategy)
        for sentence in item.open_sentences():
            own = uncertainty[tokens_in(analysis.offsets, sentence)]
            scored.append((float(own.sum()) / max(1, len(own)), Ask(item.document.id, sentence)))
    return [ask for _, ask in heapq.nlargest(settings.top_k, scored, key=lambda pair: pair[0])]
