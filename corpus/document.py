"""Documents and their labels. Offsets are half-open code points in the untouched text."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal, Self

from spanloop.corpus.errors import DocumentError

Stretch = tuple[int, int]
SpanKey = tuple[int, int, str]
Pair = tuple[Stretch, Stretch]
Source = Literal["model", "dictionary"]


def overlap(first: Stretch, second: Stretch) -> bool:
    return first[0] < second[1] and second[0] < first[1]


def join_stretches(stretches: Iterable[Stretch]) -> tuple[Stretch, ...]:
    """Sort stretches, drop the empty ones and join those that touch."""
    joined: list[Stretch] = []
    for start, end in sorted(stretches):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        elif start < end:
            joined.append((start, end))
    return tuple(joined)


def pair_of(first: Stretch, second: Stretch) -> Pair:
    """Two stretches, whichever way round they are linked."""
    return (first, second) if first <= second else (second, first)


@dataclass(frozen=True, slots=True)
class Span:
    """An entity mention. A person's label has neither score nor source."""

    start: int
    end: int
    label: str
    score: float | None = None
    source: Source | None = None

    @property
    def stretch(self) -> Stretch:
        return self.start, self.end

    @property
    def key(self) -> SpanKey:
        return self.start, self.end, self.label


@dataclass(frozen=True, slots=True)
class Relation:
    """A directed link between two of a document's spans, given by index.

    A two-way link is two relations, and so is a pair with two labels. A person's link has no score.
    """

    head: int
    tail: int
    label: str
    score: float | None = None


@dataclass(frozen=True, slots=True)
class Document:
    """A text and what is known of it.

    Inside a `reviewed` stretch, no span means no entity. Outside, a listed span is true and the
    rest is unknown. A pair without a relation is a negative only if one of its ends is reviewed.

    Two fields record narrower questions. A `tagged` stretch was checked for entities alone, and makes no
    negative pair. Each of `checked_pairs` names two stretches that have no relation, either way round,
    but those listed; it does not say that they are entities.

    `held_out` marks the stretches by which a live project scores its models, and from which they never learn.

    `by_name` marks labels from a source that gives names but no offsets: every occurrence of a name
    is a span, every pair of mentions is listed, and a triple holds if any of its pairs does.
    """

    id: str
    text: str
    spans: tuple[Span, ...] = ()
    relations: tuple[Relation, ...] = ()
    reviewed: tuple[Stretch, ...] = ()
    by_name: bool = False
    tagged: tuple[Stretch, ...] = ()
    checked_pairs: tuple[Pair, ...] = ()
    held_out: tuple[Stretch, ...] = ()

    def __post_init__(self) -> None:
        length = len(self.text)
        for span in self.spans:
            if not 0 <= span.start < span.end <= length:
                raise DocumentError(
                    f"span {span.start}-{span.end} is empty or outside the text, which has {length} "
                    "characters; offsets count code points, and the end is exclusive"
                )
        for relation in self.relations:
            if not (0 <= relation.head < len(self.spans) and 0 <= relation.tail < len(self.spans)):
                raise DocumentError(
                    f"relation {relation.head}->{relation.tail} names a missing span; "
                    f"head and tail index the {len(self.spans)} spans, from 0"
                )
        for start, end in (
            *self.reviewed,
            *self.tagged,
            *self.held_out,
            *(end for pair in self.checked_pairs for end in pair),
        ):
            if not 0 <= start <= end <= length:
                raise DocumentError(
                    f"reviewed stretch {start}-{end} is outside the text, which has {length} characters"
                )
        object.__setattr__(self, "reviewed", join_stretches(self.reviewed))
        if self.tagged:
            tagged = (stretch for stretch in self.tagged if not self.within_reviewed(*stretch))
            object.__setattr__(self, "tagged", join_stretches(tagged))
        if self.checked_pairs:
            pairs = {pair_of(*pair) for pair in self.checked_pairs}
            news = (pair for pair in pairs if not any(self.within_reviewed(*end) for end in pair))
            object.__setattr__(self, "checked_pairs", tuple(sorted(news)))

    @property
    def is_labelled(self) -> bool:
        """Whether there is anything to learn from."""
        return bool(self.reviewed or self.spans or self.tagged or self.checked_pairs)

    @property
    def is_fully_reviewed(self) -> bool:
        return not self.text or self.reviewed == ((0, len(self.text)),)

    def name(self, span: Span) -> str:
        return self.text[span.start : span.end]

    def _first_reviewed_after(self, position: int) -> Stretch | None:
        index = bisect_right(self.reviewed, position, key=lambda stretch: stretch[1])
        return self.reviewed[index] if index < len(self.reviewed) else None

    def touches_reviewed(self, start: int, end: int) -> bool:
        stretch = self._first_reviewed_after(start)
        return stretch is not None and stretch[0] < end

    def within_reviewed(self, start: int, end: int) -> bool:
        stretch = self._first_reviewed_after(start)
        return stretch is not None and stretch[0] <= start and end <= stretch[1]

    def is_pair_decided(self, first: Stretch, second: Stretch) -> bool:
        """Whether a person has said what relations these two have."""
        pair, pairs = pair_of(first, second), self.checked_pairs
        index = bisect_right(pairs, pair)
        is_checked = index > 0 and pairs[index - 1] == pair
        return is_checked or self.touches_reviewed(*first) or self.touches_reviewed(*second)

    def entities_only(self) -> Self:
        """The document for a reader of entities alone, to whom a tagged stretch is a reviewed one."""
        if not (self.tagged or self.relations or self.checked_pairs):
            return self
        return replace(self, reviewed=self.reviewed + self.tagged, tagged=(), relations=(), checked_pairs=())

    def settled(self) -> Self:
        """A text whose entities are all known, and whose pairs of them all were checked, is reviewed."""
        if not self.tagged or not self.entities_only().is_fully_reviewed:
            return self
        stretches = sorted({span.stretch for span in self.spans if span.source is None})
        if all(self.is_pair_decided(*pair) for pair in combinations(stretches, 2)):
            return replace(self, reviewed=((0, len(self.text)),))
        return self

    def without_suggestions(self) -> Self:
        """Only what people labelled."""
        relations = tuple(relation for relation in self.relations if relation.score is None)
        return replace(self, relations=relations).with_spans(s for s in self.spans if s.source is None)

    def with_spans(self, spans: Iterable[Span]) -> Self:
        """Replace the spans, keeping each relation whose two ends are still there."""
        new_spans = tuple(spans)
        index_of = {span.key: index for index, span in enumerate(new_spans)}
        moved = [index_of.get(span.key) for span in self.spans]
        relations = tuple(
            replace(relation, head=head, tail=tail)
            for relation in self.relations
            if (head := moved[relation.head]) is not None and (tail := moved[relation.tail]) is not None
        )
        return replace(self, spans=new_spans, relations=relations)


@dataclass(frozen=True, slots=True)
class Schema:
    """The labels of a project.

    `signatures` holds declared (head type, relation, tail type) constraints. A relation that has
    none takes its constraints from the labels.
    """

    entities: tuple[str, ...]
    relations: tuple[str, ...] = ()
    signatures: tuple[tuple[str, str, str], ...] = ()

    @classmethod
    def of(cls, documents: Iterable[Document]) -> Self:
        """The labels that the documents use."""
        entities: set[str] = set()
        relations: set[str] = set()
        for document in documents:
            entities.update(span.label for span in document.spans)
            relations.update(relation.label for relation in document.relations)
        return cls(tuple(sorted(entities)), tuple(sorted(relations)))

    def restrict(self, document: Document) -> Document:
        """The document without the labels that this schema lacks."""
        relations = tuple(relation for relation in document.relations if relation.label in self.relations)
        spans = (span for span in document.spans if span.label in self.entities)
        return replace(document, relations=relations).with_spans(spans)
