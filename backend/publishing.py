"""Put windows at the head of Label Studio's queue, while people annotate.

With uncertainty sampling, Label Studio serves the task with the lowest score among the predictions
tagged with the backend's title. Nothing here deletes or rewrites a task or a prediction: either
would make an open task's submit fail.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spanloop.backend.labeling import LabelingConfig
from spanloop.backend.results import to_result
from spanloop.backend.snapshot import Snapshot
from spanloop.backend.state import ProjectState, Status
from spanloop.backend.studio import Project, Studio, StudioError
from spanloop.backend.tasks import BATCH_KEY, Task, stop_data, window_data
from spanloop.corpus import Document
from spanloop.corpus.document import overlap
from spanloop.loop.asks import Ask

_LAST_RANK = 1.0
# An import whose answer never came can still land, after as long as a busy import takes.
_LATE_IMPORT_SECONDS = 60


def rank_score(tick: int, position: int) -> float:
    """A later tick (Unix seconds) sorts before all of an earlier one, so older rounds sink by themselves.

    Powers of two keep every score exact in a float.
    """
    return _LAST_RANK - tick / 2**33 + position / 2**49


def still_open(asks: Sequence[Ask], before: Snapshot, now: Snapshot) -> list[Ask]:
    """Leave out what was answered, skipped, edited or deleted while the round ran."""
    return [
        ask
        for ask in asks
        if ask.document_id in now.sources
        and now.pool[ask.document_id].document.text == before.pool[ask.document_id].document.text
        and not any(overlap(ask.window, closed) for closed in now.pool[ask.document_id].closed)
    ]


@dataclass(frozen=True)
class Publisher:
    """Safe to run again after a failure or a kill at any point."""

    studio: Studio
    project: Project
    config: LabelingConfig
    state: ProjectState
    status: Status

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

    def _import(self, datas: Sequence[dict[str, Any]]) -> list[int]:
        """Ranks go separately: under load, an import loses the predictions that come with it."""
        if not datas:
            return []
        self.status.importing = True
        self.state.save_status(self.status)
        tasks = [{"data": self.config.completed(data) | {BATCH_KEY: self.status.rank_tick}} for data in datas]
        try:
            task_ids = self.studio.import_tasks(self.project.id, tasks)
        except StudioError as error:
            # Only a gateway, or a dead connection, leaves the outcome open.
            self.status.importing = error.status in (None, 502, 504)
            raise
        self.status.importing = False
        return task_ids

    def publish(self, snapshot: Snapshot, asks: Sequence[Ask], suggestions: Mapping[str, Document]) -> None:
        """Rank the asks in order, creating a task for each that has none."""
        studio, status = self.studio, self.status
        status.rank_tick, status.ranked = max(int(time.time()), status.rank_tick + 1), []
        asks, overtaken = self._make_room(snapshot, asks)
        if not asks:
            return
        existing = snapshot.parked | snapshot.waiting
        task_ids = {ask: existing[ask].id for ask in asks if ask in existing}
        for ask in task_ids.keys() - snapshot.waiting.keys():
            studio.set_overlap(task_ids[ask], self.project.overlap)

        new = [ask for ask in asks if ask not in task_ids]
        datas = [
            window_data(snapshot.sources[ask.document_id], suggestions[ask.document_id].text, ask.window)
            for ask in new
        ]
        # Past its last ranked task Label Studio serves random ones, which repeat text that is already
        # labelled. A ranked task that can never be served ends the queue instead.
        if snapshot.stop is None:
            *new_ids, stop_id = self._import([*datas, stop_data(snapshot.sources[asks[0].document_id])])
        else:
            new_ids, stop_id = self._import(datas), snapshot.stop.id
        task_ids |= zip(new, new_ids, strict=True)
        studio.set_overlap(stop_id, 0)  # Every time: a recount can undo it without a trace.

        # The table view pre-fills from the rank, so the rank carries the suggestions too.
        ranks: list[dict[str, Any]] = [
            {
                "task": task_ids[ask],
                "score": rank_score(status.rank_tick, position),
                "result": to_result(suggestions[ask.document_id], self.config.field, ask.window),
            }
            for position, ask in enumerate(asks)
        ]
        ranks.append({"task": stop_id, "score": _LAST_RANK, "result": []})
        studio.import_predictions(
            self.project.id, [rank | {"model_version": status.rank_tag} for rank in ranks]
        )
        status.ranked = [task_ids[ask] for ask in asks]
        status.ranked_under = status.rank_tag
        for task in overtaken:
            studio.set_overlap(task.id, 0)

    def _make_room(self, snapshot: Snapshot, asks: Sequence[Ask]) -> tuple[list[Ask], list[Task]]:
        """Where an ask overlaps a waiting window, the window goes, unless someone has begun it."""
        asks_of: dict[str, list[Ask]] = {}
        for ask in asks:
            asks_of.setdefault(ask.document_id, []).append(ask)
        rivals = {
            old: [
                ask
                for ask in asks_of.get(old.document_id, ())
                if ask != old and overlap(old.window, ask.window)
            ]
            for old in snapshot.waiting
        }
        drafted = self.studio.drafted(self.project.id) if any(rivals.values()) else set()
        dropped = {ask for old, task in snapshot.waiting.items() if task.id in drafted for ask in rivals[old]}
        overtaken = [task for old, task in snapshot.waiting.items() if set(rivals[old]) - dropped]
        return [ask for ask in asks if ask not in dropped], overtaken

    def park_spent(self, snapshot: Snapshot) -> None:
        """Stop serving windows that are no longer worth an answer. An open one can still be submitted."""
        drafted = self.studio.drafted(self.project.id) if snapshot.spent else set()
        for task in snapshot.spent:
            if task.is_skipped or task.id not in drafted:
                self.studio.set_overlap(task.id, 0)
        if (stop := snapshot.stop) and (stop.is_labeled or not stop.is_parked):
            self.studio.set_overlap(stop.id, 0)
