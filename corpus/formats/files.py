"""An input file as text, lines or JSON records, with errors that say where."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from spanloop.corpus.document import Document
from spanloop.corpus.errors import DocumentError, SpanloopError
from spanloop.corpus.formats.notes import Notes

Record = dict[str, Any]
T = TypeVar("T")

DEFAULT_ENCODING = "utf-8"
_PIECE = 1 << 16
_LONGEST_JSON_WORD = len("-Infinity")
_RECORD_START = re.compile(r"[^\s,\ufeff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_KINDS = {str: "text", int: "a whole number", float: "a number", list: "a list", dict: "an object"}


class FormatError(SpanloopError):
    """A file cannot be read or written as asked."""


@dataclass(frozen=True, slots=True)
class InputFile:
    path: Path
    encoding: str = DEFAULT_ENCODING
    notes: Notes = field(default_factory=Notes)
    text_key: str | None = None  # the column or data key that holds the text, where the user names it

    def place(self, line: int) -> str:
        return f"{self.path}, {'row' if self.path.suffix.lower() == '.xlsx' else 'line'} {line}"

    def error(self, line: int, message: str) -> FormatError:
        return FormatError(f"{self.place(line)}: {message}")

    @contextmanager
    def at(self, line: int) -> Iterator[None]:
        """Give the file and line to a `DocumentError` raised inside."""
        try:
            yield
        except DocumentError as error:
            raise self.error(line, str(error)) from error

    def pieces(self, limit: int = -1, *, newline: str | None = None) -> Iterator[str]:
        """The text, a line at a time with its ending; a line longer than `limit` comes in parts."""
        remedy = (
            f"this is not {self.encoding} text; save it as UTF-8, or name its encoding, "
            "as in --encoding gbk or --encoding utf-16"
        )
        line = 1
        with self.path.open(encoding=self.encoding, newline=newline) as stream:
            try:
                piece = stream.readline(limit).removeprefix("\ufeff")
                while piece:
                    if "\0" in piece:
                        raise self.error(line, f"there is a NUL character, so {remedy}")
                    yield piece
                    line += piece.endswith("\n")
                    piece = stream.readline(limit)
            except UnicodeDecodeError as error:
                raise self.error(line + error.object.count(b"\n", 0, error.start), remedy) from error
            except UnicodeError as error:
                raise self.error(line, remedy) from error

    def lines(self) -> Iterator[tuple[int, str]]:
        return ((number, line.removesuffix("\n")) for number, line in enumerate(self.pieces(), 1))

    def records(self) -> Iterator[tuple[int, Record]]:
        """Stream the objects of JSON Lines or of a JSON list, each with the line that it starts on."""
        pieces = self.pieces(_PIECE)
        decoder = json.JSONDecoder()
        text, position, line, open_lists = "", 0, 1, 0
        while True:
            found = _RECORD_START.search(text, position)
            line += text.count("\n", position, found.start() if found else len(text))
            if not found:
                text, position = next(pieces, ""), 0
                if text:
                    continue
                if open_lists:
                    raise self.error(line, "the list has no closing ]; was the file cut short?")
                return
            position = found.start()
            if found[0] == ("]" if open_lists else "["):
                open_lists, position = 1 - open_lists, position + 1
                continue
            if found[0] != "{":
                raise self.error(line, f'expected an object such as {{"text": ...}}, not {found[0]!r}')
            try:
                record, end = decoder.raw_decode(text, position)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos + _LONGEST_JSON_WORD >= len(text)
                # Doubling keeps the time linear in the length of a record.
                if cut and (more := _take(pieces, max(len(text) - position, 1024))):
                    text, position = text[position:] + more, 0
                    continue
                last = line + text[position : error.pos].rstrip().count("\n")
                raise self.error(last, f"mend the JSON here: {error.msg.removesuffix(' at')}") from error
            except (RecursionError, ValueError) as error:
                raise self.error(
                    line, "mend the JSON here: it is nested too deep or a number is too long"
                ) from error
            yield line, record
            line += text.count("\n", position, end)
            position = end

    def documents(self, convert: Callable[[Record, str], Document]) -> Iterator[Document]:
        """Turn each JSON record into a document. `convert` also gets the id of a record that has none."""
        for number, (line, record) in enumerate(self.records(), 1):
            with self.at(line):
                if self.text_key:
                    record["text"] = take(record, self.text_key, str)
                document = convert(record, str(number))
                check_characters(document)
            yield document


def _take(pieces: Iterator[str], length: int) -> str:
    taken = []
    while length > 0 and (piece := next(pieces, "")):
        taken.append(piece)
        length -= len(piece)
    return "".join(taken)


def check_characters(document: Document) -> None:
    """Refuse half of a surrogate pair, which JSON can spell but no UTF-8 file or tokenizer can take."""
    labels = [span.label for span in document.spans] + [relation.label for relation in document.relations]
    if found := _SURROGATE.search("".join([document.text, document.id, *labels])):
        raise DocumentError(f"\\u{ord(found[0]):x} is half of a character (a lone surrogate); remove it")


def whole_number(value: Any) -> Any:
    """12.0 and "12", as spreadsheets and data frames write them, are 12. Anything else stays as it is."""
    if isinstance(value, str | float):
        with suppress(ValueError):
            if float(value).is_integer():
                return int(float(value))
    return value


def take(record: Any, key: str, kind: type[T], default: T | None = None) -> T:
    """A JSON object's value, checked for its kind. Without a default it must be there."""
    if not isinstance(record, dict):
        raise DocumentError(f'expected an object with "{key}", not {record!r:.40}')
    value = record.get(key)
    if value is None and default is not None:
        return default
    if value is None:
        raise DocumentError(f'"{key}" has no value in an object with the keys {list(record)!s:.200}; add it')
    if kind is float and type(value) is int:
        value = float(value)
    elif kind is int:
        value = whole_number(value)
    if type(value) is not kind:
        raise DocumentError(f'"{key}" must be {_KINDS.get(kind, "true or false")}, not {value!r:.40}')
    return value


def take_label(record: Any, key: str) -> str:
    if label := take(record, key, str).strip():
        return label
    raise DocumentError(f'"{key}" is blank; give it a name')


def take_id(record: Record, default: str, key: str = "id") -> str:
    return default if record.get(key) is None else str(record[key])


def json_line(record: Record) -> str:
    # Python's own splitlines(), among others, would break a line at these.
    line = json.dumps(record, ensure_ascii=False)
    return re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", line) + "\n"


def json_list(records: Iterable[Record]) -> Iterator[str]:
    """A JSON list with a record a line."""
    yield "["
    for position, record in enumerate(records):
        yield ("," if position else "") + "\n" + json_line(record).rstrip("\n")
    yield "\n]\n"
