"""Spanloop's own format, which keeps everything: one JSON object a line."""

from collections.abc import Iterable, Iterator
from typing import Any

from spanloop.corpus.document import Document, Pair, Relation, Source, Span, Stretch
from spanloop.corpus.errors import DocumentError
from spanloop.corpus.formats.files import (
    InputFile,
    Record,
    json_line,
    take,
    take_id,
    take_label,
    whole_number,
)
from spanloop.corpus.formats.notes import Notes


def _given(**values: Any) -> Record:
    return {key: value for key, value in values.items() if value is not None}


def to_json(document: Document) -> Record:
    record: Record = {"id": document.id, "text": document.text}
    record["spans"] = [
        _given(start=span.start, end=span.end, label=span.label, score=span.score, source=span.source)
        for span in document.spans
    ]
    record["relations"] = [
        _given(head=relation.head, tail=relation.tail, label=relation.label, score=relation.score)
        for relation in document.relations
    ]
    record["reviewed"] = [list(stretch) for stretch in document.reviewed]
    if document.tagged:
        record["tagged"] = [list(stretch) for stretch in document.tagged]
    if document.checked_pairs:
        record["checked_pairs"] = [[list(first), list(second)] for first, second in document.checked_pairs]
    if document.held_out:
        record["held_out"] = [list(stretch) for stretch in document.held_out]
    if document.by_name:
        record["by_name"] = True
    return record


def take_score(record: Record) -> float | None:
    return None if record.get("score") is None else take(record, "score", float)


def take_source(record: Record) -> Source | None:
    source: Source | None = record.get("source")
    if source not in (None, "model", "dictionary"):
        raise DocumentError(f'"source" is "model" or "dictionary", not {source!r:.40}; a person has none')
    return source


def _span(record: Record) -> Span:
    start, end = take(record, "start", int), take(record, "end", int)
    return Span(start, end, take_label(record, "label"), take_score(record), take_source(record))


def _relation(record: Record) -> Relation:
    head, tail = take(record, "head", int), take(record, "tail", int)
    return Relation(head, tail, take_label(record, "label"), take_score(record))


def _stretch(value: Any, key: str) -> Stretch:
    if not isinstance(value, list | tuple) or [type(whole_number(end)) for end in value] != [int, int]:
        raise DocumentError(f'"{key}" lists [start, end] pairs, not {value!r:.40}')
    return whole_number(value[0]), whole_number(value[1])


def take_reviewed(record: Record, text: str, *, labelled: bool) -> tuple[Stretch, ...]:
    """A record's `reviewed` stretches. Without that key, all of a labelled text is reviewed."""
    whole = labelled and not (record.get("tagged") or record.get("checked_pairs"))
    stretches = take(record, "reviewed", list, [[0, len(text)]] if whole else [])
    return tuple(_stretch(stretch, "reviewed") for stretch in stretches)


def take_tagged(record: Record) -> tuple[Stretch, ...]:
    return tuple(_stretch(stretch, "tagged") for stretch in take(record, "tagged", list, []))


def take_checked_pairs(record: Record) -> tuple[Pair, ...]:
    pairs = take(record, "checked_pairs", list, [])
    for pair in pairs:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise DocumentError(
                f'"checked_pairs" lists two [start, end] stretches at a time, not {pair!r:.40}'
            )
    return tuple(
        (_stretch(first, "checked_pairs"), _stretch(second, "checked_pairs")) for first, second in pairs
    )


def from_json(record: Record, default_id: str = "") -> Document:
    text = take(record, "text", str)
    return Document(
        take_id(record, default_id),
        text,
        tuple(_span(span) for span in take(record, "spans", list, [])),
        tuple(_relation(relation) for relation in take(record, "relations", list, [])),
        take_reviewed(record, text, labelled=record.get("spans") is not None),
        take(record, "by_name", bool, False),
        take_tagged(record),
        take_checked_pairs(record),
        tuple(_stretch(stretch, "held_out") for stretch in take(record, "held_out", list, [])),
    )


def read(file: InputFile) -> Iterator[Document]:
    return file.documents(from_json)


def write(documents: Iterable[Document], notes: Notes | None = None) -> Iterator[str]:
    return (json_line(to_json(document)) for document in documents)
