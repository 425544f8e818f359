"""Label Studio's CSV and JSON-MIN exports: an annotation a row, with spans but no relations."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from spanloop.backend.labeling import CONTEXT_LABEL, LabelingConfig
from spanloop.backend.tasks import COMPANIONS_KEY, HELD_OUT_KEY, QUESTION_KEY, Task
from spanloop.backend.transfer.from_tasks import leave_out
from spanloop.backend.transfer.survey import quoted_from, strings
from spanloop.corpus.document import overlap
from spanloop.corpus.formats import FormatError, InputFile, Notes
from spanloop.corpus.formats.files import Record, whole_number
from spanloop.corpus.formats.tables import find_header, table_rows

_FLAT_KEYS = ("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time")
_NUMBERS = ("id", "source_task", "window_start", "window_end")
_REGIONS = re.compile(r'\s*\[\s*\{\s*"(?:start|end|text|labels)"')


def table_records(file: InputFile) -> Iterator[tuple[int, Record]]:
    columns, rows = find_header(table_rows(file, ["annotation_id"]), ["annotation_id"])
    if not columns:
        raise FormatError(f"{file.path} has no annotation_id column, as Label Studio's has; drop --from")
    controls: set[str] = set()
    plain: dict[str, int] = {}  # by column, the first row in which it holds something else than regions
    for row in rows:
        record: Record = {name: row.cell(column) for name, column in columns.items()}
        if "id" in record and type(whole_number(record["id"])) is not int:
            leave_out(file.place(row.number), "its id is not a number", file.notes)
            continue
        for name, cell in record.items():
            if name in _NUMBERS:
                record[name] = whole_number(cell)
            elif name in (QUESTION_KEY, HELD_OUT_KEY, COMPANIONS_KEY):
                with suppress(ValueError, RecursionError):
                    record[name] = json.loads(cell)
            elif _REGIONS.match(cell):
                controls.add(name)
                with suppress(ValueError, RecursionError):
                    record[name] = json.loads(cell)
            if isinstance(record[name], str) and cell.strip() not in ("", "[]"):
                plain.setdefault(name, row.number)
        # A damaged cell would otherwise read as a text with no entities.
        for name in controls.intersection(plain):
            raise file.error(plain[name], f"{name} is not a JSON list of regions; export the project again")
        yield row.number, record


def nest(record: Record, config: LabelingConfig | None, notes: Notes) -> Record:
    """The task of a CSV or JSON-MIN row, in which data and each control's regions lie side by side."""
    controls = {
        key: values
        for key, values in record.items()
        if isinstance(values, list) and all(isinstance(value, dict) and "labels" in value for value in values)
    }
    data = {key: value for key, value in record.items() if key not in controls and key not in _FLAT_KEYS}
    texts = dict(strings(data))
    result = []
    for control, values in controls.items():
        names = Counter(path for value in values for path in quoted_from(value, texts))
        name = max(names, key=names.__getitem__, default="text")
        for field in config.fields if config else ():
            if control in (*field.control_of.values(), field.context_control):
                name = field.name
        result += [{"type": "labels", "from_name": control, "to_name": name, "value": one} for one in values]
    # A row does not say who drew a region, and one in a window's grey is most often a suggestion.
    if window := Task(id=0, data=data).window:
        for region in result:
            region["origin"] = "prediction"
            value = region["value"]
            with suppress(TypeError, KeyError):
                in_grey = value["labels"] != [CONTEXT_LABEL] and not overlap(
                    (value["start"], value["end"]), window
                )
                notes.add(
                    "spans outside their window, left out (the JSON export tells whose they are)", "", in_grey
                )
    annotation: Record = {"result": result}
    with suppress(ValueError, TypeError):
        annotation |= {"updated_at": datetime.fromisoformat(record.get("updated_at", ""))}
    annotated = result or record.get("annotation_id") not in (None, "")
    return {"id": record.get("id"), "data": data, "annotations": [annotation] if annotated else []}
