"""An annotator who answers from gold labels, and reveals no more than a task asks."""

from collections.abc import Iterable
from dataclasses import replace

from spanloop.corpus import Document, Span, Stretch
from spanloop.corpus.document import SpanKey, join_stretches, overlap
from spanloop.loop.asks import Ask
from spanloop.loop.insight.claims import Claim, claims_of


def reveal(document: Document, window: Stretch) -> Document:
    """The entities that touch the window, and whatever they are linked to."""
    inside = {index for index, span in enumerate(document.spans) if overlap(span.stretch, window)}
    relations = tuple(one for one in document.relations if {one.head, one.tail} & inside)
    shown = inside | {end for one in relations for end in (one.head, one.tail)}
    return replace(document, relations=relations).with_spans(document.spans[i] for i in sorted(shown))


def _link(gold: Document, given: tuple[SpanKey, ...]) -> Document:
    """The true links among the given entities. One with wrong edges or type is redrawn, if it has a link."""
    exact = {span.key for span in gold.spans}
    wrong = [key[:2] for key in given if key not in exact]

    def is_meant(span: Span) -> bool:
        return span.key in given or any(overlap(span.stretch, stretch) for stretch in wrong)

    meant = gold.with_spans(filter(is_meant, gold.spans))
    linked = {end for one in meant.relations for end in (one.head, one.tail)}
    return meant.with_spans(meant.spans[index] for index in sorted(linked))


def answer(gold: Document, ask: Ask) -> Document:
    """The spans and relations that a careful person would submit."""
    if ask.kind in ("window", "blind"):
        return reveal(gold, ask.window)
    if ask.kind == "entities":
        return replace(
            gold, relations=(), spans=tuple(s for s in gold.spans if overlap(s.stretch, ask.window))
        )
    return _link(gold, ask.spans)


def edits(ask: Ask, offered: Document, submitted: Document) -> int:
    """The spans and links to delete from the pre-filled task, and to add to it."""
    before, after = claims_of(offered).keys(), claims_of(submitted).keys()
    if ask.spans:  # A given entity that is in no link can stay.
        return len((before ^ after) - {Claim(label, (start, end)) for start, end, label in ask.spans})
    return len(claims_of(reveal(offered, ask.window)).keys() - after) + len(after - before)


def combine(known: Document, lesson: Document) -> Document:
    """Two parts of one gold document, which cannot disagree."""
    spans = sorted({*known.spans, *lesson.spans}, key=lambda span: span.key)
    relations = (*known.with_spans(spans).relations, *lesson.with_spans(spans).relations)
    return replace(
        known,
        spans=tuple(spans),
        relations=tuple(dict.fromkeys(relations)),
        reviewed=known.reviewed + lesson.reviewed,
        tagged=known.tagged + lesson.tagged,
        checked_pairs=known.checked_pairs + lesson.checked_pairs,
    ).settled()


def covered(stretches: Iterable[Stretch]) -> int:
    return sum(end - start for start, end in join_stretches(stretches))


def characters_labelled(document: Document) -> int:
    """Linked entities outside a window count too."""
    return covered((*document.reviewed, *document.tagged, *(span.stretch for span in document.spans)))
