"""A document as Label Studio's tasks, and a labeling config for its labels."""

import re
import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import combinations_with_replacement
from typing import Any
from xml.sax.saxutils import quoteattr

from spanloop.backend.labeling import LabelingConfigError, TextField
from spanloop.backend.results import Result, to_result
from spanloop.backend.tasks import HELD_OUT_KEY
from spanloop.corpus import Document, Relation, Schema, Span, Stretch
from spanloop.corpus.document import Pair, pair_of
from spanloop.corpus.formats import Notes
from spanloop.corpus.formats.labels import Link, assemble, overlapping
from spanloop.loop.asks import Ask, Kind

ID_KEY = "document_id"
# Holds the fingerprint of labels that came by name, so that the mark lapses once someone edits them.
BY_NAME_KEY = "by_name"


def label_set(document: Document) -> frozenset[object]:
    """A document's labels, whatever their order."""
    keys = [span.key for span in document.spans]
    return frozenset(
        [*keys, *((keys[link.head], keys[link.tail], link.label) for link in document.relations)]
    )


def fingerprint(document: Document) -> str:
    return f"{zlib.crc32(''.join(sorted(map(ascii, label_set(document)))).encode()):08x}"


def task_data(document: Document, key: str, position: int) -> dict[str, Any]:
    """An id that only counts the documents of a file is not worth keeping: the task's own takes its place."""
    data: dict[str, Any] = {key: document.text}
    if document.id != str(position):
        data[ID_KEY] = document.id
    if document.by_name:
        data[BY_NAME_KEY] = fingerprint(document)
    if document.held_out:
        data[HELD_OUT_KEY] = [list(stretch) for stretch in document.held_out]
    return data


def _cliques(pairs: Sequence[Pair]) -> Iterator[list[Stretch]]:
    """Groups of stretches that are all paired with each other, until every pair is in one."""
    partners: dict[Stretch, set[Stretch]] = {}
    for first, second in pairs:
        partners.setdefault(first, set()).add(second)
        partners.setdefault(second, set()).add(first)
    covered: set[Pair] = set()
    for first, second in pairs:
        if (first, second) not in covered:
            clique = {first, second}
            for other in sorted(partners[first] & partners[second]):
                if clique <= partners[other]:
                    clique.add(other)
            covered.update(pair_of(one, other) for one in clique for other in clique if one != other)
            yield sorted(clique)


class _Answers:
    """The questions whose answers add up to a document, and which of its labels each holds."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.held: dict[Ask, tuple[dict[Hashable, Span], list[Link]]] = {}
        self.loose_spans, self.loose_links = set(range(len(document.spans))), set(document.relations)

    def add(self, ask: Ask, spans: Iterable[int] = (), links: Iterable[Relation] = ()) -> None:
        own_spans, own_links = self.held.setdefault(ask, ({}, []))
        links = list(links)
        for index in (*spans, *(end for link in links for end in (link.head, link.tail))):
            own_spans[index] = self.document.spans[index]
            self.loose_spans.discard(index)
        own_links += ((link.head, link.tail, link.label, None) for link in links)
        self.loose_links.difference_update(links)

    def add_stretches(self, stretches: Sequence[Stretch], kind: Kind) -> None:
        asks = [Ask(self.document.id, stretch, kind) for stretch in stretches]
        touched = [overlapping(stretches, span) for span in self.document.spans]
        for ask in asks:
            self.add(ask)
        for index, places in enumerate(touched):
            for place in places:
                self.add(asks[place], [index])
        for link in self.document.relations if kind == "window" else ():
            for place in {*touched[link.head], *touched[link.tail]}:
                self.add(asks[place], links=[link])

    def add_checked_pairs(self) -> None:
        spans, checked = self.document.spans, set(self.document.checked_pairs)
        label_at = {span.stretch: span.label for span in spans}
        links_of: dict[Pair, list[Relation]] = {}
        for link in self.document.relations:
            links_of.setdefault(pair_of(spans[link.head].stretch, spans[link.tail].stretch), []).append(link)
        for clique in _cliques([pair for pair in sorted(checked) if all(start < end for start, end in pair)]):
            # An end that is not known to be an entity has no label.
            given = tuple((*stretch, label_at.get(stretch, "")) for stretch in clique)
            ask = Ask(self.document.id, (clique[0][0], max(end for _, end in clique)), "relations", given)
            pairs = (pair for pair in combinations_with_replacement(clique, 2) if pair in checked)
            self.add(ask, links=(link for pair in pairs for link in links_of.get(pair, ())))


def answered_questions(document: Document) -> dict[Ask, Document]:
    """The questions that carry a partly known document's labels, since a whole task would claim too much."""
    if document.is_fully_reviewed or not document.is_labelled:
        return {}
    answers = _Answers(document)
    answers.add_stretches(document.reviewed, "window")
    answers.add_stretches(document.tagged, "entities")
    answers.add_checked_pairs()
    if answers.loose_spans or answers.loose_links:
        # A window past the end of the text asks about nothing, and still holds labels.
        window = document.reviewed[0] if document.reviewed else (len(document.text), len(document.text) + 1)
        links = [link for link in document.relations if link in answers.loose_links]
        answers.add(Ask(document.id, window), sorted(answers.loose_spans), links)
    base = Document(document.id, document.text)
    return {ask: assemble(base, spans, links, Notes(), "") for ask, (spans, links) in answers.held.items()}


def annotation_result(document: Document, field: TextField) -> Result:
    """Regions are marked as drawn by a person, so that they count outside a window too."""
    result = to_result(document, field)
    return [item | {"origin": "manual"} if item["type"] == "labels" else item for item in result]


def plain_field(labels: tuple[str, ...]) -> TextField:
    """The Text tag of `config_xml`."""
    return TextField("text", "$text", dict.fromkeys(labels, "label"))


def config_xml(schema: Schema) -> str:
    for label in (*schema.entities, *schema.relations):
        if re.search(r"\$[\w\[\].{}]", label, re.ASCII):
            raise LabelingConfigError(
                f"Label Studio would read the label {label!r} as task data. Remove its $."
            )
    lines = ["<View>"]
    if schema.relations:
        relations = (f"    <Relation value={quoteattr(label)}/>" for label in schema.relations)
        lines += ["  <Relations>", *relations, "  </Relations>"]
    labels = (f"    <Label value={quoteattr(label)}/>" for label in schema.entities)
    lines += ['  <Labels name="label" toName="text">', *labels, "  </Labels>"]
    return "\n".join([*lines, '  <Text name="text" value="$text" showLabels="true"/>', "</View>\n"])
