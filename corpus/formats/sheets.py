"""Documents in a table: a text a row, or with columns for head, relation and tail, a triple a row."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from spanloop.corpus.document import Document, Span, Stretch
from spanloop.corpus.errors import DocumentError
from spanloop.corpus.formats.cmeie import NamedTriple, named_triples, place_triples
from spanloop.corpus.formats.files import FormatError, InputFile, take
from spanloop.corpus.formats.jsonl import take_source
from spanloop.corpus.formats.labels import (
    UNTYPED,
    Link,
    align,
    assemble,
    marks,
    note_unsaid,
    unlinked_spans,
    whole,
)
from spanloop.corpus.formats.notes import Notes
from spanloop.corpus.formats.tables import csv_lines, find_header, heading, table_rows

TEXT_HEADINGS = ("text", "文本", "sentence", "句子", "content", "内容", "正文")
_ENDS = ("head", "tail")
_TRIPLE = ("head", "head_type", "relation", "tail", "tail_type")
_OFFSETS = ("head_start", "head_end", "tail_start", "tail_end")
_COLUMNS = ("id", *_TRIPLE, "text", *_OFFSETS, "source", "score", "complete")
_EXCEL_CELL = 32_767

Cells = dict[str, str]


def _named_rows(file: InputFile) -> Iterator[tuple[int, Cells]]:
    """Each row's number and its cells by heading. The text column is called "text", whatever its heading."""
    headings = [heading(file.text_key)] if file.text_key else TEXT_HEADINGS
    columns, rows = find_header(table_rows(file, headings), headings)
    if not columns:
        if (first := next(rows, None)) is None:
            return
        raise FormatError(
            f"{file.place(first.number)}: no column is headed {headings[0]!r} in {first.cells!s:.200} or "
            "below; name the column that holds the text with --text-key, or add a header row"
        )
    width = max(columns.values()) + 1
    columns["text"] = next(columns[name] for name in headings if name in columns)
    for row in rows:
        # Beyond the header, cells are most likely the rest of a text that holds the delimiter.
        if any(cell.strip() for cell in row.cells[width:]):
            raise file.error(row.number, "more cells than headings; quote the text, or head every column")
        yield row.number, {name: row.cell(column) for name, column in columns.items()}


def _score(cells: Cells) -> float:
    try:
        return float(cells.get("score", "").replace(",", "."))
    except ValueError:
        raise DocumentError(
            f"a suggestion's score must be a number, not {cells.get('score')!r:.40}"
        ) from None


def _named_triple(cells: Cells) -> NamedTriple:
    head, label, tail = (cells[column].strip() for column in ("head", "relation", "tail"))
    if not (head and label and tail):
        raise DocumentError("a triple needs its head, relation and tail; fill in the blank one")
    head_type, tail_type = (cells.get(f"{end}_type", "").strip() or UNTYPED for end in _ENDS)
    return (head, head_type), label, (tail, tail_type)


def _with_offsets(file: InputFile, id: str, text: str, rows: list[tuple[int, Cells]]) -> Document:
    spans: dict[Hashable, Span] = {}
    links: list[Link] = []
    quotes: list[tuple[list[Stretch], str]] = []
    for number, cells in rows:
        with file.at(number):
            head, label, tail = _named_triple(cells)
            source = cells.get("source", "").strip().lower()
            suggested = take_source({"source": None if source in ("", "person") else source})
            keys = []
            for end, (name, kind) in zip(_ENDS, (head, tail), strict=True):
                span = Span(take(cells, f"{end}_start", int), take(cells, f"{end}_end", int), kind)
                if suggested is None or span.key not in spans:
                    spans[span.key] = replace(span, source=suggested)
                quotes.append(([span.stretch], name))
                keys.append(span.key)
            links.append((keys[0], keys[1], label, _score(cells) if suggested else None))
    where = file.place(rows[0][0])
    with file.at(rows[0][0]):
        return assemble(whole(id, align([text], quotes, file.notes, where)), spans, links, file.notes, where)


def _labelled(file: InputFile, id: str, text: str, rows: list[tuple[int, Cells]]) -> Document:
    if not rows:
        return Document(id, text.strip())
    if any(cells.get(column, "").strip() for _, cells in rows for column in _OFFSETS):
        document = _with_offsets(file, id, text, rows)
    else:
        triples = []
        for number, cells in rows:
            with file.at(number):
                triples.append(_named_triple(cells))
        with file.at(rows[0][0]):
            document = place_triples(id, text, triples, file.notes)
    complete = all(cells.get("complete", "yes").strip().lower() == "yes" for _, cells in rows)
    return document if complete else replace(document, reviewed=())


def read(file: InputFile) -> Iterator[Document]:
    # Sorting a sheet parts the triples of one text, so those wait for the end of the file.
    triples: dict[tuple[str, str], list[tuple[int, Cells]]] = {}
    count = 0
    for number, cells in _named_rows(file):
        id, text = cells.get("id", "").strip(), cells["text"]
        if not text.strip() and cells.get("relation", "").strip():
            raise file.error(number, "this triple has no text; unmerge the cells, and give each row its text")
        if not text.strip():
            file.notes.add("rows with no text, left out", file.place(number))
        elif "relation" in cells and all(end in cells for end in _ENDS):
            filled = any(cells[column].strip() for column in ("relation", *_ENDS))
            triples.setdefault((id, text), []).extend([(number, cells)] * filled)
        else:
            count += 1
            yield Document(id or str(count), text.replace("\r\n", "\n").strip())
    for count, ((id, text), rows) in enumerate(triples.items(), 1):
        yield _labelled(file, id or str(count), text, rows)


def _rows(documents: Iterable[Document], notes: Notes) -> Iterator[Sequence[object]]:
    yield _COLUMNS
    for document in map(Document.settled, documents):
        note_unsaid(document, notes)
        where, unlinked = f"document {document.id}", unlinked_spans(document)
        notes.add("spans in no relation, left out", where, unlinked)
        if not document.relations:
            notes.add("documents with no relation, left out", where)
            continue
        notes.add("texts longer than an Excel cell", where, len(document.text) > _EXCEL_CELL)
        notes.add("partly reviewed documents, marked as not complete", where, not document.is_fully_reviewed)
        complete = "yes" if document.is_fully_reviewed and not unlinked else "no"
        for link in named_triples(document).values() if document.by_name else document.relations:
            head, tail = document.spans[link.head], document.spans[link.tail]
            triple = document.name(head), head.label, link.label, document.name(tail), tail.label
            offsets = [None] * 4 if document.by_name else [*head.stretch, *tail.stretch]
            source = marks(link).get("source", "person")
            yield document.id, *triple, document.text, *offsets, source, link.score, complete


def write(documents: Iterable[Document], notes: Notes) -> Iterator[str]:
    return csv_lines(_rows(documents, notes))
