"""SpERT's JSON: a list of sentences, each with tokens, entities by token index, and relations."""

from collections.abc import Iterable, Iterator

from spanloop.corpus.document import Document, Relation, Span
from spanloop.corpus.errors import DocumentError
from spanloop.corpus.formats.files import InputFile, Record, json_list, take, take_id, take_label
from spanloop.corpus.formats.jsonl import take_reviewed, take_score, take_source
from spanloop.corpus.formats.labels import known_text, marks, note_by_name, unreviewed_if_suggested
from spanloop.corpus.formats.notes import Notes
from spanloop.corpus.formats.tokens import join_tokens, split_tokens, token_range


def _document(record: Record, default_id: str) -> Document:
    tokens = take(record, "tokens", list)
    if not all(isinstance(token, str) for token in tokens):
        raise DocumentError('"tokens" must be a list of strings')
    text, places = join_tokens(tokens)
    spans = []
    for entity in take(record, "entities", list, []):
        first, end = take(entity, "start", int), take(entity, "end", int)
        if not 0 <= first < end <= len(tokens):
            raise DocumentError(
                f"entity {first}-{end} is empty or outside the {len(tokens)} tokens; the end is exclusive"
            )
        spans.append(
            Span(
                places[first][0],
                places[end - 1][1],
                take_label(entity, "type"),
                take_score(entity),
                take_source(entity),
            )
        )
    relations = tuple(
        Relation(take(link, "head", int), take(link, "tail", int), take_label(link, "type"), take_score(link))
        for link in take(record, "relations", list, [])
    )
    reviewed = take_reviewed({}, text, labelled="entities" in record)
    id = take_id(record, default_id, "orig_id")
    return unreviewed_if_suggested(Document(id, text, tuple(spans), relations, reviewed))


def read(file: InputFile) -> Iterator[Document]:
    return file.documents(_document)


def _record(document: Document, notes: Notes) -> Record:
    note_by_name(document, notes)
    tokens = split_tokens(document)
    kept = document.with_spans(span for span in document.spans if range(*token_range(tokens, span)))
    where = f"document {document.id}"
    notes.add("spans of white space alone, left out", where, len(document.spans) - len(kept.spans))
    notes.add("relations with a missing end, left out", where, len(document.relations) - len(kept.relations))
    entities = []
    for span in kept.spans:
        start, end = token_range(tokens, span)
        entities.append({"type": span.label, "start": start, "end": end} | marks(span))
    return {
        "tokens": [document.text[start:end] for start, end in tokens],
        "entities": entities,
        "relations": [
            {"type": link.label, "head": link.head, "tail": link.tail} | marks(link)
            for link in kept.relations
        ],
        "orig_id": document.id,
    }


def write(documents: Iterable[Document], notes: Notes) -> Iterator[str]:
    return json_list(_record(document, notes) for document in known_text(documents, notes, unlabelled=False))
