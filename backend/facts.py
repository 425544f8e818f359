"""A project's vetted facts, with the task, the person and the time of each answer."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from spanloop.backend.fold import fold
from spanloop.backend.labeling import LabelingConfig
from spanloop.backend.mirror import Mirror
from spanloop.backend.state import ProjectState
from spanloop.backend.tasks import Annotation, Task
from spanloop.backend.terms import TermStore
from spanloop.backend.transfer.from_tasks import fold_groups
from spanloop.corpus.formats import Notes
from spanloop.dictionary.vetted import Credit, Judged, VettedFact, vetted_facts


def _with(task: Task, annotations: Iterable[Annotation]) -> Task:
    return task.model_copy(update={"annotations": list(annotations)})


def _judged(tasks: Sequence[Task], config: LabelingConfig, project_id: int, notes: Notes) -> Iterator[Judged]:
    """The texts of one source task."""
    where = f"task {tasks[0].source_id}"
    unread = sum(annotation.is_unread for task in tasks for annotation in task.submitted)
    notes.add("annotations copied from predictions and never opened, left out", where, unread)
    tasks = [_with(task, (one for one in task.submitted if not one.is_unread)) for task in tasks]
    submissions = [(annotation, task) for task in tasks for annotation in task.annotations]
    submissions.sort(key=lambda pair: (pair[0].updated_at, pair[0].id))
    for document, field in fold_groups([tasks], config, notes) if submissions else ():
        answers = [
            (
                Credit(task.project or project_id, task.id, annotation.who, annotation.updated_at),
                folded.document,
            )
            for annotation, task in submissions
            if field.text_of(task.data) == document.text
            for folded in fold([_with(task, [annotation])], config, Counter(), field)
        ]
        judged = Judged(document, answers)
        notes.add("links that a later annotation overruled, which are no facts", where, judged.overruled)
        yield judged


def _answered(mirror: Mirror) -> Iterator[list[Task]]:
    return (tasks for tasks in mirror.groups() if any(task.submitted for task in tasks))


def mirrored_texts(mirror: Mirror, config: LabelingConfig, project_id: int, notes: Notes) -> Iterator[Judged]:
    for tasks in _answered(mirror):
        yield from _judged(tasks, config, project_id, notes)


class _Remembered:
    """What the last call worked out. Each part is replaced whole, since threads share it."""

    def __init__(self) -> None:
        self.texts: dict[int, list[Judged]] = {}
        self.facts: tuple[object, list[VettedFact]] = None, []


@lru_cache(maxsize=4)
def _remembered(folder: Path, label_config: str) -> _Remembered:
    return _Remembered()


def stored_facts(state: ProjectState) -> list[VettedFact]:
    """As the project's last job saw it. Only the texts that changed since the last call are folded."""
    if not state.mirror_path.exists():
        return []
    config, terms = state.config(), TermStore(state.folder)
    last, texts = _remembered(state.folder, repr(config)), {}
    with Mirror(state.mirror_path) as mirror:
        for tasks in _answered(mirror):
            key = hash(ascii([(task.id, task.data, task.annotations) for task in tasks]))
            texts[key] = last.texts.get(key) or list(_judged(tasks, config, state.project_id, Notes()))
    version, (last_version, facts) = (list(texts), terms.users_revision()), last.facts
    if version != last_version:
        facts = vetted_facts((text for group in texts.values() for text in group), terms.facts.among)
        last.texts, last.facts = texts, (version, facts)
    return facts
