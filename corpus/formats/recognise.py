"""Tell a file's format from what is in it."""

import re
from itertools import islice

from spanloop.corpus.formats.files import FormatError, InputFile

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*["}]|\s*\[\s*\]\s*$')


def _json_format(file: InputFile) -> str:
    # Unlabelled records look alike in several formats, so read on until one has labels.
    for _, record in file.records():
        if "spans" in record or "reviewed" in record:
            return "jsonl"
        if "spo_list" in record:
            return "cmeie"
        if "tokens" in record and "text" not in record:
            return "spert"
    return "jsonl"


def recognise(file: InputFile) -> str:
    if file.path.is_dir():
        return "text"
    if file.path.exists() and not file.path.is_file():
        raise FormatError(f"{file.path} can be read only once; name its format with --from")
    head = "".join(islice(file.pieces(1 << 16), 200))
    if file.path.suffix.lower() in (".json", ".jsonl", ".ndjson") or _JSON_START.match(head):
        return _json_format(file)
    return "text"
