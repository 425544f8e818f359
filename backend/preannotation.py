"""Pre-annotate tasks in the background, where Label Studio's "Retrieve predictions" has only 100 s.

An order is a file that lists task ids, or none for the whole project. Jobs work it off a slice at a time.
"""

import json
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from spanloop.backend.labeling import LabelingConfig
from spanloop.backend.portions import portions
from spanloop.backend.results import Result, to_result
from spanloop.backend.state import Preannotation, ProjectState, StateError, Status, write_atomically
from spanloop.backend.suggestions import Predict, Suggester
from spanloop.corpus import Document
from spanloop.loop.learning import digest

if TYPE_CHECKING:
    from spanloop.backend.snapshot import Snapshot
    from spanloop.backend.studio import Studio

logger = logging.getLogger(__name__)

STAGE = "pre-annotating"
# Each import of predictions makes Label Studio recount the project, and no round starts during a slice.
_SLICE_TASKS, _SLICE_CHARACTERS = 5000, 200_000


def as_prediction(document: Document, result: Result, version: str) -> dict[str, Any]:
    scores = [1.0 if span.score is None else span.score for span in document.spans]
    return {"result": result, "score": round(fmean(scores), 4) if scores else 0.0, "model_version": version}


def _orders(state: ProjectState) -> list[Path]:
    return sorted(state.folder.glob("preannotate-*.json"))


def is_ordered(state: ProjectState) -> bool:
    return bool(_orders(state))


def order(state: ProjectState, task_ids: Iterable[int] | None = None) -> None:
    """Ask for it, and return at once. To ask again for what is under way changes nothing."""
    if state.status().rank_tag is None:
        raise StateError(f"Project {state.project_id} is not connected. Run `spanloop connect` first.")
    ids = None if task_ids is None else sorted(task_ids)
    name = f"preannotate-{digest(ids)}"
    if not any(path.name.startswith(name) for path in _orders(state)):
        # A name of its own, or it would go on from where a cancelled order stopped.
        write_atomically(state.folder / f"{name}-{uuid4().hex}.json", json.dumps(ids))
    state.request("check")


def cancel(state: ProjectState) -> None:
    """A slice that is under way is still stored."""
    for path in _orders(state):
        path.unlink(missing_ok=True)


def _wanted(path: Path, snapshot: "Snapshot") -> list[int]:
    """Questions have their suggestions from their rank, and a task that someone has answered needs none."""
    try:
        ids = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return []
    sources = {
        task.id for name, task in snapshot.sources.items() if snapshot.texts[name] and not task.submitted
    }
    return sorted(sources if ids is None else sources.intersection(ids))


def work_off(
    studio: "Studio",
    state: ProjectState,
    status: Status,
    config: LabelingConfig,
    snapshot: "Snapshot",
    predict: Predict,
    report: Callable[[int, int], None],
) -> None:
    """The next slice. Safe to redo: as in Label Studio's own, a task that has this version is passed over."""
    run = status.preannotation
    for path in sorted(_orders(state), key=lambda one: run is None or one.name != run.order)[:1]:
        if run is None or run.order != path.name:
            run = status.preannotation = Preannotation(order=path.name)
        left = [task_id for task_id in _wanted(path, snapshot) if task_id > run.last_task]
        run.total = run.done + len(left)
        report(run.done, run.total)
        slices = portions(left[:_SLICE_TASKS], lambda one: len(snapshot.texts[str(one)]), _SLICE_CHARACTERS)
        if task_ids := next(slices, None):
            suggester = Suggester(state, predict)
            had = studio.predicted(state.project_id, suggester.version, task_ids[0], task_ids[-1])
            labelled = {one.document.id: one.document for one in snapshot.answered}
            names = [str(task_id) for task_id in task_ids if task_id not in had]
            known = [labelled.get(name) or Document(name, snapshot.texts[name]) for name in names]
            predictions = [
                as_prediction(one, to_result(one, config.field), suggester.version) | {"task": int(one.id)}
                for one in suggester.suggest(known, config.schema)
            ]
            added = studio.import_predictions(state.project_id, predictions) if predictions else 0
            run.added, run.refused = run.added + added, run.refused + len(predictions) - added
            run.done, run.last_task, run.version = run.done + len(task_ids), task_ids[-1], suggester.version
        state.save_status(status)
        if run.done == run.total:
            path.unlink(missing_ok=True)
            logger.info("Project %d: pre-annotated %d of %d tasks", state.project_id, run.added, run.total)
