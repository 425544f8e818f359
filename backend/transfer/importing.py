"""Bring documents into a project, and make sure that their labels arrive.

Label Studio can answer 201 and drop the annotations of an import, and a window needs its source's id.
So an import goes in passes: read the project, send what it lacks, until it lacks nothing.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from spanloop.backend.fold import Folded, fold
from spanloop.backend.labeling import LabelingConfig, parse_config
from spanloop.backend.mirror import Mirror
from spanloop.backend.tasks import question_data
from spanloop.backend.transfer.to_tasks import (
    annotation_result,
    answered_questions,
    config_xml,
    label_set,
    task_data,
)
from spanloop.corpus import Document, Schema, SpanloopError
from spanloop.corpus.formats import Notes
from spanloop.loop.asks import Ask

if TYPE_CHECKING:
    from spanloop.backend.studio import Project, Studio

# Sources; windows and lost annotations; the windows' lost annotations; and a last look.
_PASSES = 4
# Small imports hold Label Studio's database only briefly, and stay far below its 250 MB limit.
_BATCH_TASKS = 500
_BATCH_CHARACTERS = 2_000_000
_SHORTEST_TITLE, _LONGEST_TITLE = 3, 50


class ImportRefused(SpanloopError):
    """The documents do not fit the project, or did not arrive."""


@dataclass
class Imported:
    added: int = 0  # documents that became new tasks
    present: int = 0  # documents whose text the project already had
    labelled: int = 0  # documents whose labels were read back and found equal


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()


def _knowledge(document: Document) -> tuple[object, ...]:
    return document.reviewed, document.tagged, document.checked_pairs, label_set(document)


def _would_overrule(known: Document, ask: Ask, labels: Document) -> bool:
    """Whether an answer adds a label where someone has said that there is none."""
    has, seen = label_set(known), known.entities_only()
    links = ((labels.spans[link.head], labels.spans[link.tail], link.label) for link in labels.relations)
    return (
        (ask.kind == "window" and known.touches_reviewed(*ask.window))
        or any(span.key not in has and seen.touches_reviewed(*span.stretch) for span in labels.spans)
        or any(
            (head.key, tail.key, label) not in has and known.is_pair_decided(head.stretch, tail.stretch)
            for head, tail, label in links
        )
    )


def check_labels(found: Schema, known: Schema, owner: str) -> None:
    missing = [f"entity {label!r}" for label in found.entities if label not in known.entities]
    missing += [f"relation {label!r}" for label in found.relations if label not in known.relations]
    if missing:
        raise ImportRefused(
            f"{owner} lacks {', '.join(missing):.1000}. Add what is missing, or pass --known-labels-only."
        )


def project_titled(studio: "Studio", title: str, schema: Schema) -> "Project":
    """The project of this title, made now if there is none, so that a command can be run again."""
    title = title.strip()
    if not _SHORTEST_TITLE <= len(title) <= _LONGEST_TITLE:
        raise ImportRefused(
            f"A title has {_SHORTEST_TITLE} to {_LONGEST_TITLE} characters, not {title!r:.80}."
        )
    with studio.calling("list the projects"):
        similar: Iterable[Any] = studio.sdk.projects.list(title=title)
        ids = [project.id for project in similar if project.title == title]
    if len(ids) > 1:
        raise ImportRefused(
            f"Projects {sorted(ids)} all have the title {title!r}. Choose one with --project."
        )
    if ids:
        return studio.project(ids[0])
    if not schema.entities:
        raise ImportRefused(
            "The files have no entity labels to make a labeling config from. Give a --schema file, "
            "or make the project in Label Studio and name it with --project."
        )
    xml = config_xml(schema)
    parse_config(xml)
    with studio.calling("create a project"):
        created = studio.sdk.projects.create(
            title=title, label_config=xml, request_options={"max_retries": 0}
        )
    assert created.id is not None
    return studio.project(created.id)


@dataclass
class _Pass:
    """One comparison of the documents with the project, which sends what is missing."""

    studio: "Studio"
    project: "Project"
    config: LabelingConfig
    mirror: Mirror
    may_send: bool
    result: Imported = field(default_factory=Imported)
    notes: Notes = field(default_factory=Notes)
    missing: int = 0
    _batch: list[dict[str, Any]] = field(default_factory=list)
    _characters: int = 0

    def run(self, documents: Iterable[Document]) -> None:
        key = self.config.field.data_keys[0]
        for position, (document, existing) in enumerate(self._matched(map(Document.settled, documents)), 1):
            if existing is None:
                self.result.added += 1
                whole = document.is_labelled and document.is_fully_reviewed
                self._add_task(task_data(document, key, position), document, annotated=whole)
            else:
                self.result.present += 1
                self._hold_out(document, existing)
                if document.is_labelled:
                    self._complete(document, existing)
        self._flush()

    def _matched(self, documents: Iterable[Document]) -> Iterator[tuple[Document, Folded | None]]:
        """A text that is in a file twice is in the project twice, so the copies pair off in order."""
        sources: dict[bytes, list[int]] = {}
        for tasks in self.mirror.groups():
            for task in tasks:
                if task.window is None and not task.is_stop:
                    sources.setdefault(_digest(self.config.field.text_of(task.data)), []).append(task.id)
        for ids in sources.values():
            ids.reverse()
        for document in documents:
            if ids := sources.get(_digest(document.text), []):
                yield document, fold(self.mirror.group(ids.pop()), self.config, Counter())[0]
            else:
                yield document, None

    def _hold_out(self, document: Document, existing: Folded) -> None:
        """A task that is already there is not rewritten: a blind task of its own holds the stretch out."""
        assert existing.source is not None
        asked = {task.window for task in existing.windows if task.kind == "blind"}
        for start, end in sorted(set(document.held_out) - set(existing.held_out) - asked):
            if start < end:
                data = question_data(existing.source, document.text, Ask(document.id, (start, end), "blind"))
                self._add_task(data, Document(document.id, document.text), annotated=False)

    def _complete(self, document: Document, existing: Folded) -> None:
        """Add a document's labels to its task, but never over what someone has labelled there."""
        known, source = existing.document, existing.source
        assert source is not None
        if _knowledge(known) == _knowledge(document):
            self.result.labelled += 1
            return
        before = self.missing
        if document.is_fully_reviewed and not known.is_labelled:
            self._annotate(source.id, document)
        elif label_set(known) <= label_set(document):
            for ask, labels in answered_questions(document).items():
                same = [
                    task
                    for task in existing.windows
                    if (task.window, task.kind, existing.ask_of(task).spans)
                    == (ask.window, ask.kind, ask.spans)
                ]
                if (
                    known.is_fully_reviewed
                    or _would_overrule(known, ask, labels)
                    or any(t.submitted for t in same)
                ):
                    continue
                if same:
                    self._annotate(same[0].id, labels)
                else:
                    self._add_task(question_data(source, document.text, ask), labels, annotated=True)
        if self.missing == before:
            self.notes.add(
                "documents that the project labels otherwise, left as they are", f"task {source.id}"
            )

    def _annotate(self, task_id: int, document: Document) -> None:
        self.missing += 1
        if self.may_send:
            result = annotation_result(document, self.config.field)
            with self.studio.calling(f"annotate task {task_id}"):
                # A failed call may have landed, and only the next pass can tell.
                self.studio.sdk.annotations.create(task_id, result=result, request_options={"max_retries": 0})

    def _add_task(self, data: dict[str, Any], document: Document, *, annotated: bool) -> None:
        self.missing += 1
        result = annotation_result(document, self.config.field)
        self._batch.append(
            {"data": self.config.completed(data), "annotations": [{"result": result}] if annotated else []}
        )
        self._characters += len(document.text) + 300 * len(result)
        if len(self._batch) >= _BATCH_TASKS or self._characters >= _BATCH_CHARACTERS:
            self._flush()

    def _flush(self) -> None:
        if self._batch and self.may_send:
            self.studio.import_tasks(self.project.id, self._batch)
        self._batch, self._characters = [], 0


def import_documents(
    studio: "Studio", project: "Project", documents: Callable[[], Iterable[Document]], notes: Notes
) -> Imported:
    """Add what the project lacks. `documents` is called once a pass, and gives people's labels only."""
    config = parse_config(project.label_config)
    if config.field.value != f"${config.field.data_keys[0]}":
        raise ImportRefused(
            f"Project {project.id} builds its text from a template or from nested data, so a plain "
            "text cannot fill it. Import its tasks in Label Studio, or make a new project with --create."
        )
    passes: list[_Pass] = []
    with TemporaryDirectory() as folder, Mirror(Path(folder, "tasks.sqlite")) as mirror:
        while not passes or passes[-1].missing:
            if len(passes) == _PASSES:
                raise ImportRefused(
                    f"{passes[-1].missing:,} tasks or annotations did not arrive in project {project.id}. "
                    "Run the command again when Label Studio is less busy. It adds nothing twice."
                )
            mirror.sync(studio, project.id)
            passes.append(_Pass(studio, project, config, mirror, may_send=len(passes) < _PASSES - 1))
            passes[-1].run(documents())
    notes.update(passes[-1].notes)
    return replace(passes[0].result, labelled=passes[-1].result.labelled)
