"""Building documents from formats that give their spans ids, and cutting them down for poorer formats."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from spanloop.corpus.document import Document, Relation, Span, Stretch, join_stretches, pair_of
from spanloop.corpus.formats.files import Record
from spanloop.corpus.formats.notes import Notes

# The type of an entity in a format that gives it none.
UNTYPED = "entity"
DISAGREEING = "spans whose text disagrees with their offsets (the offsets were kept)"

Link = tuple[Hashable, Hashable, str, float | None]  # head id, tail id, label, score


def assemble(
    base: Document, spans: Mapping[Hashable, Span], links: Iterable[Link], notes: Notes, where: str
) -> Document:
    """`base` with these spans and the links between them, each only once."""
    index_of = {span: index for index, span in enumerate(dict.fromkeys(spans.values()))}
    notes.add("repeated spans, kept once", where, len(spans) - len(index_of))
    relations: dict[Relation, None] = {}
    for head, tail, label, score in links:
        if head not in spans or tail not in spans:
            notes.add("relations with a missing end, left out", where)
        else:
            relations[Relation(index_of[spans[head]], index_of[spans[tail]], label, score)] = None
    return replace(base, spans=tuple(index_of), relations=tuple(relations))


def align(
    texts: Sequence[str], quotes: Sequence[tuple[Sequence[Stretch], str]], notes: Notes, where: str
) -> str:
    """The form of a text that was labelled, judged by each span's stretches and quoted text.

    Saving a file on another system changes its line endings or byte-order mark, and with them every offset.
    """

    def misses(candidate: str) -> int:
        return sum(
            "".join(candidate[start:end] for start, end in stretches).translate(blanks)
            != quote.translate(blanks)
            for stretches, quote in quotes
        )

    blanks = dict.fromkeys(map(ord, " \t\r\n\v\f\x1c\x1d\x1e\x85\xa0\u2028\u2029\u3000"))
    text = min(texts, key=misses)
    if not misses(text):
        return text
    unix = text.replace("\r\n", "\n").replace("\r", "\n")
    endings = [text, unix, unix.replace("\n", "\r\n")]
    text = min([*endings, *("\ufeff" + candidate for candidate in endings)], key=misses)
    notes.add(DISAGREEING, where, misses(text))
    return text


def whole(id: str, text: str) -> Document:
    """A fully reviewed document, as yet without labels."""
    return Document(id, text, reviewed=((0, len(text)),))


def is_suggested(document: Document) -> bool:
    return any(span.source for span in document.spans) or any(
        relation.score is not None for relation in document.relations
    )


def unreviewed_if_suggested(document: Document) -> Document:
    """For formats that can mark a suggestion, but cannot say which text a person reviewed."""
    return replace(document, reviewed=()) if is_suggested(document) else document


def marks(label: Span | Relation) -> Record:
    """The keys that tell a suggestion from a person's label."""
    source = label.source if isinstance(label, Span) else None if label.score is None else "model"
    return {key: value for key, value in (("source", source), ("score", label.score)) if value is not None}


def overlapping(stretches: Sequence[Stretch], span: Span) -> range:
    """The indices of those of the sorted, separate stretches that overlap a span."""
    first = bisect_right(stretches, span.start, key=lambda stretch: stretch[1])
    return range(first, bisect_left(stretches, (span.end,)))


def cut(document: Document, stretches: Sequence[Stretch]) -> list[Document]:
    """A fully reviewed document for each stretch, with the labels that lie wholly within it."""
    spans: list[dict[Hashable, Span]] = [{} for _ in stretches]
    links: list[list[Link]] = [[] for _ in stretches]
    piece_of: dict[int, int] = {}
    for index, span in enumerate(document.spans):
        for piece in overlapping(stretches, span):
            start, end = stretches[piece]
            if start <= span.start and span.end <= end:
                piece_of[index] = piece
                spans[piece][index] = replace(span, start=span.start - start, end=span.end - start)
    for link in document.relations:
        if link.head in piece_of and piece_of[link.head] == piece_of.get(link.tail):
            links[piece_of[link.head]].append((link.head, link.tail, link.label, link.score))
    bases = (whole(f"{document.id}:{start}-{end}", document.text[start:end]) for start, end in stretches)
    return [
        assemble(replace(base, by_name=document.by_name), *labels, Notes(), "")
        for base, labels in zip(bases, zip(spans, links, strict=True), strict=True)
    ]


def note_unsaid(document: Document, notes: Notes) -> None:
    """Count what only spanloop's own format and Label Studio's can say."""
    where, spans, kept_by = f"document {document.id}", document.spans, "(jsonl and label-studio keep it)"
    linked = {pair_of(spans[link.head].stretch, spans[link.tail].stretch) for link in document.relations}
    rejected = len(set(document.checked_pairs) - linked)
    notes.add(f"checks for entities alone, left out {kept_by}", where, len(document.tagged))
    notes.add(f"verdicts that a pair is unrelated, left out {kept_by}", where, rejected)
    notes.add(f"held-out sentences, written without their mark {kept_by}", where, len(document.held_out))


def known_text(documents: Iterable[Document], notes: Notes, *, unlabelled: bool) -> Iterator[Document]:
    """Documents for a format in which no label means no entity.

    A partly reviewed document becomes one for each reviewed stretch, widened to hold the spans that
    cross its edge. `unlabelled` says whether the format can hold a text that has no labels at all.
    """
    for document in map(Document.settled, documents):
        where = f"document {document.id}"
        note_unsaid(document, notes)
        if document.is_fully_reviewed or (unlabelled and not document.is_labelled):
            yield document
        elif not document.is_labelled:
            notes.add("unlabelled documents, left out", where)
        elif is_suggested(document):
            notes.add("documents written whole, in which suggestions stand for unreviewed text", where)
            yield document
        else:
            crossing = (span.stretch for span in document.spans if document.touches_reviewed(*span.stretch))
            pieces = cut(document, join_stretches([*document.reviewed, *crossing]))
            notes.add("partly reviewed documents, cut down to their reviewed stretches", where)
            spans = len(document.spans) - sum(len(piece.spans) for piece in pieces)
            notes.add("spans outside reviewed text, left out", where, spans)
            relations = len(document.relations) - sum(len(piece.relations) for piece in pieces)
            notes.add("relations that leave a reviewed stretch, left out", where, relations)
            yield from pieces or [Document(document.id, document.text)] * unlabelled


def note_by_name(document: Document, notes: Notes) -> None:
    if document.by_name and document.relations:
        notes.add("documents labelled by name, written with a relation for every pair of mentions")


def unlinked_spans(document: Document) -> int:
    return len(document.spans) - len({end for link in document.relations for end in (link.head, link.tail)})
