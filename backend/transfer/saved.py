"""Label Studio's files: its JSON export in and out, and its CSV and JSON-MIN exports in."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import ValidationError

from spanloop.backend.labeling import LabelingConfig, TextField
from spanloop.backend.mirror import Mirror
from spanloop.backend.results import to_result
from spanloop.backend.tasks import Task, question_data
from spanloop.backend.transfer.flat import nest, table_records
from spanloop.backend.transfer.from_tasks import fold_groups, leave_out
from spanloop.backend.transfer.survey import ADDRESS, Survey
from spanloop.backend.transfer.to_tasks import (
    annotation_result,
    answered_questions,
    plain_field,
    task_data,
)
from spanloop.corpus import Document, Schema
from spanloop.corpus.formats import FormatError, InputFile, Notes
from spanloop.corpus.formats.files import Record, json_list, whole_number
from spanloop.corpus.formats.labels import is_suggested
from spanloop.corpus.formats.tables import TABLE_SUFFIXES

_BATCH = 1000
_FLAT = "rows of a CSV or JSON-MIN export, which has no relations (JSON has)"
_COMPANION = "companion projects, whose answers Label Studio exports apart (`spanloop export` joins them)"


def _tasks(file: InputFile, config: LabelingConfig | None) -> Iterator[tuple[int, Task]]:
    records = table_records(file) if file.path.suffix.lower() in TABLE_SUFFIXES else file.records()
    for position, (line, record) in enumerate(records, 1):
        if "data" not in record or "annotation_id" in record:
            file.notes.add(_FLAT)
            record = nest(record, config, file.notes)
        record["id"] = whole_number(record.get("id"))
        if type(record["id"]) is not int or not 0 <= record["id"] < 2**63:
            record["id"] = position
        try:
            task = Task.model_validate({key: value for key, value in record.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            leave_out(file.place(line), f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}", file.notes)
            continue
        for companion in task.companions:
            file.notes.add(_COMPANION, f"project {companion}")
        if record.get("predictions") and not task.submitted:
            file.notes.add("tasks with predictions only, read as unlabelled", f"task {task.id}")
        for value in (item.get("value") for annotation in task.annotations for item in annotation.result):
            if isinstance(value, dict):
                value |= {key: whole_number(value[key]) for key in ("start", "end") if key in value}
        yield line, task


def _load(file: InputFile, config: LabelingConfig | None, mirror: Mirror) -> Survey:
    """Windows can lie anywhere in the file, so tasks are gathered on disk."""
    survey = Survey()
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
    return survey


def read(file: InputFile, config: LabelingConfig | None = None) -> Iterator[Document]:
    with TemporaryDirectory() as folder, Mirror(Path(folder, "tasks.sqlite")) as mirror:
        survey = _load(file, config, mirror)
        if not len(mirror):
            return
        # A project that only sorts its texts into classes never looked for entities.
        spanless = not (config or survey.regions) and (survey.asks_otherwise or _FLAT in file.notes.counts)
        texts = addresses = 0
        for document, _ in fold_groups(mirror.groups(), config or survey.config(file), file.notes):
            if spanless and (document.reviewed or document.tagged):
                file.notes.add("annotated tasks read as unlabelled, since the file has no spans at all")
                document = replace(document, reviewed=(), tagged=())
            if config is None and ADDRESS.fullmatch(document.text):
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


def _record(task_id: int, data: Record, labels: Document | None, field: TextField) -> Record:
    annotations = [{"result": annotation_result(labels, field)}] if labels else []
    return {"id": task_id, "data": data, "annotations": annotations}


def _records(documents: Iterable[Document], notes: Notes) -> Iterator[Record]:
    ids = count(1)
    for document in documents:
        field = plain_field(Schema.of([document]).entities)
        known, task_id = document.without_suggestions(), next(ids)
        source = Task(id=task_id, data=task_data(known, "text", task_id))
        record = _record(
            task_id, source.data, known if known.is_fully_reviewed and known.text else None, field
        )
        if is_suggested(document):
            record["predictions"] = [{"model_version": "spanloop", "result": to_result(document, field)}]
        yield record
        parts = answered_questions(known)
        for ask, labels in parts.items():
            yield _record(next(ids), question_data(source, known.text, ask), labels, field)
        notes.add("partly reviewed documents, written as window tasks", count=bool(parts))


def write(documents: Iterable[Document], notes: Notes) -> Iterator[str]:
    return json_list(_records(documents, notes))
