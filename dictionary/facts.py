"""Facts that a user already knows, suggested wherever a sentence has both of their names."""

import copy
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from spanloop.corpus.document import Document, Pair, Relation, Span, SpanKey, Stretch
from spanloop.corpus.sentences import sentence_ends
from spanloop.dictionary.finding import Finder, name_key

# Head, relation and tail. As a key, the head and the tail have been through `name_key`.
Names = tuple[str, str, str]

# Two names in one sentence say little about what that sentence states.
_SCORE = 0.5
# Characters between two names. Without a bound, a text that has no full stops would link everything.
_FARTHEST = 300


@dataclass(frozen=True, slots=True)
class Fact:
    head: str
    label: str
    tail: str
    head_type: str
    tail_type: str

    @property
    def key(self) -> Names:
        return name_key(self.head), self.label, name_key(self.tail)

    @property
    def row(self) -> tuple[str, str, str, str, str]:
        return self.head, self.head_type, self.label, self.tail, self.tail_type


def names_of(document: Document, link: Relation) -> Names:
    head, tail = document.spans[link.head], document.spans[link.tail]
    return name_key(document.name(head)), link.label, name_key(document.name(tail))


def _covered(length: int, stretches: Iterable[Stretch]) -> bytearray:
    covered = bytearray(length)
    for start, end in stretches:
        covered[start:end] = b"\1" * (end - start)
    return covered


def _nearest(heads: Sequence[Stretch], tails: Sequence[Stretch]) -> Pair | None:
    """The closest head and tail that do not overlap. Each list is in text order."""
    few, many = (heads, tails) if len(heads) <= len(tails) else (tails, heads)
    gaps = []
    for one in few:
        after = bisect_left(many, one[1], key=lambda other: other[0])
        before = bisect_right(many, one[0], key=lambda other: other[1])
        for other in (*many[max(before - 1, 0) : before], *many[after : after + 1]):
            gap = max(other[0] - one[1], one[0] - other[1])
            if gap <= _FARTHEST:
                gaps.append((gap, (one, other) if few is heads else (other, one)))
    return min(gaps)[1] if gaps else None


class KnownFacts:
    def __init__(self, facts: Iterable[Fact] = ()) -> None:
        # By head and tail: the relation and the two types, one tuple for all the facts that share it.
        self._by_head: dict[str, dict[str, tuple[tuple[str, str, str], ...]]] = {}
        kinds: dict[tuple[str, str, str], tuple[str, str, str]] = {}
        names: dict[str, str] = {}
        for fact in facts:
            head, label, tail = fact.key
            if head and tail:
                kind = label, fact.head_type, fact.tail_type
                tails = self._by_head.setdefault(names.setdefault(head, head), {})
                tails[names.setdefault(tail, tail)] = (*tails.get(tail, ()), kinds.setdefault(kind, kind))
        self._names = list(names)
        self._finder = Finder(self._names)
        self._kinds: Collection[tuple[str, str, str]] = kinds
        self._dropped: Collection[Names] = ()

    def narrowed(
        self, types: Collection[str], relations: Collection[str] | None, dropped: Collection[Names]
    ) -> Self:
        """A cheap copy that knows as much, but suggests only these labels, and no dropped fact."""
        other = copy.copy(self)
        other._dropped = dropped
        other._kinds = {
            (label, head, tail)
            for label, head, tail in self._kinds
            if head in types and tail in types and (relations is None or label in relations)
        }
        return other

    def __contains__(self, names: Names) -> bool:
        head, label, tail = names
        return any(kind[0] == label for kind in self._between(name_key(head), name_key(tail)))

    def _between(self, head: str, tail: str) -> tuple[tuple[str, str, str], ...]:
        return self._by_head.get(head, {}).get(tail, ())

    def _meetings(self, document: Document) -> Iterator[tuple[str, str, Pair]]:
        """Each sentence's nearest mentions of a fact's names that cut no person's or model's span."""
        entities = {span.stretch for span in document.spans if span.source != "dictionary"}
        covered, ends = _covered(len(document.text), entities), sentence_ends(document.text)
        mentions: dict[int, dict[str, list[Stretch]]] = {}  # by sentence, then by name
        for index, start, end in self._finder.find(document.text):
            if (start, end) in entities or covered.find(1, start, end) < 0:
                named = mentions.setdefault(bisect_right(ends, start), {})
                named.setdefault(self._names[index], []).append((start, end))
        for named in mentions.values():
            heads = named.keys() & self._by_head.keys()
            pairs = [(head, tail) for head in heads for tail in named.keys() & self._by_head[head].keys()]
            # Longer names first, so that a name inside another does not take its place.
            for head, tail in sorted(pairs, key=lambda pair: (-len(pair[0]) - len(pair[1]), pair)):
                if nearest := _nearest(named[head], named[tail]):
                    yield head, tail, nearest

    def add_to(self, document: Document, matches: Iterable[Span] = ()) -> Document:
        """Add what contradicts none of the document's labels and suggestions.

        An end that is among the terms' `matches` keeps that score, as a second merge would give it.
        """
        if not self._kinds:
            return document
        spans = {span.key: span for span in document.spans}
        matched = {span.key: span for span in matches}
        taken = _covered(len(document.text), (*document.tagged, *(span.stretch for span in document.spans)))
        links = [(document.spans[r.head].key, document.spans[r.tail].key, r) for r in document.relations]
        # A person's link settles its pair. A suggested one settles only its own label.
        linked: set[tuple[frozenset[SpanKey], str | None]] = {
            (frozenset((head, tail)), None if link.score is None else link.label)
            for head, tail, link in links
        }
        for head, tail, (first, second) in self._meetings(document):
            for kind in () if document.is_pair_decided(first, second) else self._between(head, tail):
                label, ends = kind[0], ((*first, kind[1]), (*second, kind[2]))
                if (
                    kind in self._kinds
                    and (head, label, tail) not in self._dropped
                    and linked.isdisjoint([(frozenset(ends), None), (frozenset(ends), label)])
                    and all(end in spans or taken.find(1, end[0], end[1]) < 0 for end in ends)
                ):
                    for end in ends:
                        spans.setdefault(end, matched.get(end) or Span(*end, _SCORE, "dictionary"))
                        taken[end[0] : end[1]] = b"\1" * (end[1] - end[0])
                    linked.add((frozenset(ends), label))
                    links.append((*ends, Relation(0, 0, label, _SCORE)))
        if len(links) == len(document.relations):
            return document
        index_of = {key: index for index, key in enumerate(sorted(spans))}
        # People's links keep their order. That of the others must not depend on which merge added them.
        links.sort(key=lambda link: () if link[2].score is None else (link[0], link[1], link[2].label))
        relations = (replace(link, head=index_of[head], tail=index_of[tail]) for head, tail, link in links)
        return replace(document, spans=tuple(spans[key] for key in index_of), relations=tuple(relations))

    def turned_down(self, document: Document) -> dict[Names, Pair]:
        """The facts that people checked in a labelled document and stated nowhere in it, and where."""
        checked = [
            (name_key(document.text[slice(*head)]), name_key(document.text[slice(*tail)]), (head, tail))
            for first, second in document.checked_pairs
            for head, tail in ((first, second), (second, first))
        ]
        stated = {names_of(document, link) for link in document.relations}
        found: dict[Names, Pair] = {}
        for head, tail, pair in (*checked, *self._meetings(document)):
            for label, _, _ in self._between(head, tail) if document.is_pair_decided(*pair) else ():
                if (head, label, tail) not in stated:
                    found.setdefault((head, label, tail), pair)
        return found

    def record(self, documents: Iterable[Document]) -> dict[Names, tuple[int, int]]:
        """In how many labelled documents people confirmed each fact, and in how many they rejected it."""
        confirmed: Counter[Names] = Counter()
        rejected: Counter[Names] = Counter()
        for document in documents if self._names else ():
            stated = {names_of(document, link) for link in document.relations if link.score is None}
            confirmed.update(filter(self.__contains__, stated))
            rejected.update(self.turned_down(document).keys())
        return {names: (confirmed[names], rejected[names]) for names in confirmed + rejected}
