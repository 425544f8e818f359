"""Remove unanswered questions that later rounds have overtaken, and predictions that later ones have.

Label Studio shows no locks, and the submit of a task fails once it, or the prediction that it cites,
is deleted. So a task that may be open is left alone, and each is read again just before it goes.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import chain, pairwise
from typing import Any

from pydantic import BaseModel

from spanloop.backend.mirror import Mirror
from spanloop.backend.state import VERSION_PREFIX, Link, ProjectState
from spanloop.backend.studio import Studio, StudioError, task_filter
from spanloop.backend.tasks import BATCH_KEY, Task

# Few enough that hardly any time passes between reading them and deleting them.
_BATCH = 200
_KEYS = "id,data,overlap,annotations,draft_exists,predictions,model_version,created_at,updated_at"


# Label Studio tests these in the very request that deletes.
_UNTOUCHED = [
    task_filter("total_annotations", "equal", "Number", 0),
    task_filter("cancelled_annotations", "equal", "Number", 0),
    task_filter("draft_exists", "equal", "Boolean", False),
]
_HAS_SEVERAL_PREDICTIONS = task_filter("total_predictions", "greater", "Number", 1)


class _Prediction(BaseModel):
    id: int
    model_version: str | None = None
    created_at: datetime

    @property
    def is_live(self) -> bool:
        """Label Studio asked for it, as it does when it serves the task."""
        return (self.model_version or "").startswith(VERSION_PREFIX)


class _LiveTask(Task):
    draft_exists: bool  # `drafts` would list only those of the token's own user
    predictions: list[_Prediction]
    updated_at: datetime


@dataclass
class Litter:
    """What can go from one project."""

    project_id: int
    windows: dict[int, int] = field(default_factory=dict)  # by task, how many predictions go with it
    predictions: dict[int, list[int]] = field(default_factory=dict)  # by task, for tasks that stay
    kept: Counter[str] = field(default_factory=Counter)  # unanswered questions, by the reason

    @property
    def prediction_count(self) -> int:
        return sum(self.windows.values()) + sum(map(len, self.predictions.values()))


def _is_unanswered(task: Task) -> bool:
    """A question that spanloop made, and that nobody has even skipped."""
    is_ours = task.window is not None and type(task.data.get(BATCH_KEY)) is int and not task.is_stop
    return is_ours and not task.annotations


def _is_users(task: Task) -> bool:
    """It gains a prediction each time that a new model pre-annotates the project."""
    return task.window is None and not task.is_stop


@dataclass(frozen=True)
class Tidier:
    studio: Studio
    state: ProjectState
    # How long a task that was served may stay open in someone's browser.
    patience: timedelta

    def _link(self, project_id: int) -> Link:
        status = self.state.status()
        if status.companion and status.companion.project_id == project_id:
            return status.companion
        # A former companion has no queue, and its ranks were tagged like the main project's.
        return status if project_id == self.state.project_id else Link(ranked_under=status.ranked_under)

    def _read(self, project_id: int, ids: Sequence[int], *only: object) -> list[_LiveTask]:
        among = {"conjunction": "and", "items": [task_filter("id", "in_list", "Number", list(ids)), *only]}
        with self.studio.calling(f"read the tasks of project {project_id}"):
            page: Any = self.studio.sdk.tasks.list(
                project=project_id,
                query=json.dumps({"filters": among}),
                fields="all",
                include=_KEYS,
                page_size=len(ids),
            ).response
        return [_LiveTask.model_validate(task, from_attributes=True) for task in page.tasks if task.id in ids]

    def _batches(self, project_id: int, ids: Sequence[int], *only: object) -> Iterator[list[_LiveTask]]:
        for start in range(0, len(ids), _BATCH):
            yield self._read(project_id, ids[start : start + _BATCH], *only)

    def _sorter(self, project_id: int) -> Callable[[_LiveTask, Litter], None]:
        link = self._link(project_id)
        ranked, tags = set(link.ranked), {link.rank_tag, link.ranked_under} - {None}
        # Once the last round's questions are all answered, the earlier ones are what people are served.
        latest = (task for batch in self._batches(project_id, link.ranked) for task in batch)
        has_fresh = link.rank_tag is None or any(
            not task.annotations and not task.is_parked for task in latest
        )

        def sort(task: _LiveTask, litter: Litter) -> None:
            if task.annotations:
                return
            long_ago = datetime.now(UTC) - self.patience
            predictions = sorted(task.predictions, key=lambda one: one.id)
            live = [one for one in predictions if one.is_live]
            ranks = [one for one in predictions if one.model_version in tags and not one.is_live]
            pairs = (*pairwise(live), *pairwise(ranks))
            old = [one.id for one, newer in pairs if newer.created_at <= long_ago]
            if not _is_unanswered(task):
                if old and _is_users(task) and not task.draft_exists:
                    litter.predictions[task.id] = old
            elif task.kind == "blind":
                litter.kept["blind"] += 1
            elif task.draft_exists:
                litter.kept["with a draft"] += 1
            elif not task.is_parked and (task.id in ranked or not has_fresh):
                litter.kept["in the queue"] += 1
            elif live and max(task.updated_at, live[-1].created_at) > long_ago:
                litter.kept["opened lately"] += 1
            elif len(live) + len(ranks) < len(predictions):
                litter.kept["with predictions that are not spanloop's"] += 1
                if old:
                    litter.predictions[task.id] = old
            else:
                litter.windows[task.id] = len(predictions)

        return sort

    def survey(self) -> list[Litter]:
        """Of the project and its companions. It needs no lock, since `remove` looks again."""
        ids_in: dict[int, list[int]] = {self.state.project_id: []}
        sources = []
        with Mirror(self.state.mirror_path) as mirror:
            for task in chain.from_iterable(mirror.groups()):
                if _is_unanswered(task):
                    ids_in.setdefault(task.project or self.state.project_id, []).append(task.id)
                elif _is_users(task) and not task.annotations:
                    sources.append(task.id)
        found = []
        for project_id, ids in ids_in.items():
            litter = Litter(project_id)
            try:
                sort = self._sorter(project_id)
                own = sources if project_id == self.state.project_id else []
                for task in chain(
                    chain.from_iterable(self._batches(project_id, ids)),
                    chain.from_iterable(self._batches(project_id, own, _HAS_SEVERAL_PREDICTIONS)),
                ):
                    sort(task, litter)
                found.append(litter)
            except StudioError as error:
                if error.status != 404 or project_id == self.state.project_id:
                    raise
        return found

    def remove(self, planned: Litter, progress: Callable[[int], object] = lambda _: None) -> Litter:
        """Remove what was planned and is still litter, and return that. The lock keeps it unranked."""
        project_id, sdk = planned.project_id, self.studio.sdk
        removed = Litter(project_id)
        with self.state.lock():
            sort = self._sorter(project_id)
            for batch in self._batches(project_id, list(planned.windows)):
                now = Litter(project_id)
                for task in batch:
                    sort(task, now)
                self._delete(project_id, list(now.windows))
                spared = (
                    {task.id for task in self._read(project_id, list(now.windows))} if now.windows else ()
                )
                removed.windows |= {task: count for task, count in now.windows.items() if task not in spared}
                progress(len(batch))
            if self.state.status().rank_tag is not None:
                self.state.request("check")
        # These go one by one, which is too slow to hold up the project's rounds for.
        for task_id, ids in planned.predictions.items():
            now = Litter(project_id)
            for task in self._read(project_id, [task_id]):
                sort(task, now)
            for prediction_id in set(ids).intersection(now.predictions.get(task_id, ())):
                with self.studio.calling(f"delete a prediction of task {task_id}"):
                    sdk.predictions.delete(prediction_id)
                removed.predictions.setdefault(task_id, []).append(prediction_id)
            progress(1)
        return removed

    def _delete(self, project_id: int, ids: list[int]) -> None:
        # An empty selection means every task. So would a selection that got lost, but for the filter.
        if not ids:
            return
        body = {
            "selectedItems": {"all": False, "included": ids},
            "filters": {
                "conjunction": "and",
                "items": [task_filter("id", "in_list", "Number", ids), *_UNTOUCHED],
            },
        }
        with self.studio.calling(f"delete tasks of project {project_id}"):
            self.studio.sdk.actions.create(
                id="delete_tasks", project=project_id, request_options={"additional_body_parameters": body}
            )
