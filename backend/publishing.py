"""Put questions at the head of Label Studio's queues, while people annotate.

With uncertainty sampling, Label Studio serves the task with the lowest score among the predictions
tagged with the backend's title. Nothing here deletes or rewrites a question or a prediction: either
would make an open task's submit fail.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spanloop.backend.labeling import LabelingConfig, add_window_controls, parse_config
from spanloop.backend.results import question_result
from spanloop.backend.snapshot import Snapshot
from spanloop.backend.state import Link, ProjectState, Status
from spanloop.backend.studio import Project, Studio, StudioError
from spanloop.backend.tasks import BATCH_KEY, COMPANIONS_KEY, MAIN_KEY, Task, question_data, stop_data
from spanloop.corpus import Document
from spanloop.corpus.document import overlap
from spanloop.loop.asks import Ask

_LAST_RANK = 1.0
# An import whose answer never came can still land, after as long as a busy import takes.
_LATE_IMPORT_SECONDS = 60
_FOR_THE_COMPANION = ("confirm", "relations")


def rank_score(tick: int, position: int) -> float:
    """A later tick (Unix seconds) sorts before all of an earlier one, so older rounds sink by themselves.

    Powers of two keep every score exact in a float.
    """
    return _LAST_RANK - tick / 2**33 + position / 2**49


@dataclass(frozen=True)
class Queue:
    """A project in which people answer questions."""

    project: Project
    link: Link

    @property
    def config(self) -> LabelingConfig:
        return parse_config(add_window_controls(self.project.label_config))


@dataclass(frozen=True)
class Publisher:
    """Safe to run again after a failure or a kill at any point."""

    studio: Studio
    state: ProjectState
    status: Status
    queues: Sequence[Queue]  # the main project's, and then its companion's

    def _queue_of(self, ask: Ask) -> Queue:
        return self.queues[-1 if ask.kind in _FOR_THE_COMPANION else 0]

    def settle(self, read: Callable[[], Snapshot]) -> Snapshot:
        """Read the project, once an earlier import that may be under way has landed or been given up."""
        deadline = time.monotonic() + _LATE_IMPORT_SECONDS
        snapshot = read()
        while self.status.importing and self.status.rank_tick not in snapshot.batches:
            if time.monotonic() > deadline:
                break
            time.sleep(2)
            snapshot = read()
        self.status.importing = False
        return snapshot

    def _import(self, queue: Queue, datas: Sequence[dict[str, Any]]) -> list[int]:
        """Ranks go separately: under load, an import loses the predictions that come with it."""
        if not datas:
            return []
        self.status.importing = True
        self.state.save_status(self.status)
        config, marks = queue.config, {BATCH_KEY: self.status.rank_tick}
        if queue is not self.queues[0]:
            marks[MAIN_KEY] = self.state.project_id
        try:
            tasks = [{"data": config.completed(data) | marks} for data in datas]
            task_ids = self.studio.import_tasks(queue.project.id, tasks)
        except StudioError as error:
            # Only a gateway, or a dead connection, leaves the outcome open.
            self.status.importing = error.status in (None, 502, 504)
            raise
        self.status.importing = False
        return task_ids

    def publish(self, snapshot: Snapshot, asks: Sequence[Ask], suggestions: Mapping[str, Document]) -> None:
        """Rank the asks in order, each in its project, creating a task for each that has none."""
        asks, overtaken = self._make_room(snapshot, asks)
        for queue in self.queues:
            queue.link.ranked = []
        for queue in self.queues if asks else ():
            own = [ask for ask in asks if self._queue_of(ask) is queue]
            self._rank(queue, snapshot, own, suggestions, snapshot.sources[asks[0].document_id])
        for task in overtaken:
            self.studio.set_overlap(task.id, 0)

    def _rank(
        self,
        queue: Queue,
        snapshot: Snapshot,
        asks: Sequence[Ask],
        suggestions: Mapping[str, Document],
        example: Task,
    ) -> None:
        studio, status, project = self.studio, self.status, queue.project
        status.rank_tick = max(int(time.time()), status.rank_tick + 1)
        existing = snapshot.parked | snapshot.waiting
        task_ids = {
            ask: task.id for ask in asks if (task := existing.get(ask)) and task.project == project.id
        }
        for ask in task_ids.keys() - snapshot.waiting.keys():
            studio.set_overlap(task_ids[ask], project.overlap)

        new = [ask for ask in asks if ask not in task_ids]
        with_links = bool(queue.config.relations)
        datas = [
            question_data(
                snapshot.sources[one.document_id], snapshot.texts[one.document_id], one, with_links=with_links
            )
            for one in new
        ]
        # The main project names its companion before that gets a question, or the answer could go unread.
        companions = {other.project.id for other in self.queues[1:]} if queue is self.queues[0] else set()
        # Past its last ranked task Label Studio serves random ones, which repeat text that is already
        # labelled. A ranked task that can never be served ends the queue instead.
        if (stop := snapshot.stops.get(project.id)) is None:
            names = {COMPANIONS_KEY: sorted(companions)} if companions else {}
            *new_ids, stop_id = self._import(queue, [*datas, stop_data(example) | names])
        else:
            if companions.difference(stop.companions):
                studio.set_data(
                    stop.id, stop.data | {COMPANIONS_KEY: sorted({*companions, *stop.companions})}
                )
            new_ids, stop_id = self._import(queue, datas), stop.id
        task_ids |= zip(new, new_ids, strict=True)
        studio.set_overlap(stop_id, 0)  # Every time: a recount can undo it without a trace.

        # The table view pre-fills from the rank, so the rank carries the suggestions too.
        config = queue.config
        ranks: list[dict[str, Any]] = [
            {
                "task": task_ids[ask],
                "score": rank_score(status.rank_tick, position),
                "result": question_result(ask, suggestions[ask.document_id], config),
            }
            for position, ask in enumerate(asks)
        ]
        ranks.append({"task": stop_id, "score": _LAST_RANK, "result": []})
        tagged = [rank | {"model_version": queue.link.rank_tag} for rank in ranks]
        if (stored := studio.import_predictions(project.id, tagged)) != len(ranks):
            raise StudioError(
                f"Label Studio stored {stored} of {len(ranks)} ranks in project {project.id}. "
                "Its labeling config or tasks may have changed during the round."
            )
        queue.link.ranked = [task_ids[ask] for ask in asks]
        queue.link.ranked_under = queue.link.rank_tag

    def _drafted(self, tasks: Iterable[Task]) -> set[int]:
        return {one for project in {task.project for task in tasks} for one in self.studio.drafted(project)}

    def _make_room(self, snapshot: Snapshot, asks: Sequence[Ask]) -> tuple[list[Ask], list[Task]]:
        """Where an ask overlaps a waiting question, the question goes, unless someone has begun it."""
        asks_of: dict[str, list[Ask]] = {}
        for ask in asks:
            asks_of.setdefault(ask.document_id, []).append(ask)
        rivals = {
            old: [
                ask
                for ask in asks_of.get(old.document_id, ())
                if overlap(old.window, ask.window)
                and (ask != old or task.project != self._queue_of(ask).project.id)
            ]
            for old, task in snapshot.waiting.items()
        }
        drafted = self._drafted(task for old, task in snapshot.waiting.items() if rivals[old])
        dropped = {ask for old, task in snapshot.waiting.items() if task.id in drafted for ask in rivals[old]}
        overtaken = [task for old, task in snapshot.waiting.items() if set(rivals[old]) - dropped]
        return [ask for ask in asks if ask not in dropped], overtaken

    def park_spent(self, snapshot: Snapshot) -> None:
        """Stop serving questions that are no longer worth an answer. An open one can still be submitted."""
        drafted = self._drafted(snapshot.spent)
        for task in snapshot.spent:
            if task.is_skipped or task.id not in drafted:
                self.studio.set_overlap(task.id, 0)
        for stop in snapshot.stops.values():
            if stop.is_labeled or not stop.is_parked:
                self.studio.set_overlap(stop.id, 0)
