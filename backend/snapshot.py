"""A project at one moment, in the loop's terms."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field, replace

from spanloop.backend.fold import Folded, asked_stretch, fold
from spanloop.backend.labeling import LabelingConfig
from spanloop.backend.mirror import Mirror
from spanloop.backend.tasks import BATCH_KEY, Task
from spanloop.corpus import Stretch
from spanloop.corpus.document import overlap
from spanloop.loop.asks import Ask
from spanloop.loop.pool import PoolText


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


@dataclass
class Snapshot:
    pool: dict[str, PoolText] = field(default_factory=dict)  # by document id
    sources: dict[str, Task] = field(default_factory=dict)  # by document id
    # The tasks of the windows that are in the queue.
    waiting: dict[Ask, Task] = field(default_factory=dict)
    # Windows that Label Studio would still serve, though they were skipped, doubled or overtaken.
    spent: list[Task] = field(default_factory=list)
    # Unanswered windows that are out of the queue. One that is picked again keeps its task.
    parked: dict[Ask, Task] = field(default_factory=dict)
    stop: Task | None = None
    batches: set[int] = field(default_factory=set)
    # When each annotation was last changed, by its id.
    annotations: dict[str, str] = field(default_factory=dict)
    notes: Counter[str] = field(default_factory=Counter)

    @classmethod
    def read(cls, mirror: Mirror, config: LabelingConfig) -> "Snapshot":
        snapshot = cls()
        for tasks in mirror.groups():
            snapshot.stop = snapshot.stop or next((task for task in tasks if task.is_stop), None)
            snapshot.batches.update(batch for task in tasks if type(batch := task.data.get(BATCH_KEY)) is int)
            snapshot.notes["tasks that Label Studio fails to send (`export` names them)"] += tasks[
                0
            ].unreadable
            for folded in fold(tasks, config, snapshot.notes):
                snapshot._add(folded, config)
        return snapshot

    def _add(self, folded: Folded, config: LabelingConfig) -> None:
        document = config.schema.restrict(folded.document)
        self.notes["spans and relations with a label that the config lacks, not trained on"] += len(
            folded.document.spans + folded.document.relations
        ) - len(document.spans + document.relations)
        for task in folded.tasks:
            self.annotations |= {str(one.id): one.updated_at.isoformat() for one in task.submitted}

        if folded.source:
            self.sources[document.id] = folded.source
        declined = tuple(asked_stretch(task, document.text) for task in folded.tasks if task.is_skipped)
        item = PoolText(document, declined, askable=folded.source is not None)

        waiting: list[Stretch] = []
        for task in folded.windows:
            if task.submitted:
                continue
            start, end = window = asked_stretch(task, document.text)
            if task.is_parked:
                self.parked[Ask(document.id, window)] = task
            elif (
                not item.askable
                or start == end
                or any(overlap(window, taken) for taken in (*item.closed, *waiting))
            ):
                self.spent.append(task)
            else:
                waiting.append(window)
                self.waiting[Ask(document.id, window)] = task
        self.pool[document.id] = replace(item, waiting=tuple(waiting))

    def changes_since(self, annotations: dict[str, str]) -> int:
        """How many annotations were added, edited or deleted."""
        return len({key for key, _ in self.annotations.items() ^ annotations.items()})

    @property
    def texts_digest(self) -> str:
        return digest([(name, self.pool[name].document.text) for name in self.sources])
