"""doccano's JSON Lines, from relation projects (`entities`) and sequence-labelling ones (`label`)."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from spanloop.corpus.document import Document, Span
from spanloop.corpus.errors import DocumentError
from spanloop.corpus.formats.files import InputFile, Record, json_line, take, take_id, take_label
from spanloop.corpus.formats.jsonl import take_reviewed, take_score, take_source
from spanloop.corpus.formats.labels import Link, assemble, known_text, marks
from spanloop.corpus.formats.notes import Notes

SPAN_KEYS = ("entities", "label", "labels")


def _as_object(entity: Any) -> Any:
    if isinstance(entity, list) and len(entity) == 3:
        return dict(zip(("start_offset", "end_offset", "label"), entity, strict=True))
    return entity


def _document(record: Record, default_id: str, notes: Notes) -> Document:
    id, text = take_id(record, default_id), take(record, "text", str)
    key = next((key for key in SPAN_KEYS if record.get(key) is not None), None)
    spans: dict[Hashable, Span] = {}
    for position, entity in enumerate(map(_as_object, take(record, key, list) if key else [])):
        start, end = take(entity, "start_offset", int), take(entity, "end_offset", int)
        name = take_id(entity, f"at {position}")
        if name in spans:
            raise DocumentError(f"two entities have the id {name}; give each its own")
        spans[name] = Span(start, end, take_label(entity, "label"), take_score(entity), take_source(entity))
    links: list[Link] = []
    for link in take(record, "relations", list, []):
        label = take_label(link, "type")
        links.append((take_id(link, "", "from_id"), take_id(link, "", "to_id"), label, take_score(link)))
    base = Document(id, text, reviewed=take_reviewed(record, text, labelled=key is not None))
    base = replace(base, by_name=take(record, "by_name", bool, False))
    return assemble(base, spans, links, notes, f"document {id}")


def read(file: InputFile) -> Iterator[Document]:
    return file.documents(partial(_document, notes=file.notes))


def write(documents: Iterable[Document], notes: Notes) -> Iterator[str]:
    for document in known_text(documents, notes, unlabelled=True):
        record: Record = {"id": document.id, "text": document.text}
        if document.is_labelled:
            record["entities"] = [
                {"id": id, "label": span.label, "start_offset": span.start, "end_offset": span.end}
                | marks(span)
                for id, span in enumerate(document.spans)
            ]
            record["relations"] = [
                {"id": id, "from_id": link.head, "to_id": link.tail, "type": link.label} | marks(link)
                for id, link in enumerate(document.relations)
            ]
        # Keys of spanloop's own, which doccano takes as a document's metadata.
        if document.is_labelled and not document.is_fully_reviewed:
            record["reviewed"] = document.reviewed
        if document.by_name:
            record["by_name"] = True
        yield json_line(record)
