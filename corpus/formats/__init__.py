"""Files of documents, in and out."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from spanloop.corpus.document import Document
from spanloop.corpus.formats import cmeie, jsonl, spert, text
from spanloop.corpus.formats.files import DEFAULT_ENCODING, FormatError, InputFile
from spanloop.corpus.formats.notes import Notes
from spanloop.corpus.formats.recognise import recognise

__all__ = ["READERS", "FormatError", "InputFile", "Notes", "Reader", "read_documents"]

Reader = Callable[[InputFile], Iterator[Document]]

READERS: Mapping[str, Reader] = {
    "jsonl": jsonl.read,
    "cmeie": cmeie.read,
    "spert": spert.read,
    "text": text.read,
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
    yield from readers[format](file)
    if notes is None:
        file.notes.log()
