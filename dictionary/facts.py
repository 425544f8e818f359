"""Facts that a user already knows, suggested wherever a sentence has both of their names."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, replace

from spanloop.corpus.document import Document, Relation, Span, overlap
from spanloop.corpus.sentences import sentence_ends
from spanloop.dictionary.finding import Finder, fold

# Two names in one sentence say little about what that sentence states.
_SCORE = 0.5


@dataclass(frozen=True, slots=True)
class Fact:
    head: str
    label: str
    tail: str
    head_type: str
    tail_type: str


class KnownFacts:
    def __init__(self, facts: Iterable[Fact] = ()) -> None:
        self._by_head: dict[str, dict[str, list[Fact]]] = {}
        names: dict[str, None] = {}
        for fact in facts:
            head, tail = fold(fact.head), fold(fact.tail)
            self._by_head.setdefault(head, {}).setdefault(tail, []).append(fact)
            names[head] = names[tail] = None
        self._names = list(names)
        self._finder = Finder(self._names)

    def __contains__(self, names: tuple[str, str, str]) -> bool:
        head, label, tail = names
        return any(fact.label == label for fact in self._by_head.get(fold(head), {}).get(fold(tail), ()))

    def add_to(self, document: Document) -> Document:
        """Add what contradicts none of the document's labels and suggestions."""
        if not self._names:
            return document
        ends = sentence_ends(document.text)
        mentions: dict[int, dict[str, list[tuple[int, int]]]] = {}  # by sentence, then by name
        for index, start, end in self._finder.find(document.text):
            mentions.setdefault(bisect_right(ends, start), {}).setdefault(self._names[index], []).append(
                (start, end)
            )
        for named in mentions.values():
            # Longer names first, so that a name inside another does not take its place.
            for head in sorted(named.keys() & self._by_head.keys(), key=lambda name: (-len(name), name)):
                for tail in sorted(
                    named.keys() & self._by_head[head].keys(), key=lambda name: (-len(name), name)
                ):
                    pairs = [(one, other) for one in named[head] for other in named[tail]]
                    nearest = min(pairs, key=lambda pair: (overlap(*pair), abs(pair[0][0] - pair[1][0])))
                    for fact in self._by_head[head][tail]:
                        first = Span(*nearest[0], fact.head_type, _SCORE, "dictionary")
                        second = Span(*nearest[1], fact.tail_type, _SCORE, "dictionary")
                        document = _with_link(document, first, fact.label, second)
        return document


def _with_link(document: Document, head: Span, label: str, tail: Span) -> Document:
    if overlap(head.stretch, tail.stretch) or document.is_pair_decided(head.stretch, tail.stretch):
        return document
    spans, ends = list(document.spans), []
    for end in head, tail:
        rivals = [index for index, span in enumerate(spans) if overlap(span.stretch, end.stretch)]
        if same := [index for index in rivals if spans[index].key == end.key]:
            ends.append(same[0])
        elif rivals or any(overlap(end.stretch, stretch) for stretch in document.tagged):
            return document
        else:
            ends.append(len(spans))
            spans.append(end)
    for link in document.relations:
        if {link.head, link.tail} == set(ends) and (link.score is None or link.label == label):
            return document
    relations = (*document.relations, Relation(ends[0], ends[1], label, _SCORE))
    linked = replace(document, spans=tuple(spans), relations=relations)
    return linked.with_spans(sorted(spans, key=lambda span: span.key))
