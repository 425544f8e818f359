"""A token and its tag on each line, and a blank line after each sentence: entity tags, or role tags."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import NamedTuple

from spanloop.corpus.document import Document, Span
from spanloop.corpus.formats.files import InputFile
from spanloop.corpus.formats.labels import UNTYPED, is_suggested, known_text, unlinked_spans, whole
from spanloop.corpus.formats.notes import Notes
from spanloop.corpus.formats.role_tags import ROLE, from_role_spans, role_spans
from spanloop.corpus.formats.tables import HEAD_ROWS
from spanloop.corpus.formats.tokens import join_tokens, split_tokens, token_range

# BIO, and its variants BIOES, BMES and BILOU.
_TAG = re.compile(r"O|[BIESMLU](?:[-_].+)?")
_DELIMITED_TAG = re.compile(r'([,;]) *"?(?:O|[BIESMLU](?:[-_][^,;\t]+)?)"?\s*$')
_BREAKS = re.compile(r"[^\S \u3000\xa0]")


class _Line(NamedTuple):
    number: int
    text: str  # empty between sentences
    pair: tuple[str, str] | None  # its token and its tag


def _split_line(line: str, delimiter: str | None) -> tuple[str, str] | None:
    """The first column and the last, if the last is a tag. A tag alone had a space for its token."""
    line = line.rstrip()
    if delimiter is None:
        columns = line.split("\t") if "\t" in line else re.split(" +", line)
    elif line[:2] in (2 * delimiter, f'"{delimiter}') and line[2:3] != '"':
        columns = [line[0], *line[2:].split(delimiter)]  # A script has left this token unquoted.
    else:
        columns = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    token, tag = columns[0].strip(" ") if len(columns) > 1 else "", columns[-1].strip()
    return (token or " ", tag) if _TAG.fullmatch(tag) else None


def split_lines(lines: Iterable[tuple[int, str]]) -> Iterator[_Line]:
    """All but the remarks. Columns are parted by white space, or as a spreadsheet saves them."""
    rest = iter(lines)
    head = list(islice(rest, HEAD_ROWS))
    ends = [_DELIMITED_TAG.search(line[-200:]) for _, line in head if line.strip(",; \t")]
    found = Counter(end[1] for end in ends if end)
    delimiter = next((one for one, count in found.items() if 2 * count > len(ends)), None)
    for number, line in chain(head, rest):
        line = line if line.strip().strip(delimiter or "").strip() else ""
        pair = _split_line(line, delimiter) if line else None
        if not (line.startswith("-DOCSTART-") or (line.startswith("#") and not pair)):
            yield _Line(number, line, pair)


def _tagged(file: InputFile, lines: Iterable[_Line], *, roles: bool) -> Iterator[tuple[str, str]]:
    for number, line, pair in lines:
        if pair is None or (roles and pair[1] != "O" and not ROLE.fullmatch(pair[1][2:])):
            example = "B-causes-1" if roles else "B-Drug"
            raise file.error(number, f"expected a token and a tag such as O or {example}, not {line!r:.60}")
        yield pair


def _read(file: InputFile, *, roles: bool) -> Iterator[Document]:
    lines = split_lines(file.lines())
    sentences = (group for filled, group in groupby(lines, key=lambda line: bool(line.text)) if filled)
    for number, sentence in enumerate(sentences, 1):
        rows = list(sentence)
        tokens, tags = zip(*_tagged(file, rows, roles=roles), strict=True)
        counting = tokens in (tuple(map(str, range(first, first + len(tokens)))) for first in (0, 1))
        if counting and len(tokens) > 1 and len(re.split(r"[\s,;]+", rows[0].text.strip())) > 2:
            raise file.error(
                rows[0].number, "the first column only counts; remove it, so that the token comes first"
            )
        text, places = join_tokens(tokens)
        spans: list[Span] = []
        previous = "O"
        for (start, end), tag in zip(places, tags, strict=True):
            if tag[0] in "IMEL" and previous[0] in "BIM" and tag[2:] == previous[2:]:
                spans[-1] = replace(spans[-1], end=end)
            elif tag != "O":
                spans.append(Span(start, end, tag[2:] or UNTYPED))
            previous = tag
        document = whole(str(number), text)
        yield from_role_spans(document, spans) if roles else replace(document, spans=tuple(spans))


def read(file: InputFile) -> Iterator[Document]:
    return _read(file, roles=False)


def read_roles(file: InputFile) -> Iterator[Document]:
    return _read(file, roles=True)


def _sentence(document: Document, spans: Sequence[Span], notes: Notes) -> str:
    where = f"document {document.id}"
    tokens = split_tokens(replace(document, spans=tuple(spans), relations=()))
    if not tokens:
        notes.add("blank documents, left out", where)
        return ""
    if is_suggested(document):
        notes.add("documents whose suggestions lost their source and score", where)
    tags = ["O"] * len(tokens)
    for span in sorted(spans, key=lambda span: (span.source is not None, span.start - span.end, span.key)):
        first, end = token_range(tokens, span)
        label = re.sub(r"\s", "_", span.label)
        if first == end:
            notes.add("spans of white space alone, left out", where)
        elif set(tags[first:end]) != {"O"}:
            notes.add("spans that overlap a longer one, left out", where)
        else:
            tags[first:end] = [f"B-{label}"] + [f"I-{label}"] * (end - first - 1)
            notes.add("labels written with _ for a space", where, label != span.label)
    text = _BREAKS.sub(" ", document.text)
    return (
        "".join(f"{text[start:end]}\t{tag}\n" for (start, end), tag in zip(tokens, tags, strict=True)) + "\n"
    )


def write(documents: Iterable[Document], notes: Notes) -> Iterator[str]:
    def entities(document: Document) -> Document:
        notes.add("relations, left out", f"document {document.id}", len(document.relations))
        return document.entities_only()

    for document in known_text(map(entities, documents), notes, unlabelled=False):
        yield _sentence(document, document.spans, notes)


def write_roles(documents: Iterable[Document], notes: Notes) -> Iterator[str]:
    for document in known_text(documents, notes, unlabelled=False):
        where = f"document {document.id}"
        spans, expressed = role_spans(document)
        notes.add("relations that role tags cannot say, left out", where, len(document.relations) - expressed)
        notes.add("spans in no relation, left out", where, unlinked_spans(document))
        yield _sentence(document, spans, notes)
