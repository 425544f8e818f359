"""The facts that people have vetted: their links, merged by name, with the evidence for and against."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from spanloop.corpus.document import Document, Pair, Span, Stretch, overlap
from spanloop.corpus.sentences import sentence_ends
from spanloop.dictionary.facts import Fact, KnownFacts, Names, names_of
from spanloop.dictionary.finding import name_key

# How much of a very long sentence is quoted on either side of the two names.
_MARGIN = 150

Kind = Literal["rejected", "other label", "other direction", "overruled"]


class Credit(NamedTuple):
    """Who gave an answer, and where. A labelled file does not say."""

    project: int | None = None
    task: int | None = None
    who: str = ""
    when: datetime | None = None


@dataclass(frozen=True, slots=True)
class Evidence:
    """Two mentions. Offsets count from the start of the document, and `sentence` from `sentence_start`."""

    document: str
    project: int | None
    task: int | None
    who: str
    when: datetime | None
    head: Stretch
    tail: Stretch
    sentence: str
    sentence_start: int


@dataclass(frozen=True, slots=True)
class Conflict:
    kind: Kind
    label: str  # the relation given there, from the evidence's head to its tail; empty for none
    evidence: Evidence


@dataclass(frozen=True, slots=True)
class VettedFact(Fact):
    evidence: tuple[Evidence, ...]
    conflicts: tuple[Conflict, ...]
    is_new: bool | None  # None where there are no known facts to compare with

    @property
    def mentions(self) -> int:
        return len({(one.document, one.head, one.tail) for one in self.evidence})


class _Link(NamedTuple):
    head: Span
    tail: Span
    names: Names

    @property
    def pair(self) -> Pair:
        return self.head.stretch, self.tail.stretch

    def lies_on(self, pair: Pair) -> bool:
        """A later annotator may have redrawn an end, and kept the link."""
        return all(map(overlap, self.pair, pair))


def _links(document: Document) -> list[_Link]:
    spans = document.spans
    links = [_Link(spans[one.head], spans[one.tail], names_of(document, one)) for one in document.relations]
    return [link for link in dict.fromkeys(links) if link.names[0] and link.names[2]]


@dataclass
class Judged:
    """A labelled document, and the answers that it was folded from, earliest first."""

    document: Document
    answers: Sequence[tuple[Credit, Document]] = ()
    # Each of the document's links, with who stated it and whom it overruled.
    links: dict[_Link, tuple[list[Evidence], list[Conflict]]] = field(init=False)
    # Links that an answer stated, and that did not outlast a later one.
    overruled: int = field(init=False, default=0)

    def __post_init__(self) -> None:
        self.document = self.document.without_suggestions()
        self._ends = sentence_ends(self.document.text)
        links = _links(self.document)
        if self.document.by_name:
            # Every pair of mentions is listed, and only one of them need hold. The nearest is likeliest.
            links.sort(key=lambda link: -abs(link.head.start - link.tail.start))
            links = list({link.names: link for link in links}.values())
        self.links = {link: ([], []) for link in links}
        self._by_end = sorted(((end, link) for link in links for end in link.pair), key=lambda one: one[0])
        self._longest = max((end - start for (start, end), _ in self._by_end), default=0)
        for credit, answer in self.answers:
            self._hear(credit, answer)
        for link, (evidence, _) in self.links.items():
            if not evidence:
                evidence.append(self.quote(link.pair, self.credit_for(link.pair)))

    def _touching(self, stretches: Iterable[Stretch]) -> Iterator[_Link]:
        for start, end in stretches:
            first = bisect_left(self._by_end, start - self._longest, key=lambda one: one[0][0])
            last = bisect_left(self._by_end, end, key=lambda one: one[0][0])
            yield from (link for _, link in self._by_end[first:last])

    def _hear(self, credit: Credit, answer: Document) -> None:
        agreed: set[_Link] = set()
        lost = []
        for said in _links(answer):
            same = [
                link
                for link in self._touching([said.head.stretch])
                if link.lies_on(said.pair) and link.names[1] == said.names[1]
            ]
            agreed.update([link for link in same if link.pair == said.pair] or same)
            lost += [] if same or self.document.by_name else [said]
        self.overruled += len(lost)
        checked = {end for pair in answer.checked_pairs for end in pair}
        marked = checked | {span.stretch for span in answer.spans}
        for link in agreed.union(self._touching((*answer.reviewed, *checked))):
            is_seen = all(end in marked or answer.within_reviewed(*end) for end in link.pair)
            evidence, conflicts = self.links[link]
            if link in agreed:
                evidence.append(self.quote(link.pair, credit))
            elif rivals := [one for one in lost if link.lies_on(one.pair) or link.lies_on(one.pair[::-1])]:
                conflicts += [Conflict("overruled", r.names[1], self.quote(r.pair, credit)) for r in rivals]
            elif is_seen and answer.is_pair_decided(*link.pair):
                conflicts.append(Conflict("overruled", "", self.quote(link.pair, credit)))

    def credit_for(self, pair: Pair) -> Credit:
        """The last answer that decided a pair."""
        deciding = (credit for credit, answer in reversed(self.answers) if answer.is_pair_decided(*pair))
        return next(deciding, Credit())

    def quote(self, pair: Pair, credit: Credit) -> Evidence:
        text, ends = self.document.text, self._ends
        first, last = min(pair)[0], max(end for _, end in pair)
        before, after = bisect_right(ends, first), bisect_left(ends, last)
        start = max(ends[before - 1] if before else 0, first - _MARGIN)
        end = min(ends[after] if after < len(ends) else len(text), last + _MARGIN)
        return Evidence(self.document.id, *credit, *pair, text[start:end].rstrip(), start)


def _commonest(counts: Counter[str]) -> str:
    return min(counts, key=lambda value: (-counts[value], value))


def _conflicts(texts: Sequence[Judged], facts: Collection[Names]) -> dict[Names, list[Conflict]]:
    labels_of: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for head, label, tail in facts:
        labels_of[head, tail].append(label)
    known = KnownFacts(Fact(*names, "", "") for names in facts)
    conflicts: defaultdict[Names, list[Conflict]] = defaultdict(list)
    for text in texts:
        stated = {(link.pair, link.names) for link in _links(text.document)}
        for link, (evidence, overruled) in text.links.items():
            head, label, tail = link.names
            conflicts[link.names] += overruled
            rivals: list[tuple[Kind, Pair, Names]] = [
                *(("other label", link.pair, (head, other, tail)) for other in labels_of[head, tail]),
                *(
                    ("other direction", link.pair[::-1], (tail, other, head))
                    for other in labels_of[tail, head]
                ),
            ]
            for kind, pair, names in rivals:
                # Two labels on one pair, and a two-way link, are meant.
                if names != link.names and (pair, names) not in stated:
                    conflicts[names].append(Conflict(kind, label, evidence[-1]))
        linked = {frozenset(names[::2]) for _, names in stated}
        for names, pair in known.turned_down(text.document).items():
            if frozenset(names[::2]) not in linked:
                conflicts[names].append(Conflict("rejected", "", text.quote(pair, text.credit_for(pair))))
    return conflicts


def vetted_facts(
    texts: Iterable[Judged], among: Callable[[Iterable[Names]], Collection[Names] | None] = lambda _: None
) -> list[VettedFact]:
    """The best attested first. `among` says which of some facts are known, or None if there is no list."""
    texts = list(texts)
    evidence: defaultdict[Names, list[Evidence]] = defaultdict(list)
    types: defaultdict[Names, Counter[tuple[str, str]]] = defaultdict(Counter)
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text in texts:
        for link, (quotes, _) in text.links.items():
            evidence[link.names] += quotes
            types[link.names][link.head.label, link.tail.label] += 1
            for key, span in zip(link.names[::2], (link.head, link.tail), strict=True):
                spellings[key][" ".join(text.document.name(span).split())] += 1
    name_of = {key: _commonest(counts) for key, counts in spellings.items()}
    conflicts, known = _conflicts(texts, evidence), among(evidence)
    facts = [
        VettedFact(
            name_of[names[0]],
            names[1],
            name_of[names[2]],
            *types[names].most_common(1)[0][0],
            evidence=tuple(evidence[names]),
            conflicts=tuple(conflicts.get(names, ())),
            is_new=None if known is None else names not in known,
        )
        for names in sorted(evidence)
    ]
    return sorted(facts, key=lambda fact: -fact.mentions)


def is_found(fact: Fact, search: str) -> bool:
    """Whether each word of a search is in the fact's head, relation or tail."""
    names = name_key(f"{fact.head} {fact.label} {fact.tail}") if search else ""
    return all(word in names for word in name_key(search).split())


def select(
    facts: Iterable[VettedFact], search: str = "", *, new: bool = False, conflicts: bool = False
) -> list[VettedFact]:
    """With no known facts, every fact is new."""
    return [
        fact
        for fact in facts
        if not (new and fact.is_new is False) and (fact.conflicts or not conflicts) and is_found(fact, search)
    ]
