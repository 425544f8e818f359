"""Role tags: one BIO tag a token, naming a relation and the token's role in it, as in B-causes-1.

Role 1 is the head and 2 the tail. Every head of a relation is taken to be linked to each of its tails,
and a token has one role at most, so the scheme cannot say everything that a document can.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product

from spanloop.corpus.document import Document, Relation, Span, Stretch
from spanloop.corpus.formats.labels import UNTYPED

HEAD, TAIL = "1", "2"
ROLE = re.compile(rf"(.+)-([{HEAD}{TAIL}])")


def role_spans(document: Document) -> tuple[list[Span], int]:
    """Spans labelled like "causes-1" that do not overlap, and how many relations they express.

    Relations are taken longest ends first, and only while they imply no relation that the document lacks.
    """
    links = {
        (document.spans[link.head].stretch, document.spans[link.tail].stretch, link.label): None
        for link in document.relations
    }
    ends: dict[str, tuple[set[Stretch], set[Stretch]]] = {}
    taken = bytearray(len(document.text))
    for head, tail, label in sorted(
        links, key=lambda link: link[0][0] - link[0][1] + link[1][0] - link[1][1]
    ):
        heads, tails = ends.setdefault(label, (set(), set()))
        new_heads, new_tails = {head} - heads, {tail} - tails
        new = [*new_heads, *new_tails]
        if max(head[0], tail[0]) < min(head[1], tail[1]) or any(1 in taken[start:end] for start, end in new):
            continue
        implied = [*product(new_heads, tails), *product(heads, new_tails)]
        if all((*pair, label) in links for pair in implied):
            heads.add(head)
            tails.add(tail)
            for start, end in new:
                taken[start:end] = b"\1" * (end - start)
    spans = [
        Span(*stretch, f"{label}-{role}")
        for label, both in ends.items()
        for role, stretches in zip((HEAD, TAIL), both, strict=True)
        for stretch in stretches
    ]
    expressed = sum(len(heads) * len(tails) for heads, tails in ends.values())
    return sorted(spans, key=lambda span: span.key), expressed


def pair_roles(roles: Iterable[str]) -> list[Relation]:
    """Given each span's role, such as "causes-1", link every head to every tail of its relation."""
    ends: dict[str, tuple[list[int], list[int]]] = {}
    for index, role in enumerate(roles):
        label, _, number = role.rpartition("-")
        ends.setdefault(label, ([], []))[number == TAIL].append(index)
    return [
        Relation(*pair, label) for label, (heads, tails) in ends.items() for pair in product(heads, tails)
    ]


def from_role_spans(document: Document, spans: Sequence[Span], entity_label: str = UNTYPED) -> Document:
    """The document with the entities and relations that these role spans stand for."""
    entities = tuple(replace(span, label=entity_label) for span in spans)
    return replace(document, spans=entities, relations=tuple(pair_roles(span.label for span in spans)))
