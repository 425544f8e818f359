"""brat's standoff format: a folder with a .txt and an .ann file for each document."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise, permutations
from pathlib import Path
from typing import cast
from urllib.parse import quote, unquote

from spanloop.corpus.document import Document, Relation, Source, Span, Stretch
from spanloop.corpus.formats.files import FormatError, InputFile
from spanloop.corpus.formats.labels import (
    align,
    assemble,
    known_text,
    marks,
    note_by_name,
    unreviewed_if_suggested,
    whole,
)
from spanloop.corpus.formats.notes import Notes
from spanloop.corpus.formats.text import files_under, id_in

_ENTITY = re.compile(r"(T\S*)\s+(\S+) +([0-9]{1,12} +[0-9]{1,12}(?:;[0-9]{1,12} +[0-9]{1,12})*)(?:\s(.*))?")
_RELATION = re.compile(r"(R\S*)\s+(\S+) +([^\s:]+):(\S+) +[^\s:]+:(\S+)(?:\s.*)?")
_MARKS = re.compile(
    r"#\S*\s+AnnotatorNotes (\S+)\s+source=(model|dictionary)(?: score=([0-9]+\.?[0-9]*(?:e-?[0-9]+)?))?\s*"
)
_EQUIVALENCE = re.compile(r"\*\s+(\S+)((?: +\S+){2,100})\s*")
_OTHER = re.compile(r"[EAMN#]\S*\s.*")
_LINE_BREAK = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_UNSAFE_IN_LABEL = re.compile(r"[\s%\x00]")
_UNSAFE_IN_NAME = re.compile(r'[\x00-\x1f%/\\:*?"<>|]|^\.')
_LONGEST_NAME = 200  # bytes; file systems allow 255


def _document(id: str, text: str, ann: InputFile) -> Document:
    entities: dict[str, tuple[int, str, list[Stretch]]] = {}
    quotes: list[tuple[list[Stretch], str]] = []
    links: list[tuple[str, str, str, str]] = []  # id, head, tail, label
    suggested: dict[str, tuple[float | None, Source]] = {}
    for number, line in ann.lines():
        line = line.lstrip()
        if entity := _ENTITY.fullmatch(line):
            if entity[1] in entities:
                raise ann.error(number, f"{entity[1]} is defined twice; give each span its own id")
            parts = [(int(start), int(end)) for start, end in map(str.split, entity[3].split(";"))]
            entities[entity[1]] = number, unquote(entity[2]), sorted(parts)
            quotes += [(parts, entity[4])] if entity[4] else []
        elif relation := _RELATION.fullmatch(line):
            head, tail = relation.group(5, 4) if relation[3] == "Arg2" else relation.group(4, 5)
            links.append((relation[1], head, tail, unquote(relation[2])))
        elif same := _EQUIVALENCE.fullmatch(line):
            links += [("*", one, other, unquote(same[1])) for one, other in permutations(same[2].split(), 2)]
        elif mark := _MARKS.fullmatch(line):
            suggested[mark[1]] = float(mark[3]) if mark[3] else None, cast(Source, mark[2])
        elif _OTHER.fullmatch(line):
            ann.notes.add("events, attributes and notes, left out", str(ann.path))
        elif line:
            raise ann.error(
                number, f"expected a line such as 'T1<tab>Drug 0 7<tab>aspirin', not {line!r:.60}"
            )

    text = align([text], quotes, ann.notes, str(ann.path))
    spans: dict[Hashable, Span] = {}
    for name, (number, label, parts) in entities.items():
        spans[name] = span = Span(
            parts[0][0], max(end for _, end in parts), label, *suggested.get(name, (None, None))
        )
        with ann.at(number):
            Document(id, text, (span,))
        if any(text[left[1] : right[0]].strip() for left, right in pairwise(parts)):
            ann.notes.add("discontinuous spans, joined across their gaps", ann.place(number))
        elif len(parts) > 1:
            ann.notes.add("discontinuous spans parted only by white space, joined", ann.place(number))
    scored = [(head, tail, label, suggested.get(name, (None,))[0]) for name, head, tail, label in links]
    return unreviewed_if_suggested(assemble(whole(id, text), spans, scored, ann.notes, str(ann.path)))


def read(file: InputFile) -> Iterator[Document]:
    """A folder, or one document named by either of its files. A text without an .ann file is unlabelled."""
    if file.path.is_dir():
        folder, paths = file.path, files_under(file.path)
    else:
        folder, paths = file.path.parent, [file.path.with_suffix(suffix) for suffix in (".txt", ".ann")]
    pairs: dict[str, dict[str, Path]] = {}
    for path in paths:
        if path.suffix.lower() in (".txt", ".ann") and path.exists():
            pairs.setdefault(id_in(folder, path), {})[path.suffix.lower()] = path
    if not pairs:
        raise FormatError(f"{file.path} is not brat's format; name a folder of .txt and .ann files")
    for name, pair in pairs.items():
        if ".txt" not in pair:
            raise FormatError(f"{pair['.ann']} has no text; put {pair['.ann'].stem}.txt beside it")
        id, text = unquote(name), "".join(replace(file, path=pair[".txt"]).pieces(newline=""))
        yield _document(id, text, replace(file, path=pair[".ann"])) if ".ann" in pair else Document(id, text)


def _escape(unsafe: re.Pattern[str], text: str) -> str:
    return unsafe.sub(lambda found: "%2E" if found[0] == "." else quote(found[0], safe=""), text)


def _annotations(document: Document) -> Iterator[str]:
    for number, span in enumerate(document.spans, 1):
        # brat wants a span that crosses lines in one fragment a line.
        fragments = _LINE_BREAK.split(document.name(span))
        offsets, start = [], span.start
        for fragment in fragments:
            offsets.append(f"{start} {start + len(fragment)}")
            start += len(fragment) + 1
        kind = _escape(_UNSAFE_IN_LABEL, span.label)
        yield f"T{number}\t{kind} {';'.join(offsets)}\t{' '.join(fragments)}\n"
    for number, link in enumerate(document.relations, 1):
        kind = _escape(_UNSAFE_IN_LABEL, link.label)
        yield f"R{number}\t{kind} Arg1:T{link.head + 1} Arg2:T{link.tail + 1}\n"
    labels: list[tuple[str, Span | Relation]] = [(f"T{n}", span) for n, span in enumerate(document.spans, 1)]
    labels += [(f"R{n}", link) for n, link in enumerate(document.relations, 1)]
    for number, (name, label) in enumerate(labels, 1):
        if remark := " ".join(f"{key}={value}" for key, value in marks(label).items()):
            yield f"#{number}\tAnnotatorNotes {name}\t{remark}\n"


def write_files(documents: Iterable[Document], notes: Notes) -> Iterator[tuple[str, str]]:
    """Each file's name and content. Names never leave the folder, whatever a document's id."""
    uses: Counter[str] = Counter()
    for document in known_text(documents, notes, unlabelled=True):
        note_by_name(document, notes)
        wanted = _escape(_UNSAFE_IN_NAME, document.id)
        name = stem = wanted.encode()[:_LONGEST_NAME].decode(errors="ignore") or "document"
        # Some file systems ignore letter case.
        while uses[name.casefold()]:
            uses[stem.casefold()] += 1
            name = f"{stem}-{uses[stem.casefold()]}"
        uses[name.casefold()] = 1
        notes.add("documents renamed, because their id was repeated, blank or too long", name, name != wanted)
        yield f"{name}.txt", document.text
        if document.is_labelled:
            yield f"{name}.ann", "".join(_annotations(document))
