"""Files of documents, in and out."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from spanloop.corpus.document import Document
from spanloop.corpus.formats import brat, cmeie, conll, doccano, jsonl, pubtator, sheets, spert, text
from spanloop.corpus.formats.files import DEFAULT_ENCODING, FormatError, InputFile
from spanloop.corpus.formats.notes import Notes
from spanloop.corpus.formats.recognise import recognise

__all__ = ["READERS", "WRITERS", "FormatError", "InputFile", "Notes", "Reader", "Writer", "read_documents"]

Reader = Callable[[InputFile], Iterator[Document]]
Writer = Callable[[Iterable[Document], Notes], Iterator[str]]

READERS: Mapping[str, Reader] = {
    "jsonl": jsonl.read,
    "cmeie": cmeie.read,
    "doccano": doccano.read,
    "brat": brat.read,
    "spert": spert.read,
    "conll": conll.read,
    "role-tags": conll.read_roles,
    "csv": sheets.read,
    "pubtator": pubtator.read,
    "text": text.read,
}

# The formats that are one file. `brat.write_files` makes a folder.
WRITERS: Mapping[str, Writer] = {
    "jsonl": jsonl.write,
    "cmeie": cmeie.write,
    "doccano": doccano.write,
    "spert": spert.write,
    "conll": conll.write,
    "role-tags": conll.write_roles,
    "csv": sheets.write,
}


def read_documents(
    path: Path | str,
    *,
    format: str | None = None,
    encoding: str = DEFAULT_ENCODING,
    text_key: str | None = None,
    notes: Notes | None = None,
    readers: Mapping[str, Reader] = READERS,
) -> Iterator[Document]:
    """Stream the documents of a file or folder, whose format is recognised unless it is named.

    Whatever had to be changed or left out is counted in `notes`, or else logged at the end.
    """
    file = InputFile(Path(path), encoding, notes or Notes(), text_key)
    format = format or recognise(file)
    if format not in readers:
        raise FormatError(f"{path}: cannot read {format} here; convert it to one of {', '.join(readers)}")
    empty = True
    for document in readers[format](file):
        empty = False
        yield document
    file.notes.add("files with no documents", str(path), empty)
    if notes is None:
        file.notes.log()
