"""Rows of CSV, TSV and xlsx files as people save them, and CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

from spanloop.corpus.formats.files import DEFAULT_ENCODING, FormatError, InputFile

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
# How far down a header is looked for, and how many lines decide the delimiter.
HEAD_ROWS = 50
_LONGEST_CELL = 1 << 26
# Apostrophes count too, so that reading can take off exactly the one that writing put on.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])")


class Row(NamedTuple):
    number: int  # the line on which the row starts, or its row in the sheet
    cells: list[str]

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


def heading(cell: str) -> str:
    """A header cell in one spelling: " Head Type" and "head-type" are both "head_type"."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", cell).strip().casefold())


def _delimiter(lines: list[str], usual: str, headings: Collection[str]) -> str:
    """The delimiter that brings out a known heading, else the one that cuts most rows to one width."""

    def merit(delimiter: str) -> tuple[bool, int, bool]:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows.extend(row for row in csv.reader(lines, delimiter=delimiter) if row)
        header = next((row for row in rows if any(heading(cell) in headings for cell in row)), None)
        if header is not None:
            # Under a lone heading, commas and semicolons are part of the text.
            return True, len(header), delimiter == "\t"
        even = max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
        return False, even if 2 * even >= len(rows) else 0, False

    return max(dict.fromkeys([usual, "\t", ",", ";"]), key=merit)


def _text_rows(file: InputFile, headings: Collection[str]) -> Iterator[Row]:
    csv.field_size_limit(_LONGEST_CELL)
    lines = file.pieces(newline="")
    head = list(islice(lines, HEAD_ROWS))
    if head and (declared := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', head[0], re.IGNORECASE)):
        delimiter, head[0] = declared[1], "\n"
    else:
        delimiter = _delimiter(head, "," if file.path.suffix.lower() == ".csv" else "\t", headings)
    # Unless the whole file is typed that way, a space after the delimiter belongs to the cell.
    spaced = all(f"{delimiter} " in line for line in head if delimiter in line.strip(f"{delimiter} \r\n"))
    reader = csv.reader(chain(head, lines), delimiter=delimiter, strict=True, skipinitialspace=spaced)
    number = 1
    try:
        for cells in reader:
            unguarded = [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell for cell in cells]
            yield Row(number, unguarded)
            number = reader.line_num + 1
    except csv.Error as error:
        remedy = 'put the whole cell in quotes, and double each quote inside it ("")'
        raise file.error(number, f"a quote is out of place ({error}); {remedy}") from error


def _filled_rows(sheet: Any) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # Some programs write a wrong size, which would hide rows.
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if any(value is not None for value in values):
            yield Row(number, ["" if value is None else unescape(str(value)) for value in values])


def _sheet_rows(file: InputFile, headings: Collection[str]) -> Iterator[Row]:
    """The first visible sheet that has one of the headings, else the first that has anything."""
    import openpyxl

    try:
        with closing(openpyxl.load_workbook(file.path, read_only=True, data_only=True)) as book:
            visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
            sheets = [sheet for sheet in visible if next(_filled_rows(sheet), None)]
            sheets.sort(key=lambda sheet: not find_header(_filled_rows(sheet), headings)[0])
            for sheet in sheets[1:]:
                file.notes.add("sheets left out, since only one is read", sheet.title)
            for sheet in sheets[:1]:
                yield from _filled_rows(sheet)
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise FormatError(f"{file.path} is not a readable workbook; save it again as .xlsx or CSV") from error


def table_rows(file: InputFile, headings: Collection[str] = ()) -> Iterator[Row]:
    """The rows that are not blank, with their cells untrimmed. Known `headings` settle the delimiter."""
    rows = _sheet_rows(file, headings) if file.path.suffix.lower() == ".xlsx" else _text_rows(file, headings)
    return (row for row in rows if any(cell.strip() for cell in row.cells))


def read_rows(
    path: Path | str, *, encoding: str = DEFAULT_ENCODING, headings: Collection[str] = ()
) -> Iterator[Row]:
    """The rows that are not blank, with their cells trimmed."""
    file = InputFile(Path(path), encoding)
    for row in table_rows(file, headings):
        yield Row(row.number, [cell.strip() for cell in row.cells])
    file.notes.log()


def find_header(rows: Iterable[Row], headings: Collection[str]) -> tuple[dict[str, int], Iterator[Row]]:
    """The columns by `heading`, and the rows below the header, which may lie under a title.

    The header is the first row with one of `headings`. Without one: no columns, and every row.
    """
    rest = iter(rows)
    head = list(islice(rest, HEAD_ROWS))
    for position, row in enumerate(head):
        names = [heading(cell) for cell in row.cells]
        if any(name in headings for name in names):
            columns = {name: names.index(name) for name in names if name}
            return columns, chain(head[position + 1 :], rest)
    return {}, chain(head, rest)


def csv_lines(rows: Iterable[Sequence[object]], *, delimiter: str = ",") -> Iterator[str]:
    """CSV for Excel: a byte-order mark, CRLF, and an apostrophe before text that would run as a formula.

    Write the lines as UTF-8 with `newline=""`.
    """
    yield "\ufeff"
    for row in rows:
        line = io.StringIO()
        # Quoted text stays one cell in a spreadsheet that splits at another delimiter.
        csv.writer(line, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerow(
            "'" + cell if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row
        )
        yield line.getvalue()
