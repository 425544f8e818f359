"""Unlabelled text: a document a line, or in a folder a document a file."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from spanloop.corpus.document import Document
from spanloop.corpus.formats.files import FormatError, InputFile


def files_under(folder: Path) -> list[Path]:
    """The visible files at any depth, with 2.txt before 10.txt."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    visible = [path for path in paths if not any(part.startswith(".") for part in path.parts)]
    visible.sort(key=lambda path: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), path.as_posix()))
    return [folder / path for path in visible]


def id_in(folder: Path, path: Path) -> str:
    """A name in another encoding, as from a zip made on Windows, keeps its bytes as escapes."""
    return os.fsencode(path.relative_to(folder).with_suffix("").as_posix()).decode(errors="backslashreplace")


def _read_folder(folder: InputFile) -> Iterator[Document]:
    paths = files_under(folder.path)
    if not any(path.suffix.lower() == ".txt" for path in paths):
        raise FormatError(f"{folder.path} holds no .txt file; name a file, or a folder of .txt files")
    for path in paths:
        if path.suffix.lower() != ".txt":
            folder.notes.add("files left out because they are not .txt", str(path))
        elif text := "".join(replace(folder, path=path).pieces()).strip():
            yield Document(id_in(folder.path, path), text)
        else:
            folder.notes.add("blank files left out", str(path))


def _read_lines(file: InputFile) -> Iterator[Document]:
    texts = ((number, text) for number, line in file.lines() if (text := line.strip()))
    for position, (number, text) in enumerate(texts, 1):
        if "\t" in text:
            file.notes.add("lines with a tab, read whole (for a table, use --from csv)", file.place(number))
        yield Document(str(position), text)


def read(file: InputFile) -> Iterator[Document]:
    return _read_folder(file) if file.path.is_dir() else _read_lines(file)
