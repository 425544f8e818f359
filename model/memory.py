"""The names and triples of the training data, as hints to the network.

A training text gets only the hints that the other texts give, or the hints would be its answers.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from ahocorasick_rs import AhoCorasick

from spanloop.corpus import Document
from spanloop.model.labels import Labels
from spanloop.model.units import Chunk, Floats, Integers, find_units, form_of


def _spell(units: Iterable[str]) -> str:
    """Units between spaces, so that a match of the string is a match of whole units."""
    return f" {' '.join(map(form_of, units))} "


def _spell_text(text: str) -> str:
    return _spell(text[start:end] for start, end in find_units(text).tolist())


def hint_width(labels: Labels) -> int:
    """A name's columns: its entity types, then the head and the tail of each relation."""
    return len(labels.schema.entities) + 2 * len(labels.schema.relations)


@dataclass
class Counts:
    """Numbers of distinct texts. Names are indices."""

    checked: Counter[int] = field(default_factory=Counter)  # the name was labelled, or was passed over
    columns: Counter[tuple[int, int]] = field(default_factory=Counter)  # (name, column)
    triples: Counter[tuple[int, int, int]] = field(default_factory=Counter)  # (head, tail, relation)


@dataclass(frozen=True)
class Hints:
    spans: Integers  # [matches, 2], first and last unit
    span_values: Floats  # [matches, hint_width]
    pairs: Integers  # [pairs, 3]: head match, tail match, relation


class Memory:
    def __init__(self, labels: Labels, names: Sequence[str], counts: Counts) -> None:
        self.labels, self.names, self.counts = labels, names, counts
        self._matcher = AhoCorasick(names)
        self._own: dict[str, Counts] = {}
        self._index()

    def _index(self) -> None:
        self._columns: dict[int, list[int]] = defaultdict(list)
        self._tails: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for name, column in self.counts.columns:
            self._columns[name].append(column)
        for head, tail, relation in self.counts.triples:
            self._tails[head][tail].append(relation)

    @classmethod
    def learn(cls, documents: Sequence[Document], labels: Labels) -> Self:
        spelled = [[_spell_text(document.name(span)) for span in document.spans] for document in documents]
        ids = {name: index for index, name in enumerate(sorted({name for row in spelled for name in row}))}
        memory = cls(labels, list(ids), Counts())
        for document, names in zip(documents, spelled, strict=True):
            memory._note(document, [ids[name] for name in names])
        for own in memory._own.values():
            memory.counts.checked.update(own.checked)
            memory.counts.columns.update(own.columns)
            memory.counts.triples.update(own.triples)
        memory._index()
        return memory

    def _note(self, document: Document, names: list[int]) -> None:
        own = self._own.setdefault(document.text, Counts())
        # A name whose pair was rejected counts as passed over, so the hints favour names that take part.
        rejected = (end for pair in document.checked_pairs for end in pair)
        for start, end in (*document.reviewed, *document.tagged, *rejected):
            for name, _, _ in self._find(_spell_text(document.text[start:end])):
                own.checked[name] = 1
        for span, name in zip(document.spans, names, strict=True):
            own.checked[name] = own.columns[name, self.labels.entity_ids[span.label]] = 1
        for link in document.relations:
            head, tail, relation = names[link.head], names[link.tail], self.labels.relation_ids[link.label]
            column = len(self.labels.schema.entities) + 2 * relation
            own.columns[head, column] = own.columns[tail, column + 1] = own.triples[head, tail, relation] = 1

    def _find(self, spelled: str) -> list[tuple[int, int, int]]:
        return self._matcher.find_matches_as_indexes(spelled, overlapping=True)

    def hints(self, chunk: Chunk, *, leave_out: bool = False) -> Hints:
        """With `leave_out`, as if the chunk's text had not been learned."""
        total, own = self.counts, self._own[chunk.text] if leave_out else Counts()
        units = chunk.units()
        spelled = _spell(units)
        unit_after = {0: 0}
        position = 0
        for index, unit in enumerate(units, 1):
            position += len(form_of(unit)) + 1
            unit_after[position] = index
        spans: list[tuple[int, int]] = []
        values = []
        mentions: dict[int, list[int]] = defaultdict(list)
        for name, start, end in self._find(spelled):
            row = np.zeros(hint_width(self.labels), dtype=np.float32)
            for column in self._columns[name]:
                row[column] = total.columns[name, column] - own.columns[name, column]
            if row.any():
                mentions[name].append(len(spans))
                spans.append((unit_after[start], unit_after[end - 1] - 1))
                values.append(row / (total.checked[name] - own.checked[name] + 1))
        pairs = [
            (head_match, tail_match, relation)
            for head in mentions.keys() & self._tails.keys()
            for tail in mentions.keys() & self._tails[head].keys()
            for relation in self._tails[head][tail]
            if total.triples[head, tail, relation] > own.triples[head, tail, relation]
            for head_match in mentions[head]
            for tail_match in mentions[tail]
        ]
        return Hints(
            np.array(spans, dtype=np.int64).reshape(-1, 2),
            np.array(values, dtype=np.float32).reshape(-1, hint_width(self.labels)),
            np.array(pairs, dtype=np.int64).reshape(-1, 3),
        )
