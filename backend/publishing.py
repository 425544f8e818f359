"""Put windows at the head of Label Studio's queue, while people annotate.

With uncertainty sampling, Label Studio serves the task with the lowest score among the predictions
tagged with the backend's title. Nothing here deletes or rewrites a task or a prediction: either
would make an open task's submit fail.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from spanloop.backend.labeling import TextField
from spanloop.backend.results import to_result
from spanloop.backend.snapshot import Snapshot
from spanloop.backend.studio import Studio
from spanloop.backend.tasks import stop_data, window_data
from spanloop.corpus import Document
from spanloop.corpus.document import overlap
from spanloop.loop.asks import Ask

_LAST_RANK = 1.0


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


def park_spent(studio: Studio, snapshot: Snapshot) -> None:
    """Stop serving windows that are no longer worth an answer. One that is open can still be submitted."""
    for task in snapshot.spent:
        studio.set_overlap(task.id, 0)


def publish(
    studio: Studio,
    project_id: int,
    snapshot: Snapshot,
    asks: Sequence[Ask],
    suggestions: Mapping[str, Document],
    *,
    field: TextField,
    tag: str,
    tick: int,
) -> None:
    """Rank the asks in order, creating a task for each that has none. Safe to repeat after a failure."""
    if not asks:
        return
    task_ids = {ask: snapshot.waiting[ask].id for ask in asks if ask in snapshot.waiting}
    new = [ask for ask in asks if ask not in task_ids]
    # Ranks go separately: under load, an import loses the predictions that come with it.
    payloads = [
        {"data": window_data(snapshot.sources[name], snapshot.pool[name].document.text, ask.window)}
        for ask in new
        for name in [ask.document_id]
    ]
    if payloads:
        task_ids |= zip(new, studio.import_tasks(project_id, payloads), strict=True)

    # Past its last ranked task Label Studio serves random ones, which repeat text that is already
    # labelled. A ranked task that can never be served ends the queue instead.
    stop = snapshot.stop
    source = snapshot.sources[asks[0].document_id]
    stop_id = stop.id if stop else studio.import_tasks(project_id, [{"data": stop_data(source)}])[0]
    studio.set_overlap(stop_id, 0)  # Every time: a change of the project's overlap resets it.

    # The table view pre-fills from the rank, so the rank carries the suggestions too.
    ranks: list[dict[str, Any]] = [
        {
            "task": task_ids[ask],
            "score": rank_score(tick, position),
            "result": to_result(suggestions[ask.document_id], field, ask.window),
        }
        for position, ask in enumerate(asks)
    ]
    ranks.append({"task": stop_id, "score": _LAST_RANK, "result": []})
    studio.import_predictions(project_id, [rank | {"model_version": tag} for rank in ranks])

    windows_of: dict[str, list[Ask]] = {}
    for ask in asks:
        windows_of.setdefault(ask.document_id, []).append(ask)
    for old, task in snapshot.waiting.items():
        if old not in task_ids and any(
            overlap(old.window, ask.window) for ask in windows_of.get(old.document_id, ())
        ):
            studio.set_overlap(task.id, 0)
