"""The kinds of question: what each shows, when it is still worth asking, and what its answer teaches."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

from spanloop.corpus import Document, Relation, Span, Stretch
from spanloop.corpus.document import Pair, SpanKey, overlap
from spanloop.loop.pool import PoolText

# window: label entities and their links. blind: the same with no suggestions, for the held-out set.
# entities: mark entities only. relations: link the given entities. confirm: judge one relation.
Kind = Literal["window", "blind", "entities", "relations", "confirm"]


@dataclass(frozen=True)
class Ask:
    document_id: str
    window: Stretch
    kind: Kind = "window"
    # The entities that a relations question gives, or the head and the tail of the relation to confirm.
    spans: tuple[SpanKey, ...] = ()
    label: str | None = None  # of the relation to confirm

    @property
    def pairs(self) -> list[Pair]:
        return list(combinations(sorted({key[:2] for key in self.spans}), 2))


def is_open(item: PoolText, ask: Ask) -> bool:
    """Whether an answer would still tell anything."""
    document = item.document
    closed = item.closed + (document.tagged if ask.kind == "entities" else ())
    if not item.askable or any(overlap(ask.window, stretch) for stretch in closed):
        return False
    return not ask.spans or not all(document.is_pair_decided(*pair) for pair in ask.pairs)


def shown(ask: Ask, suggestion: Document) -> Document:
    """What the task pre-fills, out of a text's labels and suggestions."""
    if ask.kind == "window":
        return suggestion
    bare = replace(suggestion, spans=(), relations=())
    if ask.kind == "blind":
        return bare
    if ask.kind == "entities":
        return replace(bare, spans=tuple(one for one in suggestion.spans if overlap(one.stretch, ask.window)))
    # The question is fixed when it is asked, whatever later models think of its entities.
    current = {span.key: span for span in suggestion.spans}
    spans = [current.get(key, Span(*key, source="model")) for key in ask.spans]
    peoples = tuple(relation for relation in suggestion.relations if relation.score is None)
    given = replace(suggestion, relations=peoples).with_spans(spans)
    if ask.label is None or given.relations:
        return given
    return replace(given, relations=(Relation(0, 1, ask.label, 0.5),))


def taught(ask: Ask, answer: Document) -> Document:
    """What follows from the spans and relations that a person submitted: no more than was asked.

    A given entity becomes a label only by being linked. The pairs of given entities are checked,
    and so are their pairs with any entity that the person drew for a relations question.
    """
    answer = replace(answer, reviewed=(), tagged=(), checked_pairs=())
    if ask.kind in ("window", "blind"):
        return replace(answer, reviewed=(ask.window,))
    if ask.kind == "entities":
        return replace(answer, tagged=(ask.window,))
    links = [(answer.spans[link.head], answer.spans[link.tail]) for link in answer.relations]
    linked = {end for link in links for end in link}
    pairs = ask.pairs + [(head.stretch, tail.stretch) for head, tail in links]
    if ask.kind == "relations":
        pairs += combinations({span.stretch for span in answer.spans}, 2)
    spans = (span for span in answer.spans if span in linked or span.key not in ask.spans)
    return replace(answer, checked_pairs=tuple(pairs)).with_spans(spans)
