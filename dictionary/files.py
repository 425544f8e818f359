"""Term lists as people keep them: text, CSV, TSV or xlsx, with or without types and a header."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

from spanloop.corpus.formats.files import FormatError, InputFile
from spanloop.corpus.formats.tables import HEAD_ROWS, Row, heading, table_rows
from spanloop.dictionary.entries import Entry, TermError, clean_term
from spanloop.dictionary.finding import fold

COLUMNS = ("term", "label", "origin", "confirmed", "rejected", "insisted")

# In order of preference, where a table has several.
_TERM_HEADINGS = (
    *("term", "terms", "word", "words", "phrase", "keyword", "entity", "name", "text"),
    *("术语", "术语名称", "词", "词语", "词条", "词汇", "关键词", "实体", "实体名称", "名称"),
)
_TYPE_HEADINGS = (
    *("label", "type", "entity_type", "category", "class", "tag"),
    *("标签", "类型", "实体类型", "类别", "分类"),
)
_HEADINGS = frozenset(_TERM_HEADINGS + _TYPE_HEADINGS)
_TOTALS = ("total", "合计", "总计")
# A heading further down than this is a term that happens to read "name" or "分类".
_TITLE_ROWS = 5
_NUMBER = re.compile(r"[-+]?\d[\d.,' \u00a0\u202f]*(?:[eE][-+]?\d+)?%?")
_CHINESE = re.compile("[\u3400-\u9fff]")
_TYPED_PART = re.compile(r"[^\s，；|]+")
_PART_OF_SPEECH = re.compile(r"(?<=\d) [a-z]{1,4}$")


class Labels:
    """A project's entity or relation labels, found by any spelling of their case and width."""

    def __init__(self, names: Sequence[str], kind: str = "entity") -> None:
        self._kind = kind
        self.names = tuple(names)
        self._by_spelling = {fold(name): name for name in names} | {name: name for name in names}

    def __str__(self) -> str:
        return ", ".join(self.names)

    def find(self, spelling: str) -> str | None:
        return self._by_spelling.get(spelling) or self._by_spelling.get(fold(spelling.strip()))

    def require(self, spelling: str) -> str:
        if (label := self.find(spelling)) is None:
            raise TermError(f"the project has no {self._kind} label {spelling!r}; choose from {self}")
        return label

    def default(self, spelling: str | None) -> str | None:
        """The label for terms with no type: the one named, else the project's only one."""
        if spelling is not None:
            return self.require(spelling)
        return self.names[0] if len(self.names) == 1 else None


@dataclass(frozen=True)
class _Layout:
    term: int
    type: int | None
    header: Sequence[str] = ()


def read_terms(
    file: InputFile,
    labels: Labels,
    *,
    label: str | None = None,
    progress: Callable[[], object] = lambda: None,
) -> list[Entry]:
    """A list's own and blocked entries. `label` is for terms with no type of their own.

    Rows that are left out are counted in `file.notes`.
    """
    entries: dict[tuple[str, str | None], Entry] = {}
    for number, entry in _entries(file, labels, labels.default(label)):
        progress()
        key = fold(entry.term), entry.label if entry.origin == "blocked" else None
        if entries.setdefault(key, entry).label != entry.label:
            file.notes.add("terms listed again with another type; the first type holds", f"line {number}")
    if not entries:
        reasons = "".join(f"; {line}" for line in file.notes.lines())
        raise FormatError(
            f"{file.path} has no terms for this project{reasons}. "
            f"List one term a line, with no type or one of {labels}"
        )
    return list(entries.values())


def _entries(file: InputFile, labels: Labels, default: str | None) -> Iterator[tuple[int, Entry]]:
    rows = _rows(file, labels)
    head = list(islice(rows, HEAD_ROWS))
    position = next((i for i, row in enumerate(head[: _TITLE_ROWS + 1]) if _is_header(row, labels)), None)
    header: list[str] = []
    if position is not None:
        title, header, head = head[:position], head[position].cells, head[position + 1 :]
    else:
        length = _title_length(head, labels, default)
        title, head = head[:length], head[length:]
    for row in title:
        file.notes.add("rows taken as a title and left out", f"line {row.number}")
    if not head:
        return

    by_column = _heads_columns_by_label(header, labels)
    layout = _layout(head, header, labels)
    if layout.term == layout.type:
        raise file.error(head[0].number, 'there are types but no terms; head the column of terms "term"')
    for row in chain(head, rows):
        try:
            if by_column:
                for name, cell in zip(header, row.cells, strict=False):
                    if name and cell:
                        yield row.number, Entry(clean_term(cell), labels.require(name), origin="own")
            elif entry := _entry(row, layout, labels, default, file):
                yield row.number, entry
        except TermError as error:
            raise file.error(row.number, str(error)) from error


def without_comments(rows: Iterable[Row]) -> Iterator[Row]:
    """Rows with trimmed cells and no comments or blank cells at their end."""
    for number, cells in rows:
        cells = [cell.strip() for cell in cells]
        while not cells[-1]:
            cells.pop()
        if len(cells) > 1 or not cells[0].startswith(("# ", "```")):
            yield Row(number, cells)


def _rows(file: InputFile, labels: Labels) -> Iterator[Row]:
    def is_typed_by_hand(row: Row) -> bool:
        parts = _TYPED_PART.findall(row.cells[0])
        return len(row.cells) == 1 and len(parts) > 1 and _describes(parts[1], labels, headings=True)

    rows = without_comments(table_rows(file, _HEADINGS))
    head = list(islice(rows, HEAD_ROWS))
    # Chinese lists are often typed as "糖尿病 疾病", or kept for jieba as "糖尿病 100 n". In English a
    # space belongs to the term: "Crohn disease" is not "Crohn" of the type Disease.
    if 2 * sum(is_typed_by_hand(row) and bool(_CHINESE.search(row.cells[0])) for row in head) <= len(head):
        return chain(head, rows)
    return (
        Row(number, _TYPED_PART.findall(_PART_OF_SPEECH.sub("", " ".join(cells))) or cells)
        for number, cells in chain(head, rows)
    )


def _describes(cell: str, labels: Labels, *, headings: bool = False) -> bool:
    """Whether a cell beside a term holds its type or frequency."""
    return bool(labels.find(cell) or _NUMBER.fullmatch(cell) or (headings and heading(cell) in _HEADINGS))


def _heads_columns_by_label(cells: Sequence[str], labels: Labels) -> bool:
    named = [labels.find(cell) for cell in cells if cell]
    return len(set(named)) > 1 and all(named)


def _is_header(row: Row, labels: Labels) -> bool:
    if _heads_columns_by_label(row.cells, labels):
        return True
    others = [cell for cell in row.cells if heading(cell) not in _HEADINGS]
    return len(others) < len(row.cells) and not any(_describes(cell, labels) for cell in others)


def _title_length(head: Sequence[Row], labels: Labels, default: str | None) -> int:
    """The rows of a title with no header below: lone cells over a full table, or a list's label."""
    lone = [index for index, row in enumerate(head) if len(row.cells) == 1]
    if lone == list(range(len(lone))) and len(lone) <= min(_TITLE_ROWS, len(head) // 3):
        return len(lone)
    return int(lone[0] == 0 and default is not None and labels.find(head[0].cells[0]) == default)


def _layout(head: Sequence[Row], header: Sequence[str], labels: Labels) -> _Layout:
    """Take the columns that the header names, and tell the others by what they hold."""
    names = [heading(cell) for cell in header]
    term = next((names.index(name) for name in _TERM_HEADINGS if name in names), None)
    typed = next((names.index(name) for name in _TYPE_HEADINGS if name in names), None)
    columns = range(len(header) or max(len(row.cells) for row in head))

    def share(column: int, test: Callable[[str], object]) -> float:
        cells = [cell for row in head if (cell := row.cell(column))]
        return sum(map(bool, map(test, cells))) / len(cells) if cells else 0

    if term is None:
        free = (column for column in columns if column != typed)
        term = next((c for c in free if share(c, lambda cell: not _describes(cell, labels)) > 0.5), 0)
    if typed is None:
        typed = next((column for column in columns if column != term and share(column, labels.find)), None)
    return _Layout(term, typed, names)


def _check_spare_cells(row: Row, layout: _Layout, labels: Labels) -> None:
    """Text with no heading over it may be the rest of a term that was cut at a comma."""
    remedy = "If it is part of the term, put the term in quotes; if not, name each column in a header"
    if layout.header:
        if len(row.cells) > len(layout.header):
            raise TermError(f"{row.cells[-1]!r:.60} stands beyond the header's last column. {remedy}")
    elif layout.type is None:
        for cell in row.cells[layout.term + 1 :]:
            if cell and not _describes(cell, labels):
                raise TermError(
                    f"{cell!r:.60} is neither a number nor one of the labels {labels}. "
                    f'{remedy}, such as "term" and "type"'
                )


def _entry(row: Row, layout: _Layout, labels: Labels, default: str | None, file: InputFile) -> Entry | None:
    _check_spare_cells(row, layout, labels)
    if not row.cell(layout.term):
        file.notes.add("rows with no term left out", f"line {row.number}")
        return None
    term, spelling = clean_term(row.cell(layout.term)), row.cell(layout.type)
    if layout.type is None and not layout.header:
        spelling = next((cell for cell in row.cells[layout.term + 1 :] if labels.find(cell)), "")

    if not spelling and heading(term) in _TOTALS and any(map(_NUMBER.fullmatch, row.cells)):
        file.notes.add("rows of totals left out", f"line {row.number}")
        return None

    exported = dict(zip(layout.header, row.cells, strict=False)) if "origin" in layout.header else {}
    origin = exported.get("origin", "").casefold()
    if origin == "blocked" and not spelling:
        return Entry(term, "", origin="blocked")
    label = labels.find(spelling) if spelling else default
    if label is None and spelling:
        file.notes.add(f"terms left out because their type is none of {labels}", f"{spelling:.30}")
        return None
    if label is None:
        raise TermError(f"{term!r} has no type; add a type column, or give --label with one of {labels}")
    insisted = origin == "own" and exported.get("insisted", "").casefold() == "yes"
    entry = Entry(term, label, origin="blocked" if origin == "blocked" else "own", insisted=insisted)
    counts = [exported.get(name, "") for name in ("confirmed", "rejected")]
    if origin == "learned" and all(count.isdecimal() and len(count) < 20 for count in counts):
        learned = replace(entry, confirmed=int(counts[0]), rejected=int(counts[1]), origin="learned")
        if not learned.is_trusted:
            file.notes.add("learned terms left out because annotators too often rejected them", term)
            return None
    return entry
