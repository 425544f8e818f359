"""CMeIE's JSON: a text and its `spo_list` of triples, by name and without offsets."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

from spanloop.corpus.document import Document, Relation, Schema, Span
from spanloop.corpus.errors import DocumentError
from spanloop.corpus.formats.files import InputFile, Record, json_line, take, take_id, take_label
from spanloop.corpus.formats.jsonl import take_score, take_source
from spanloop.corpus.formats.labels import known_text, marks, unlinked_spans
from spanloop.corpus.formats.notes import Notes

Name = tuple[str, str]  # an entity's text and type
NamedTriple = tuple[Name, str, Name]

# Mention pairs grow with the square of a text's length.
MAX_PAIRS = 200_000


def place_triples(id: str, text: str, triples: list[NamedTriple], notes: Notes) -> Document:
    """A fully reviewed document in which every occurrence of a name is a span."""
    mentions = {
        (name, label): [Span(*found.span(), label) for found in re.finditer(re.escape(name), text)]
        for name, label in {end for head, _, tail in triples for end in (head, tail)}
    }
    spans = sorted((span for found in mentions.values() for span in found), key=lambda span: span.key)
    index = {span: position for position, span in enumerate(spans)}
    relations: list[Relation] = []
    unplaced = set()
    for head, label, tail in dict.fromkeys(triples):
        if len(relations) + len(mentions[head]) * len(mentions[tail]) > MAX_PAIRS:
            raise DocumentError(f"the triples have over {MAX_PAIRS:,} pairs of mentions; split the text")
        pairs = [(index[first], index[second]) for first, second in product(mentions[head], mentions[tail])]
        # A name that is linked to itself and occurs once has only the pair of that mention with itself.
        relations += [Relation(*pair, label) for pair in pairs if pair[0] != pair[1] or len(pairs) == 1]
        if not pairs:
            unplaced.add((head[0], label, tail[0]))
    notes.add("triples left out because a name is not in the text", f"document {id}", len(unplaced))
    notes.unplaced.update(label for _, label, _ in unplaced)
    return Document(id, text, tuple(spans), tuple(relations), ((0, len(text)),), by_name=True)


def _value(record: Record, key: str) -> str:
    """Objects and their types come as {"@value": ...}, or in older files as plain strings."""
    if isinstance(record.get(key), dict):
        return take_label(record[key], "@value")
    return take_label(record, key)


def _triple(record: Record) -> NamedTriple:
    label = take_label(record, "predicate")
    head, tail = ((_value(record, end), _value(record, f"{end}_type")) for end in ("subject", "object"))
    return head, label, tail


def _document(record: Record, default_id: str, notes: Notes) -> Document:
    id, text = take_id(record, default_id), take(record, "text", str)
    if record.get("spo_list") is None:
        return Document(id, text)
    listed = [(_triple(spo), spo) for spo in take(record, "spo_list", list)]
    document = place_triples(id, text, [triple for triple, _ in listed], notes)
    scores = {triple: take_score(spo) for triple, spo in listed if take_source(spo)}
    if not scores:
        return document
    # Some triples are a model's, and so are the names that no person's triple has.
    vetted = {end for triple, _ in listed if triple not in scores for end in (triple[0], triple[2])}
    names = [(document.name(span), span.label) for span in document.spans]
    spans = (
        span if name in vetted else replace(span, source="model")
        for span, name in zip(document.spans, names, strict=True)
    )
    relations = (
        replace(one, score=scores.get((names[one.head], one.label, names[one.tail])))
        for one in document.relations
    )
    return replace(document, spans=tuple(spans), relations=tuple(relations), reviewed=())


def read(file: InputFile) -> Iterator[Document]:
    return file.documents(partial(_document, notes=file.notes))


def named_triples(document: Document) -> dict[NamedTriple, Relation]:
    """Each different triple of names, with the first relation that says it."""
    triples: dict[NamedTriple, Relation] = {}
    for link in document.relations:
        head, tail = document.spans[link.head], document.spans[link.tail]
        triple = (document.name(head), head.label), link.label, (document.name(tail), tail.label)
        triples.setdefault(triple, link)
    return triples


def write(documents: Iterable[Document], notes: Notes) -> Iterator[str]:
    for document in known_text(documents, notes, unlabelled=True):
        notes.add("spans in no relation, left out", f"document {document.id}", unlinked_spans(document))
        record: Record = {"id": document.id, "text": document.text}
        if document.reviewed or document.relations:
            record["spo_list"] = [
                {"predicate": label, "subject": head, "subject_type": head_type}
                | {"object": {"@value": tail}, "object_type": {"@value": tail_type}}
                | marks(link)
                for ((head, head_type), label, (tail, tail_type)), link in named_triples(document).items()
            ]
        yield json_line(record)


def read_schema(file: InputFile) -> Schema:
    """A CMeIE schema file: one subject type, predicate and object type a line."""
    signatures: dict[tuple[str, ...], None] = {}
    for line, record in file.records():
        with file.at(line):
            signatures[tuple(_value(record, key) for key in ("subject_type", "predicate", "object_type"))] = (
                None
            )
    return Schema(
        tuple(dict.fromkeys(end for head, _, tail in signatures for end in (head, tail))),
        tuple(dict.fromkeys(label for _, label, _ in signatures)),
        tuple((head, label, tail) for head, label, tail in signatures),
    )
