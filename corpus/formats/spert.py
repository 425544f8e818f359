"""SpERT's JSON: a list of sentences, each with tokens, entities by token index, and relations."""

from collections.abc import Iterator

from spanloop.corpus.document import Document, Relation, Span
from spanloop.corpus.errors import DocumentError
from spanloop.corpus.formats.files import InputFile, Record, take, take_id, take_label
from spanloop.corpus.formats.jsonl import take_reviewed
from spanloop.corpus.formats.tokens import join_tokens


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
        spans.append(Span(places[first][0], places[end - 1][1], take_label(entity, "type")))
    relations = tuple(
        Relation(take(relation, "head", int), take(relation, "tail", int), take_label(relation, "type"))
        for relation in take(record, "relations", list, [])
    )
    reviewed = take_reviewed({}, text, labelled="entities" in record)
    return Document(take_id(record, default_id, "orig_id"), text, tuple(spans), relations, reviewed)


def read(file: InputFile) -> Iterator[Document]:
    return file.documents(_document)
