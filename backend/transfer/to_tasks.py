"""A document as Label Studio's tasks, and a labeling config for its labels."""

import re
import zlib
from collections.abc import Hashable
from typing import Any
from xml.sax.saxutils import quoteattr

from spanloop.backend.labeling import LabelingConfigError, TextField
from spanloop.backend.results import Result, to_result
from spanloop.corpus import Document, Schema, Span, Stretch
from spanloop.corpus.formats import Notes
from spanloop.corpus.formats.labels import Link, assemble, overlapping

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
    data = {key: document.text}
    if document.id != str(position):
        data[ID_KEY] = document.id
    if document.by_name:
        data[BY_NAME_KEY] = fingerprint(document)
    return data


def windows(document: Document) -> dict[Stretch, Document]:
    """The windows that carry a partly reviewed document's labels, since a whole task would claim too much.

    Each has the spans and links that touch it. The first also has those that touch no window.
    """
    if document.is_fully_reviewed or not document.is_labelled:
        return {}
    # A window past the end of the text asks about nothing, and still holds the spans.
    stretches = document.reviewed or ((len(document.text), len(document.text) + 1),)
    touched = [overlapping(stretches, span) for span in document.spans]
    spans: list[dict[Hashable, Span]] = [{} for _ in stretches]
    links: list[list[Link]] = [[] for _ in stretches]
    for index, span in enumerate(document.spans):
        for window in touched[index] or [0]:
            spans[window][index] = span
    for link in document.relations:
        for window in {*touched[link.head], *touched[link.tail]} or [0]:
            spans[window] |= {end: document.spans[end] for end in (link.head, link.tail)}
            links[window].append((link.head, link.tail, link.label, None))
    base = Document(document.id, document.text)
    return {
        stretch: assemble(base, spans[window], links[window], Notes(), "")
        for window, stretch in enumerate(stretches)
    }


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
