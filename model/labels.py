"""What a model may predict: its labels, and how they combine."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from spanloop.corpus import Document, Schema, Span
from spanloop.corpus.sentences import sentence_ends

Decoder = Literal["pairs", "roles"]
# The share of links that may seem to cross sentences merely because of an abbreviation.
_MISREAD_STOPS = 0.01


def overlapping(spans: Sequence[Span]) -> Iterator[tuple[Span, Span]]:
    """Each pair of spans that share text, once."""
    running: list[Span] = []
    for span in sorted(spans, key=lambda span: span.stretch):
        running = [other for other in running if other.end > span.start]
        yield from ((other, span) for other in running)
        running.append(span)


def _gap(one: Span, other: Span) -> int:
    return max(0, one.start - other.end, other.start - one.end)


def _cross_sentences(documents: Sequence[Document]) -> bool:
    """A corpus of single sentences has no wrong link between two to learn from, so it must make none."""
    crossing = []
    for document in documents:
        ends = sentence_ends(document.text) if document.relations else []
        sentence = [bisect_right(ends, span.start) for span in document.spans]
        crossing += [sentence[link.head] != sentence[link.tail] for link in document.relations]
    return sum(crossing) > _MISREAD_STOPS * len(crossing)


@dataclass(frozen=True)
class Labels:
    schema: Schema
    signatures: tuple[tuple[str, str, str], ...]  # (head type, relation, tail type), declared or learned
    overlaps: tuple[tuple[str, str], ...]  # the entity types that were seen to share text, sorted
    reach: int  # the most characters between the ends of a relation
    decoder: Decoder
    crosses_sentences: bool  # whether relations join spans of different sentences

    @classmethod
    def learn(cls, documents: Sequence[Document], schema: Schema, decoder: Decoder) -> Self:
        declared = {relation for _, relation, _ in schema.signatures}
        signatures = {
            (head, relation, tail)
            for head, relation, tail in schema.signatures
            if relation in schema.relations and head in schema.entities and tail in schema.entities
        }
        overlaps: set[tuple[str, str]] = set()
        for document in documents:
            signatures.update(
                (document.spans[relation.head].label, relation.label, document.spans[relation.tail].label)
                for relation in document.relations
                if relation.label not in declared
            )
            overlaps.update(
                (min(one.label, other.label), max(one.label, other.label))
                for one, other in overlapping(document.spans)
                if one.key != other.key
            )
        gaps = (_gap(d.spans[link.head], d.spans[link.tail]) for d in documents for link in d.relations)
        # The network's opinion of distances far beyond those that it has seen is worth nothing.
        reach = 2 * max(gaps, default=0) + 40
        return cls(
            schema,
            tuple(sorted(signatures)),
            tuple(sorted(overlaps)),
            reach,
            decoder,
            _cross_sentences(documents),
        )

    @cached_property
    def entity_ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.schema.entities)}

    @cached_property
    def relation_ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.schema.relations)}

    @cached_property
    def signature_ids(self) -> NDArray[np.int64]:
        """[signatures, 3]"""
        entity, relation = self.entity_ids, self.relation_ids
        rows = [(entity[head], relation[label], entity[tail]) for head, label, tail in self.signatures]
        return np.array(rows, dtype=np.int64).reshape(-1, 3)

    def may_overlap(self, one: str, other: str) -> bool:
        return (min(one, other), max(one, other)) in self.overlaps
