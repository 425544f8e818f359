"""SDSAL's dictionary (Ye et al., 2023): an answered window lends its labels to each exact recurrence."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from ahocorasick_rs import AhoCorasick

from spanloop.corpus import Document, Relation, Span, Stretch
from spanloop.corpus.document import overlap
from spanloop.loop.pool import PoolText, gaps

# An answered window: the document that it lies in, and where.
Entry = tuple[Document, Stretch]
# By document id, the entry that each stretch repeats.
Recurrences = Mapping[str, Mapping[Stretch, Entry]]


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def recurrences(pool: Sequence[PoolText]) -> Recurrences:
    entries: dict[str, Entry] = {}
    for item in pool:
        for start, end in item.answered:
            # The spaces that a window took along are no part of its wording.
            words = item.document.text[start:end]
            window = end - len(words.lstrip()), start + len(words.rstrip())
            if words.strip() and item.document.within_reviewed(*window):
                entries[_encodable(words.strip())] = item.document, window
    finder, listed = AhoCorasick(list(entries)), list(entries.values())
    found = {}
    for item in pool:
        matches = finder.find_matches_as_indexes(_encodable(item.document.text), overlapping=True)
        if own := {
            (a, b): listed[index] for index, a, b in matches if not item.document.within_reviewed(a, b)
        }:
            found[item.document.id] = own
    return found


def _lend(document: Document, match: Stretch, entry: Entry) -> Document:
    """Copy the labels that lie wholly in the entry, around whatever the document already knows."""
    source, (low, high) = entry
    shift = match[0] - low
    known = [*document.reviewed, *document.tagged, *(span.stretch for span in document.spans)]
    slots: dict[int, int] = {}
    spans, unsure = list(document.spans), []
    for index, span in enumerate(source.spans):
        if overlap(span.stretch, (low, high)):
            moved = Span(span.start + shift, span.end + shift, span.label)
            if (
                low <= span.start
                and span.end <= high
                and not any(overlap(moved.stretch, one) for one in known)
            ):
                slots[index] = len(spans)
                spans.append(moved)
            else:
                unsure.append(moved.stretch)
    links = (link for link in source.relations if link.head in slots and link.tail in slots)
    # Links that leave the window depend on the text around it, so the match is tagged and not reviewed.
    return replace(
        document,
        spans=tuple(spans),
        relations=(
            *document.relations,
            *(Relation(slots[one.head], slots[one.tail], one.label) for one in links),
        ),
        tagged=(*document.tagged, *gaps(known + unsure, match)),
        checked_pairs=(*document.checked_pairs, *combinations((spans[i].stretch for i in slots.values()), 2)),
    )


def with_temporary_labels(pool: Sequence[PoolText]) -> list[Document]:
    """The pool's documents, for training only. People's answers overwrite what the dictionary lent."""
    found = recurrences(pool)
    documents = []
    for item in pool:
        document, matches = item.document, found.get(item.document.id, {})
        for match in sorted(matches, key=lambda match: (match[0] - match[1], match)):
            if not any(overlap(match, stretch) for stretch in item.declined):  # such as held-out text
                document = _lend(document, match, matches[match])
        documents.append(document)
    return documents
