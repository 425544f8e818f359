"""Tell a file's format from what is in it."""

import re
from itertools import islice

from spanloop.corpus.formats import conll, pubtator, role_tags
from spanloop.corpus.formats.files import FormatError, InputFile, Record
from spanloop.corpus.formats.sheets import TEXT_HEADINGS
from spanloop.corpus.formats.tables import TABLE_SUFFIXES, heading, table_rows
from spanloop.corpus.formats.text import files_under

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*["}]|\s*\[\s*\]\s*$')
_HEAD_LINES = 2000
# Read as text, these would silently give a document for each line of markup or noise.
_UNREADABLE = (".xls", ".ods", ".doc", ".docx", ".pdf", ".rtf", ".xml", ".html", ".zip", ".gz", ".parquet")


def _record_format(file: InputFile, record: Record) -> str | None:
    if "predicate" in record and "subject_type" in record and "text" not in record:
        raise FormatError(
            f"{file.path} is a CMeIE schema, with no texts; give it to `spanloop import --schema`"
        )
    if isinstance(record.get("data"), dict) and ("text" not in record or "annotations" in record):
        return "label-studio"
    if "annotation_id" in record and "annotator" in record:
        return "label-studio"
    if "spans" in record:
        return "jsonl"
    if "spo_list" in record:
        return "cmeie"
    if "tokens" in record and ("text" not in record or "entities" in record):
        return "spert"
    labels = record.get("label", record.get("labels"))
    if "entities" in record or (isinstance(labels, list) and labels and isinstance(labels[0], list | dict)):
        return "doccano"
    return None


def _tagged_format(lines: list[str]) -> str | None:
    pairs = [line.pair for line in conll.split_lines(enumerate(lines)) if line.text]
    tags = [pair[1] for pair in pairs if pair and len(pair[0]) < 100]
    # A few broken lines are for the reader to name.
    if len(tags) <= 0.8 * len(pairs) or not any(tag == "O" or tag[2:] for tag in tags):
        return None
    labels = [tag[2:] for tag in tags if tag != "O"]
    return "role-tags" if labels and all(map(role_tags.ROLE.fullmatch, labels)) else "conll"


def _table_format(file: InputFile) -> str:
    rows = islice(table_rows(InputFile(file.path, file.encoding), ("annotation_id", *TEXT_HEADINGS)), 50)
    exported = any({"annotation_id", "annotator"} <= set(map(heading, row.cells)) for row in rows)
    return "label-studio" if exported else "csv"


def recognise(file: InputFile) -> str:
    path, suffix = file.path, file.path.suffix.lower()
    if path.is_dir():
        return "brat" if any(inner.suffix.lower() == ".ann" for inner in files_under(path)) else "text"
    if path.exists() and not path.is_file():
        raise FormatError(f"{path} can be read only once; name its format with --from")
    if suffix in _UNREADABLE:
        raise FormatError(f"{path}: {suffix} files cannot be read; save the texts as .txt, .csv or .xlsx")
    if suffix == ".ann" or (suffix == ".txt" and path.with_suffix(".ann").exists()):
        return "brat"
    if suffix == ".xlsx":
        return _table_format(file)
    lines = [line.rstrip("\n") for line in islice(file.pieces(1 << 12), _HEAD_LINES) if line.strip()]
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match("".join(lines[:3])):
        # Unlabelled records look alike in several formats, so read on until one has labels.
        return next(filter(None, (_record_format(file, record) for _, record in file.records())), "jsonl")
    if lines and pubtator.PASSAGE.fullmatch(lines[0].strip()):
        return "pubtator"
    # A spreadsheet that is saved as text has tabs between its headings.
    cells = [cell for line in lines[:5] if "\t" in line for cell in line.split("\t")]
    is_table = suffix in TABLE_SUFFIXES or any(
        heading(cell) in TEXT_HEADINGS for cell in cells if cell.isascii()
    )
    return _tagged_format(lines) or (_table_format(file) if is_table else "text")
