"""Narrow questions about sentences, interleaved as in Lourentzou et al. (2018)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, permutations
from typing import TYPE_CHECKING

import numpy as np

from spanloop.corpus import Document, Schema, Span, Stretch
from spanloop.corpus.document import Pair, overlap, pair_of
from spanloop.corpus.scoring import evaluate
from spanloop.dictionary import Dictionary, fold
from spanloop.loop.asks import Ask, is_open
from spanloop.loop.cost import SHARES
from spanloop.loop.pool import PoolText
from spanloop.loop.sentences import tokens_in
from spanloop.loop.settings import RoundSettings

if TYPE_CHECKING:
    from spanloop.model import Analysis, Extractor

Ranked = list[tuple[float, Ask]]
Names = tuple[str, str, str]

_FEWEST_TRIPLES = 10
_LEAST_SHARE = 0.1  # neither part is ever starved
_MOST_GIVEN = 12  # entities in one relations question


def entity_share(extractor: "Extractor", held_out: Sequence[Document]) -> float:
    """The share of the missing triple F1 that true entities would win back. The rest is the linker's."""
    if sum(len(document.relations) for document in held_out) < _FEWEST_TRIPLES:
        return 0.5
    whole = evaluate(held_out, extractor.predict(document.text for document in held_out)).triples.f1
    linking = evaluate(held_out, extractor.link(held_out)).triples.f1
    share = (linking - whole) / (1 - whole) if whole < 1 else 0.5
    return min(max(share, _LEAST_SHARE), 1 - _LEAST_SHARE)


def _names(document: Document, head: Span, label: str, tail: Span) -> Names:
    return fold(document.name(head)), label, fold(document.name(tail))


def _triples(document: Document) -> Iterator[tuple[Span, str, Span, float | None]]:
    spans = document.spans
    return ((spans[link.head], link.label, spans[link.tail], link.score) for link in document.relations)


def _to_confirm(found: Document, sentence: Stretch) -> Iterator[tuple[Names, float, Ask]]:
    for head, label, tail, score in _triples(found):
        is_inside = overlap(head.stretch, sentence) and overlap(tail.stretch, sentence)
        if score is not None and head.stretch != tail.stretch and is_inside:
            ask = Ask(found.id, sentence, "confirm", (head.key, tail.key), label)
            yield _names(found, head, label, tail), score, ask


def _given(spans: list[Span], known: Document) -> list[Span]:
    """As many entities as one question can hold: the surest of those that have a pair left to judge."""
    if len(spans) <= _MOST_GIVEN:
        return spans
    given: dict[Span, None] = {}
    for one, other in combinations(sorted(spans, key=lambda span: -(span.score or 1)), 2):
        if one.stretch != other.stretch and not known.is_pair_decided(one.stretch, other.stretch):
            if len(given.keys() | {one, other}) > _MOST_GIVEN:
                break
            given |= {one: None, other: None}
    return list(given)


@dataclass
class _Candidates:
    """Each kind's questions with their priorities, gathered text by text."""

    signatures: set[tuple[str, str]]  # the types that a relation is known to join
    entities: Ranked = field(default_factory=list)
    relations: Ranked = field(default_factory=list)
    confirm: Ranked = field(default_factory=list)
    # Sentences with entities, though not of two types that are known to be linked.
    unlikely: Ranked = field(default_factory=list)

    def add(self, item: PoolText, analysis: "Analysis", found: Document) -> None:
        """`found` has the text's labels and suggestions."""
        doubts: dict[Pair, float] = {}
        for link in analysis.likely_links():
            # The tagger and the linker disagree where one is sure of a pair and the other is not.
            doubt = link.doubt + abs(link.entities_score - link.link_score) * max(
                link.entities_score, link.link_score
            )
            pair = pair_of(link.head, link.tail)
            doubts[pair] = max(doubt, doubts.get(pair, 0))
        for sentence in item.open_sentences(besides=item.document.tagged):
            self.entities.append((_tag_doubt(analysis, sentence), Ask(found.id, sentence, "entities")))
        for sentence in item.open_sentences():
            self._add_links(item, found, sentence, doubts, _tag_doubt(analysis, sentence))

    def _add_links(
        self, item: PoolText, found: Document, sentence: Stretch, doubts: dict[Pair, float], tag_doubt: float
    ) -> None:
        spans = [span for span in found.spans if overlap(span.stretch, sentence)]
        for _, _, ask in _to_confirm(found, sentence):
            self.confirm.append((doubts.get(ask.pairs[0], 1.0), ask))

        spans = sorted(_given(spans, item.document), key=lambda span: span.key)
        ask = Ask(found.id, sentence, "relations", tuple(span.key for span in spans))
        if len(spans) < 2 or not is_open(item, ask):
            return
        pairs = {
            pair_of(head.stretch, tail.stretch)
            for head, tail in permutations(spans, 2)
            if (head.label, tail.label) in self.signatures or not self.signatures
            if not item.document.is_pair_decided(head.stretch, tail.stretch)
        }
        if pairs:
            # Among people's own entities, a pair that the model overlooks is itself a disagreement.
            unseen = float(all(span.source is None for span in spans)) / len(pairs)
            self.relations.append((sum(doubts.get(pair, unseen) for pair in pairs), ask))
        else:
            self.unlikely.append((tag_doubt, ask))


def _tag_doubt(analysis: "Analysis", sentence: Stretch) -> float:
    """1 - P(the best tag path)."""
    return float(-np.expm1(analysis.path_logs[tokens_in(analysis.offsets, sentence)].sum(dtype=np.float64)))


def _best_first(ranked: Ranked, rng: np.random.Generator | None) -> list[Ask]:
    if rng is not None:
        return [ranked[index][1] for index in rng.permutation(len(ranked))]
    return [ask for _, ask in sorted(ranked, key=lambda pair: -pair[0])]


class _Batch:
    """At most one question about any stretch of text."""

    def __init__(self) -> None:
        self._taken: dict[str, list[Stretch]] = {}

    def take(self, asks: Iterable[Ask], count: int) -> list[Ask]:
        chosen: list[Ask] = []
        for ask in asks:
            if len(chosen) >= count:
                break
            taken = self._taken.setdefault(ask.document_id, [])
            if not any(overlap(ask.window, other) for other in taken):
                taken.append(ask.window)
                chosen.append(ask)
        return chosen


def _interleave(*parts: list[Ask]) -> list[Ask]:
    """Any beginning of the batch has the parts in the same proportion."""
    placed = [((rank + 0.5) / len(part), ask) for part in parts for rank, ask in enumerate(part)]
    return [ask for _, ask in sorted(placed, key=lambda pair: pair[0])]


def _suggested(item: PoolText, analysis: "Analysis", schema: Schema, dictionary: Dictionary) -> Document:
    return schema.restrict(dictionary.merge(item.document, schema.restrict(analysis.document)))


def new_fact_asks(
    analysed: Iterable[tuple[PoolText, "Analysis"]],
    pool: Sequence[PoolText],
    schema: Schema,
    dictionary: Dictionary,
    count: int,
) -> list[Ask]:
    """Confirm the likeliest triples that are neither vetted nor known, each at its likeliest mention."""
    vetted = {_names(one.document, *triple[:3]) for one in pool for triple in _triples(one.document)}
    best: dict[Names, tuple[float, Ask]] = {}
    for item, analysis in analysed:
        found = _suggested(item, analysis, schema, dictionary)
        for sentence in item.open_sentences():
            for names, score, ask in _to_confirm(found, sentence):
                if names not in vetted and names not in dictionary.facts and score > best.get(names, (0,))[0]:
                    best[names] = score, ask
    return _Batch().take(_best_first(list(best.values()), None), count)


def questions(
    analysed: Iterable[tuple[PoolText, "Analysis"]],
    schema: Schema,
    settings: RoundSettings,
    dictionary: Dictionary,
    extractor: "Extractor",
    share: float,
    rng: np.random.Generator,
) -> list[Ask]:
    """The top K questions. An adaptive batch spends `share` of its cost on entities."""
    found = _Candidates({(head, tail) for head, _, tail in extractor.signatures})
    for item, analysis in analysed:
        found.add(item, analysis, _suggested(item, analysis, schema, dictionary))
    shuffle = rng if settings.is_random else None
    entities = _best_first(found.entities, shuffle)
    if not schema.relations:
        return entities[: settings.top_k]

    batch, room = _Batch(), settings.top_k
    links = {"relations": found.relations, "confirm": found.confirm}.get(settings.asks)
    if links is None:
        links = [(doubt / SHARES[ask.kind], ask) for doubt, ask in found.confirm + found.relations]
    linking = _best_first(links, shuffle)
    if settings.asks == "adaptive":
        for_entities, for_links = share / SHARES["entities"], (1 - share) / SHARES["relations"]
        first = batch.take(entities, round(room * for_entities / (for_entities + for_links)))
        asks = _interleave(first, batch.take(linking, room - len(first)))
    else:
        asks = batch.take(entities if settings.asks == "entities" else linking, room)
    if settings.asks != "entities":
        # With too few candidates, what the tagger is unsure of; and at the last, whatever is still open.
        rest = (found.unlikely + found.entities, found.relations)
        for ranked in rest:
            asks += batch.take(_best_first(ranked, shuffle), room - len(asks))
    return asks
