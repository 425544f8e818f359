"""Every format that can be written. Label Studio's own loads only when it is used."""

from collections.abc import Iterable, Iterator, Mapping

from spanloop.corpus import Document
from spanloop.corpus.formats import WRITERS, Notes, Writer


def _write_studio(documents: Iterable[Document], notes: Notes) -> Iterator[str]:
    from spanloop.backend.transfer import saved

    return saved.write(documents, notes)


FILE_WRITERS: Mapping[str, Writer] = {**WRITERS, "label-studio": _write_studio}

# By format, how the name of a download ends. brat is a folder, and travels as an archive.
SUFFIXES = {
    "jsonl": ".jsonl",
    "label-studio": ".json",
    "cmeie": ".cmeie.jsonl",
    "doccano": ".doccano.jsonl",
    "brat": ".brat.zip",
    "spert": ".spert.json",
    "conll": ".conll",
    "role-tags": ".role-tags.txt",
    "csv": ".csv",
}
