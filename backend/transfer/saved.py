"""Label Studio's files: its JSON export in and out, and its CSV and JSON-MIN exports in."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ValidationError

from spanloop.backend.labeling import CONTEXT_LABEL, LabelingConfig, TextField
from spanloop.backend.mirror import Mirror
from spanloop.backend.results import to_result
from spanloop.backend.tasks import Task, window_data
from spanloop.backend.transfer.from_tasks import fold_groups, leave_out
from spanloop.backend.transfer.to_tasks import (
    annotation_result,
    plain_field,
    task_data,
    windows,
    without_suggestions,
)
from spanloop.corpus import Document, Schema
from spanloop.corpus.formats import FormatError, InputFile, Notes
from spanloop.corpus.formats.files import Record, json_list
from spanloop.corpus.formats.labels import is_suggested
from spanloop.corpus.formats.tables import TABLE_SUFFIXES, find_header, table_rows

_ADDRESS = re.compile(r"\s*(?:(?:https?|s3|gs|azure-blob|file)://\S+|/(?:data|tasks|storage-data)/\S+)\s*")
_CONTEXT_CONTROL = re.compile(f"(?:spanloop_)*{CONTEXT_LABEL}")
_FLAT_KEYS = ("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time")
_BATCH = 1000


def _strings(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Each string in a task's data, with the path by which a config would name it."""
    if isinstance(value, str):
        yield "text" if path == "$undefined$" else path, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _strings(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _strings(item, f"{path}[{index}]")


def _quoted_from(value: Record, texts: dict[str, str]) -> list[str]:
    """The paths of the texts that have a region's quoted text at its offsets."""
    start, end = value.get("start"), value.get("end")
    if type(start) is not int or type(end) is not int:
        return []
    return [path for path, text in texts.items() if text[start:end] and text[start:end] == value.get("text")]


class _Survey:
    """An export does not hold its labeling config, so work out from the tasks what folding needs of it."""

    def __init__(self) -> None:
        self.paths: Counter[str] = Counter()
        self.regions: Counter[str] = Counter()  # by Text tag
        self.votes: dict[str, Counter[str]] = {}  # by Text tag: the paths that its regions quote
        self.context: dict[str, str] = {}  # by Text tag
        self.relations: dict[str, None] = {}

    def add(self, task: Task) -> None:
        texts = dict(_strings(task.data))
        self.paths.update(texts.keys())
        for item in (item for annotation in task.submitted for item in annotation.result):
            value, name, control = item.get("value"), str(item.get("to_name")), str(item.get("from_name"))
            if item.get("type") == "relation" and isinstance(item.get("labels"), list):
                self.relations |= dict.fromkeys(label for _, label in _strings(item["labels"]) if label)
            elif item.get("type") == "labels" and isinstance(value, dict):
                self.regions[name] += 1
                if "text" in value:
                    self.votes.setdefault(name, Counter()).update(_quoted_from(value, texts))
                if value.get("labels") == [CONTEXT_LABEL] and _CONTEXT_CONTROL.fullmatch(control):
                    self.context[name] = control

    def _path(self, name: str, file: InputFile) -> str:
        if votes := self.votes.get(name):
            return max(votes, key=lambda path: (votes[path], path == name))
        if name in self.paths:
            return name
        if name not in self.votes and ("text" in self.paths or len(self.paths) == 1):
            return "text" if "text" in self.paths else next(iter(self.paths))
        raise FormatError(
            f"{file.path}: cannot tell which of {list(self.paths)!s:.200} is the text {name!r}; "
            "name it with --text-key, or give the project's labeling config with --config"
        )

    def config(self, file: InputFile) -> LabelingConfig:
        # Windows are cut from one text, and it comes first.
        names = sorted(self.regions, key=lambda name: (name not in self.context, -self.regions[name]))
        if file.text_key and file.text_key not in self.paths:
            raise FormatError(
                f"{file.path}: no task has {file.text_key!r}; choose from {list(self.paths)!s:.200}"
            )
        fields = []
        for name in names or ["text"]:
            path = file.text_key if file.text_key and not fields else self._path(name, file)
            fields.append(TextField(name, f"${path}", {}, self.context.get(name)))
        return LabelingConfig(tuple(fields), tuple(self.relations))


def _table_records(file: InputFile) -> Iterator[tuple[int, Record]]:
    columns, rows = find_header(table_rows(file, ["annotation_id"]), ["annotation_id"])
    if not columns:
        raise FormatError(
            f"{file.path} has no annotation_id column, so it is no Label Studio export; drop --from"
        )
    for row in rows:
        record: Record = {name: row.cell(column) for name, column in columns.items()}
        for name, cell in record.items():
            if name in _FLAT_KEYS:
                record[name] = cell.strip()
            if name in ("id", "source_task", "window_start", "window_end"):
                with suppress(ValueError, OverflowError):
                    record[name] = int(float(cell))
            elif re.match(r'\s*\[\s*\{\s*"', cell):
                try:
                    record[name] = json.loads(cell)
                except (ValueError, RecursionError) as error:
                    raise file.error(
                        row.number, f"{name} is not whole JSON; export the project again"
                    ) from error
        yield row.number, record


def _nest(record: Record, config: LabelingConfig | None) -> Record:
    """The task of a CSV or JSON-MIN row, in which data and each control's regions lie side by side."""
    controls = {
        key: values
        for key, values in record.items()
        if isinstance(values, list) and all(isinstance(value, dict) and "labels" in value for value in values)
    }
    data = {key: value for key, value in record.items() if key not in controls and key not in _FLAT_KEYS}
    texts = dict(_strings(data))
    result = []
    for control, values in controls.items():
        names = Counter(path for value in values for path in _quoted_from(value, texts))
        name = max(names, key=names.__getitem__, default="text")
        for field in config.fields if config else ():
            if control in (*field.control_of.values(), field.context_control):
                name = field.name
        result += [{"type": "labels", "from_name": control, "to_name": name, "value": one} for one in values]
    annotation: Record = {"result": result}
    with suppress(ValueError, TypeError):
        annotation |= {"updated_at": datetime.fromisoformat(record.get("updated_at", ""))}
    annotated = result or record.get("annotation_id") not in (None, "")
    return {"id": record.get("id"), "data": data, "annotations": [annotation] if annotated else []}


def _tasks(file: InputFile, config: LabelingConfig | None) -> Iterator[tuple[int, Task]]:
    records = _table_records(file) if file.path.suffix.lower() in TABLE_SUFFIXES else file.records()
    for position, (line, record) in enumerate(records, 1):
        if "data" not in record or "annotation_id" in record:
            file.notes.add("rows of a CSV or JSON-MIN export, which has no relations (JSON has)")
            record = _nest(record, config)
        if type(record.get("id")) is not int or not 0 <= record["id"] < 2**63:
            record["id"] = position
        try:
            task = Task.model_validate({key: value for key, value in record.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            leave_out(file.place(line), f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}", file.notes)
            continue
        if record.get("predictions") and not task.submitted:
            file.notes.add("tasks with predictions only, read as unlabelled", f"task {task.id}")
        yield line, task


def _load(file: InputFile, config: LabelingConfig | None, mirror: Mirror) -> LabelingConfig:
    """Windows can lie anywhere in the file, so tasks are gathered on disk."""
    survey = _Survey()
    seen: set[int] = set()
    tasks = _tasks(file, config)
    while batch := list(islice(tasks, _BATCH)):
        fresh: dict[int, Task] = {}
        for line, task in batch:
            survey.add(task)
            if task.id in seen:
                # A flat export has a row for each annotation.
                stored = {one.id: one for one in mirror.group(task.source_id)} | fresh
                if task.id not in stored or stored[task.id].data != task.data:
                    remedy = "keep each project's export in a file of its own"
                    raise file.error(line, f"another task has the id {task.id}; {remedy}")
                task.annotations[:0] = stored[task.id].annotations
            seen.add(task.id)
            fresh[task.id] = task
        mirror.put(fresh.values())
    return config or (survey.config(file) if seen else LabelingConfig((plain_field(()),)))


def read(file: InputFile, config: LabelingConfig | None = None) -> Iterator[Document]:
    with TemporaryDirectory() as folder, Mirror(Path(folder, "tasks.sqlite")) as mirror:
        texts = addresses = 0
        for document, _ in fold_groups(mirror.groups(), _load(file, config, mirror), file.notes):
            if config is None and _ADDRESS.fullmatch(document.text):
                addresses += 1
                file.notes.add("tasks that hold an address and not a text, left out", f"task {document.id}")
            else:
                texts += 1
                yield document
        if addresses and not texts:
            raise FormatError(
                f"{file.path}: the tasks load their text from a URL, so the file does not hold it; "
                "put each text in the place of its address"
            )


def _records(documents: Iterable[Document], notes: Notes) -> Iterator[Record]:
    ids = count(1)
    for document in documents:
        field = plain_field(Schema.of([document]).entities)
        known = without_suggestions(document)
        annotations = [{"result": annotation_result(known, field)}]
        task_id = next(ids)
        source = Task(id=task_id, data=task_data(known, "text", task_id))
        whole = known.is_fully_reviewed and known.is_labelled
        record: Record = {"id": task_id, "data": source.data, "annotations": annotations if whole else []}
        if is_suggested(document):
            record["predictions"] = [{"model_version": "spanloop", "result": to_result(document, field)}]
        yield record
        for window in windows(known):
            yield {
                "id": next(ids),
                "data": window_data(source, known.text, window),
                "annotations": annotations,
            }
        notes.add("partly reviewed documents, written as window tasks", count=bool(windows(known)))


def write(documents: Iterable[Document], notes: Notes) -> Iterator[str]:
    return json_list(_records(documents, notes))
