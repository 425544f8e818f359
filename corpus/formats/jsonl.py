"""Spanloop's own format, which keeps everything: one JSON object a line."""

from collections.abc import Iterable, Iterator
from typing import Any

from spanloop.corpus.document import Document, Relation, Source, Span, Stretch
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


def take_reviewed(record: Record, text: str, *, labelled: bool) -> tuple[Stretch, ...]:
    """A record's `reviewed` stretches. Without that key, all of a labelled text is reviewed."""
    stretches = take(record, "reviewed", list, [[0, len(text)]] if labelled else [])
    for stretch in stretches:
        if not isinstance(stretch, list | tuple) or [type(whole_number(end)) for end in stretch] != [
            int,
            int,
        ]:
            raise DocumentError(f'"reviewed" lists [start, end] pairs, not {stretch!r:.40}')
    return tuple((whole_number(start), whole_number(end)) for start, end in stretches)


def from_json(record: Record, default_id: str = "") -> Document:
    text = take(record, "text", str)
    return Document(
        take_id(record, default_id),
        text,
        tuple(_span(span) for span in take(record, "spans", list, [])),
        tuple(_relation(relation) for relation in take(record, "relations", list, [])),
        take_reviewed(record, text, labelled=record.get("spans") is not None),
        take(record, "by_name", bool, False),
    )


def read(file: InputFile) -> Iterator[Document]:
    return file.documents(from_json)


def write(documents: Iterable[Document], notes: Notes | None = None) -> Iterator[str]:
    return (json_line(to_json(document)) for document in documents)
