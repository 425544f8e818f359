"""From documents to examples: what the network sees of a chunk, and what it should answer."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from spanloop.corpus import Document, Stretch
from spanloop.corpus.formats.role_tags import TAIL, role_spans
from spanloop.model.crf import write_tags
from spanloop.model.labels import Labels
from spanloop.model.memory import Hints
from spanloop.model.units import Booleans, Chunk, Integers, covering, form_of

FORMS = 8192
SHAPES = 64


@dataclass(frozen=True)
class Targets:
    tagged: Booleans  # [units]: checked for entities
    reviewed: Booleans  # [units]: checked for relations too
    tags: Integers  # [units]
    role_tags: Integers  # [units]; label 2r is the head of relation r, and 2r+1 its tail
    spans: Integers  # [spans, 2], first and last unit
    types: Booleans  # [spans, entity labels]; none for a stretch that is only an end of a checked pair
    settled: Booleans  # [spans]: all of the span's relations are known
    links: Integers  # [links, 4]: head span, tail span, relation, bag. One link of each bag holds, at least.
    checked: Integers  # [pairs, 2] spans that have no relation but the links


@dataclass(frozen=True)
class Example:
    chunk: Chunk
    surface: Integers  # [units, 2], form and shape
    hints: Hints
    targets: Targets | None = None


@lru_cache(maxsize=1 << 16)
def _describe(unit: str) -> tuple[int, int]:
    kinds = (unit.isdigit(), unit.islower(), unit.istitle(), unit.isupper(), unit.isalpha(), True)
    return zlib.crc32(form_of(unit).encode()) % FORMS, kinds.index(True)


def surface_of(chunk: Chunk) -> Integers:
    """What an encoder may hide: the exact spelling, case, spacing, and whether the words recur."""
    surface = np.array([_describe(unit) for unit in chunk.units()], dtype=np.int64)
    _, bigrams, counts = np.unique(
        surface[:-1, 0] * FORMS + surface[1:, 0], return_inverse=True, return_counts=True
    )
    recurs = counts[bigrams] > 1
    surface[1:, 1] += 8 * (chunk.offsets[1:, 0] > chunk.offsets[:-1, 1]) + 16 * recurs
    surface[:-1, 1] += 32 * recurs
    return surface


def _within(offsets: Integers, stretches: Sequence[Stretch]) -> Booleans:
    units = np.zeros(len(offsets), dtype=bool)
    for start, end in stretches:
        units[np.searchsorted(offsets[:, 0], start) : np.searchsorted(offsets[:, 1], end, "right")] = True
    return units


def make_targets(
    document: Document, chunks: Sequence[Chunk], labels: Labels, faults: Counter[str]
) -> Iterator[Targets | None]:
    """The targets of each chunk, or None where nothing is known. Counts in `faults` what does not fit."""
    if not chunks:
        return
    offsets = np.empty((chunks[-1].first_unit + len(chunks[-1]), 2), dtype=np.int64)
    for chunk in chunks:
        offsets[chunk.first_unit : chunk.first_unit + len(chunk)] = chunk.offsets
    reviewed = _within(offsets, document.reviewed)
    tagged = _within(offsets, document.entities_only().reviewed)
    checked = np.array(
        [[covering(offsets, *end) for end in pair] for pair in document.checked_pairs], dtype=np.int64
    ).reshape(-1, 2, 2)
    places = np.array([covering(offsets, *span.stretch) for span in document.spans], dtype=np.int64).reshape(
        -1, 2
    )
    usable = places[:, 0] <= places[:, 1]
    for index, span in enumerate(document.spans):
        if usable[index] and (
            offsets[places[index, 0], 0] < span.start or span.end < offsets[places[index, 1], 1]
        ):
            # A name found inside a longer word, like "AS" in "ASD", is no mention of it.
            usable[index] = not document.by_name
            faults[f"spans end inside a word and were {'left out' if document.by_name else 'widened'}"] += 1
    ends = np.array([(link.head, link.tail) for link in document.relations], dtype=np.int64).reshape(-1, 2)
    roles = _roles(document, labels)
    learned = ~usable[ends].all(1) | document.by_name
    for chunk in chunks:
        local = places - chunk.first_unit
        inside = usable & (local[:, 0] >= 0) & (local[:, 1] < len(chunk))
        own = slice(chunk.first_unit, chunk.first_unit + len(chunk))
        known = tagged[own].copy()
        pairs = checked - chunk.first_unit  # [pairs, 2 ends, first and last]
        pairs = pairs[
            ((pairs[..., 0] >= 0) & (pairs[..., 0] <= pairs[..., 1]) & (pairs[..., 1] < len(chunk))).all(1)
        ]
        for first, last in local[usable & ~inside & (local[:, 1] >= 0) & (local[:, 0] < len(chunk))]:
            known[max(first, 0) : last + 1] = False  # the chunk's edge cuts this span
        linked = inside[ends].all(1)
        learned |= linked
        if known.any() or inside.any() or len(pairs):
            placed = {index: tuple(local[index].tolist()) for index in np.flatnonzero(inside).tolist()}
            links = np.flatnonzero(linked).tolist()
            yield _chunk_targets(document, labels, known, known & reviewed[own], placed, links, pairs, roles)
        else:
            yield None
    faults["relations join spans that are too far apart and were left out"] += int((~learned).sum())


def _roles(document: Document, labels: Labels) -> list[list[int]]:
    """For each span, the one role that the tagging scheme gives it, or none."""
    role_at = {}
    for span in role_spans(document)[0] if labels.decoder == "roles" else ():
        relation, _, number = span.label.rpartition("-")
        role_at[span.stretch] = [2 * labels.relation_ids[relation] + (number == TAIL)]
    return [role_at.get(span.stretch, []) for span in document.spans]


def _chunk_targets(
    document: Document,
    labels: Labels,
    tagged: Booleans,
    reviewed: Booleans,
    placed: dict[int, tuple[int, int]],
    relations: list[int],
    checked: Integers,
    roles: list[list[int]],
) -> Targets:
    ends = list(map(tuple, checked.reshape(-1, 2).tolist()))
    slots = {place: slot for slot, place in enumerate(sorted({*placed.values(), *ends}))}
    types = np.zeros((len(slots), len(labels.schema.entities)), dtype=bool)
    typed = []
    for index, place in placed.items():
        label = labels.entity_ids[document.spans[index].label]
        types[slots[place], label] = True
        typed.append((*place, label))
    bags: dict[object, int] = {}
    links = {}
    for link in (document.relations[index] for index in relations):
        head, tail, relation = placed[link.head], placed[link.tail], labels.relation_ids[link.label]
        key = slots[head], slots[tail], relation
        names = document.name(document.spans[link.head]), document.name(document.spans[link.tail]), relation
        links[key] = bags.setdefault(names if document.by_name else key, len(bags))

    return Targets(
        tagged,
        reviewed,
        write_tags(typed, tagged),
        write_tags([(*place, role) for index, place in placed.items() for role in roles[index]], reviewed),
        np.array(list(slots), dtype=np.int64).reshape(-1, 2),
        types,
        np.array([reviewed[first : last + 1].any() for first, last in slots], dtype=bool),
        np.array([(*key, bag) for key, bag in links.items()], dtype=np.int64).reshape(-1, 4),
        np.array([slots[end] for end in ends], dtype=np.int64).reshape(-1, 2),
    )
