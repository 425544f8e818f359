"""Label Studio's regions and relations, to and from documents."""

import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from operator import eq
from typing import Any

from spanloop.backend.labeling import CONTEXT_LABEL, LabelingConfig, TextField
from spanloop.corpus import Document, Relation, Span, Stretch
from spanloop.corpus.document import Pair, overlap, pair_of
from spanloop.corpus.formats.labels import is_suggested
from spanloop.loop.asks import Ask, shown, taught
from spanloop.loop.cost import NEAR

Result = list[dict[str, Any]]
# Where there are suggestions, each region's id ends in a fingerprint of all that was shown.
_STAMPED = re.compile(r"([sp][0-9]+-[0-9]+-[0-9a-f]+|context-(?:before|after))_([0-9a-f]{8})")


@dataclass(frozen=True)
class Answer:
    """What one annotation says."""

    document: Document
    regions: Mapping[str, Sequence[Span]]  # by id, the untouched pre-annotations in the grey included
    # Untouched pre-annotations, given or in the grey, that count only because a link ends on them.
    borrowed: frozenset[Span]
    given: frozenset[Span]  # the entities that the question was about
    unlabelled: frozenset[Pair]  # linked, but nobody said by which relation

    def shown_as(self, span: Span) -> Span | None:
        """What became of a person's earlier label, if it was on screen and was not deleted."""
        return next(iter(self.regions.get(region_id(span, suggested=False), ())), None)


def region_id(span: Span, *, suggested: bool) -> str:
    """Ids survive a submit, so they record what was shown, and whether a person had labelled it."""
    label = zlib.crc32(span.label.encode(errors="replace"))
    return f"{'s' if suggested else 'p'}{span.start}-{span.end}-{label:x}"


def _unstamped(name: object) -> str:
    return stamped[1] if (stamped := _STAMPED.fullmatch(str(name))) else str(name)


def _fingerprint(result: Result) -> str:
    """Of the spans and links alone, whatever their ids and order."""
    values = {
        str(item.get("id")): ascii([value.get(key) for key in ("start", "end", "labels")])
        for item in result
        if item.get("type") == "labels" and isinstance(value := item.get("value"), dict)
    }
    links = (
        ascii([values.get(str(item.get(end))) for end in ("from_id", "to_id")])
        + ascii([item.get("direction"), sorted(_strings(item.get("labels")))])
        for item in result
        if item.get("type") == "relation"
    )
    return f"{zlib.crc32(''.join(sorted([*values.values(), *links])).encode()):08x}"


def _stamped(result: Result) -> Result:
    stamp = _fingerprint(result)
    keys = "id", "from_id", "to_id"
    return [item | {key: f"{item[key]}_{stamp}" for key in keys if key in item} for item in result]


def was_accepted(result: Result) -> bool | None:
    """Whether suggestions came back as shown. Origins cannot say: they miss deletions and changed links."""
    stamps = {stamped[2] for item in result if (stamped := _STAMPED.fullmatch(str(item.get("id"))))}
    return stamps == {_fingerprint(result)} if stamps else None


def _region(text: str, stretch: Stretch, label: str, control: str, field: TextField) -> dict[str, Any]:
    start, end = stretch
    value = {"start": start, "end": end, "text": text[start:end], "labels": [label]}
    return {"from_name": control, "to_name": field.name, "type": "labels", "value": value}


def _around(document: Document, window: Stretch) -> Document:
    touching = {index for index, span in enumerate(document.spans) if overlap(span.stretch, window)}
    relations = tuple(one for one in document.relations if one.head in touching or one.tail in touching)
    linked = {end for one in relations for end in (one.head, one.tail)}
    # Entities nearby are shown to link to. All of a long text's would clog the editor.
    near = window[0] - NEAR, window[1] + NEAR
    spans = (
        span for index, span in enumerate(document.spans) if index in linked or overlap(span.stretch, near)
    )
    return replace(document, relations=relations).with_spans(spans)


def to_result(document: Document, field: TextField, window: Stretch | None = None) -> Result:
    """Show a document. With a window, grey the rest and leave out what is not near it or linked to it."""
    if window:
        document = _around(document, window)
    ids = [region_id(span, suggested=span.source is not None) for span in document.spans]
    result: Result = []
    for name, span in dict(zip(ids, document.spans, strict=True)).items():
        region = _region(document.text, span.stretch, span.label, field.control_of[span.label], field)
        region["id"] = name
        if span.score is not None:
            region["score"] = round(span.score, 4)
        if span.source == "dictionary":
            region["meta"] = {"text": ["dictionary"]}
        result.append(region)

    if window and field.context_control:
        # After the entities, so that the grey lies beneath them.
        for side, (start, end) in (("before", (0, window[0])), ("after", (window[1], len(document.text)))):
            if start < end <= len(document.text):
                region = _region(document.text, (start, end), CONTEXT_LABEL, field.context_control, field)
                result.append(region | {"id": f"context-{side}", "readonly": True})

    # The editor drops a second relation on a pair, so one relation carries all of the pair's labels.
    labels_of: dict[tuple[str, str], list[str]] = {}
    for relation in document.relations:
        labels_of.setdefault((ids[relation.head], ids[relation.tail]), []).append(relation.label)
    for (head, tail), labels in labels_of.items():
        two_way = head != tail and set(labels) == set(labels_of.get((tail, head), ()))
        if not two_way or head < tail:
            direction = "bi" if two_way else "right"
            result.append(
                {"type": "relation", "from_id": head, "to_id": tail, "direction": direction, "labels": labels}
            )
    return _stamped(result) if is_suggested(document) else result


def question_result(ask: Ask, suggestion: Document, config: LabelingConfig) -> Result:
    """What a question pre-fills. It may be older than the labeling config."""
    return to_result(config.schema.restrict(shown(ask, suggestion)), config.field, ask.window)


def _strings(values: object) -> list[str]:
    return [value for value in values if isinstance(value, str) and value] if isinstance(values, list) else []


def _locate(text: str, start: int, end: int, quote: object, notes: Counter[str]) -> Stretch | None:
    """Where a region is now. Editing a task moves the text under its annotations' offsets."""
    found = text[start:end]
    # The editor writes a line break in the quote as a backslash and an n.
    if end <= len(text) and (not isinstance(quote, str) or quote in (found, found.replace("\n", "\\n"))):
        return start, end
    # Only a quote as long as its region is evidence against the offsets.
    if isinstance(quote, str) and len(quote := quote.replace("\\n", "\n")) == end - start:
        places = [place for place in (text.rfind(quote, 0, end), text.find(quote, start)) if place >= 0]
        if places:
            notes["spans whose text has moved (they moved with it)"] += 1
            nearest = min(places, key=lambda place: abs(place - start))
            return nearest, nearest + len(quote)
        if 2 * sum(map(eq, quote, found)) < len(quote):
            notes["spans whose text is no longer there, left out"] += 1
            return None
    if end > len(text):
        notes["regions outside their text, left out"] += 1
        return None
    notes["spans whose text disagrees with their offsets (the offsets were kept)"] += 1
    return start, end


def _read_spans(region: dict[str, Any], text: str, notes: Counter[str]) -> list[Span] | None:
    """None for a region that was drawn on some other text."""
    value = region.get("value")
    value = value if isinstance(value, dict) else {}
    start, end, labels = value.get("start"), value.get("end"), _strings(value.get("labels"))
    if not labels:
        notes["regions with no label, left out"] += 1
        return []
    if type(start) is not int or type(end) is not int or not 0 <= start < end:
        notes["regions outside their text, left out"] += 1
        return []
    stretch = _locate(text, start, end, value.get("text"), notes)
    return [Span(*stretch, label) for label in labels] if stretch else None


def _is_untouched(region: dict[str, Any], span: Span) -> bool:
    """Whether a region is a pre-annotation as shown. Results that skipped the editor have no origin."""
    if region.get("origin") is not None:
        return bool(region["origin"] == "prediction")
    return _unstamped(region.get("id")) in (region_id(span, suggested=True), region_id(span, suggested=False))


def _read_links(
    item: dict[str, Any], spans_of: dict[str, list[Span]], known_labels: Sequence[str], notes: Counter[str]
) -> list[tuple[Span, Span, str]]:
    heads, tails = spans_of.get(str(item.get("from_id"))), spans_of.get(str(item.get("to_id")))
    if heads is None or tails is None:
        notes["relations with a missing end, left out"] += 1
        return []
    # A newly drawn relation has no label until the annotator picks one.
    labels = _strings(item.get("labels")) or (known_labels if len(known_labels) == 1 else [])
    if heads and tails and not _strings(item.get("labels")):
        notes[f"relations with no label, {'given the only one known' if labels else 'left out'}"] += 1
    links: list[tuple[Span, Span, str]] = []
    if item.get("direction") != "left":
        links += product(heads, tails, labels)
    if item.get("direction") in ("left", "bi"):
        links += product(tails, heads, labels)
    return links


def read_answer(
    result: Result, ask: Ask, text: str, config: LabelingConfig, field: TextField, notes: Counter[str]
) -> Answer:
    """Read an annotation, as far as it answers the question.

    A pre-annotation wholly outside the window counts only if it was changed or linked.
    """
    spans_of: dict[str, list[Span]] = {}
    kept: set[Span] = set()
    untouched: set[Span] = set()
    is_current = True
    for region in result:
        if region.get("type") != "labels":
            continue
        if region.get("to_name") != field.name:
            spans_of.setdefault(str(region.get("id")), [])  # Another text's: not a missing end.
        elif field.context_control is None or region.get("from_name") != field.context_control:
            spans = _read_spans(region, text, notes)
            if spans is None:
                is_current = False  # Nobody has checked the text as it now stands.
            for span in spans or ():
                spans_of.setdefault(str(region.get("id")), []).append(span)
                if _is_untouched(region, span):
                    untouched.add(span)
                if overlap(span.stretch, ask.window) or not _is_untouched(region, span):
                    kept.add(span)

    drawn = [item for item in result if item.get("type") == "relation"]
    links = {link: None for item in drawn for link in _read_links(item, spans_of, config.relations, notes)}
    unlabelled = frozenset(
        pair_of(head.stretch, tail.stretch)
        for item in drawn
        if len(config.relations) > 1 and not _strings(item.get("labels"))
        for head, tail in product(*(spans_of.get(str(item.get(end)), ()) for end in ("from_id", "to_id")))
    )
    given = frozenset(Span(*key) for key in ask.spans)
    borrowed = frozenset(end for head, tail, _ in links for end in (head, tail)) - (
        kept - (given & untouched)
    )
    index_of = {span: index for index, span in enumerate(sorted(kept | borrowed, key=lambda span: span.key))}
    relations = tuple(Relation(index_of[head], index_of[tail], label) for head, tail, label in links)
    document = taught(ask, Document(ask.document_id, text, tuple(index_of), relations))
    if not is_current:
        document = replace(document, reviewed=(), tagged=(), checked_pairs=())
    regions = {_unstamped(name): spans for name, spans in spans_of.items()}
    return Answer(document, regions, borrowed, given, unlabelled)
