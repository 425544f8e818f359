"""A project at one moment, in the loop's terms."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from spanloop.backend.blind import HeldOutText, answers, withhold
from spanloop.backend.fold import Folded, fold
from spanloop.backend.labeling import LabelingConfig
from spanloop.backend.mirror import Mirror
from spanloop.backend.tasks import BATCH_KEY, Annotation, Task
from spanloop.corpus import Document, Schema, Stretch
from spanloop.corpus.document import overlap
from spanloop.loop.asks import Ask, is_open
from spanloop.loop.cost import Timing
from spanloop.loop.learning import digest
from spanloop.loop.pool import PoolText


def _oldest_first(folded: Iterable[Folded]) -> list[tuple[Annotation, Ask, int]]:
    """Each answer to a window, with the length of its text."""
    found = (
        (annotation, one.ask_of(task), len(one.document.text))
        for one in folded
        for task in one.windows
        if task.kind == "window"
        for annotation in task.submitted
    )
    return sorted(found, key=lambda answer: (answer[0].updated_at, answer[0].id))


def _fits(ask: Ask, schema: Schema) -> bool:
    return ask.label in (None, *schema.relations) and all(key[2] in schema.entities for key in ask.spans)


@dataclass
class Snapshot:
    # By document id, what may be learned from and asked about: nothing that is held out.
    pool: dict[str, PoolText] = field(default_factory=dict)
    sources: dict[str, Task] = field(default_factory=dict)  # by document id
    texts: dict[str, str] = field(default_factory=dict)  # by document id
    answered: list[Folded] = field(default_factory=list)  # whole, held out or not
    # The held-out sentences: all of them, the labelled ones, and those that are still to be asked.
    held_out_text: HeldOutText = field(default_factory=lambda: HeldOutText(()))
    held_out: list[Document] = field(default_factory=list)
    blind: list[Ask] = field(default_factory=list)
    # The tasks of the questions that are in the queue.
    waiting: dict[Ask, Task] = field(default_factory=dict)
    # Questions that Label Studio would still serve, though they were skipped, doubled or overtaken.
    spent: list[Task] = field(default_factory=list)
    # Unanswered questions that are out of the queue. One that is picked again keeps its task.
    parked: dict[Ask, Task] = field(default_factory=dict)
    stops: dict[int, Task] = field(default_factory=dict)  # by project
    batches: set[int] = field(default_factory=set)
    # When each annotation was last changed, by its id.
    annotations: dict[str, str] = field(default_factory=dict)
    training_tasks: int = 0
    notes: Counter[str] = field(default_factory=Counter)

    @classmethod
    def read(cls, mirror: Mirror, config: LabelingConfig) -> "Snapshot":
        snapshot = cls()
        texts: list[Folded] = []
        for tasks in mirror.groups():
            for task in tasks:
                if task.is_stop:
                    snapshot.stops.setdefault(task.project, task)
            snapshot.batches.update(batch for task in tasks if type(batch := task.data.get(BATCH_KEY)) is int)
            snapshot.notes["tasks that Label Studio fails to send (`export` names them)"] += tasks[
                0
            ].unreadable
            texts += fold(tasks, config, snapshot.notes)
        sentences = (one.document.text[start:end] for one in texts for start, end in one.held_out)
        snapshot.held_out_text = HeldOutText(sentences)
        for folded in texts:
            snapshot._add(folded, config.schema)
        # A sentence that was imported twice is scored once.
        snapshot.held_out = list({document.text: document for document in snapshot.held_out}.values())
        return snapshot

    def _add(self, folded: Folded, schema: Schema) -> None:
        document = schema.restrict(folded.document)
        self.notes["spans and relations with a label that the config lacks, not trained on"] += len(
            folded.document.spans + folded.document.relations
        ) - len(document.spans + document.relations)
        answered = [task for task in folded.tasks if task.submitted]
        for task in answered:
            self.annotations |= {str(one.id): one.updated_at.isoformat() for one in task.submitted}
        if answered:
            self.answered.append(folded)
        self.texts[document.id] = document.text
        if folded.source:
            self.sources[document.id] = folded.source

        item = PoolText(
            document,
            declined=tuple(folded.ask_of(task).window for task in folded.tasks if task.is_skipped),
            askable=folded.source is not None,
            answered=tuple(ask.window for _, ask, _ in _oldest_first([folded])),
        )
        self.held_out += answers(document, folded.held_out)
        # Labels that came from elsewhere meanwhile do not stand in for a blind task, unless they cover it.
        blind = [
            Ask(document.id, stretch, "blind")
            for stretch in folded.held_out
            if item.askable and stretch[0] < stretch[1] and not document.within_reviewed(*stretch)
            if not any(overlap(stretch, skipped) for skipped in item.declined)
        ]
        self.blind += blind
        if held := self.held_out_text.stretches(document.text):
            item = withhold(item, held)
        waiting = self._sort_questions(folded, item, blind, schema)
        if held != ((0, len(document.text)),):
            self.pool[document.id] = replace(item, waiting=waiting)
            self.training_tasks += sum(task.kind != "blind" for task in answered)

    def _sort_questions(
        self, folded: Folded, item: PoolText, blind: Sequence[Ask], schema: Schema
    ) -> tuple[Stretch, ...]:
        """File the unanswered ones. Returns the windows of those that wait, but for the blind."""
        waiting: list[Stretch] = []
        for task in folded.windows:
            if task.submitted:
                continue
            ask = folded.ask_of(task)
            start, end = ask.window
            if task.is_parked:
                self.parked[ask] = task
            elif ask in blind and ask not in self.waiting:
                self.waiting[ask] = task
            elif (
                ask.kind == "blind"
                or start == end
                or not (is_open(item, ask) and _fits(ask, schema))
                or any(overlap(ask.window, taken) for taken in waiting)
            ):
                self.spent.append(task)
            else:
                waiting.append(ask.window)
                self.waiting[ask] = task
        return tuple(waiting)

    @property
    def training(self) -> list[Document]:
        return [item.document for item in self.pool.values() if item.document.is_labelled]

    @property
    def timings(self) -> list[Timing]:
        """An answer that came through the API has no time, unless its sender gave one."""
        windows = _oldest_first(self.answered)
        return [Timing(ask.window, length, one.lead_time) for one, ask, length in windows if one.lead_time]

    def changes_since(self, annotations: dict[str, str]) -> int:
        """How many annotations were added, edited or deleted."""
        return len({key for key, _ in self.annotations.items() ^ annotations.items()})

    @property
    def texts_digest(self) -> str:
        return digest([(name, self.texts[name]) for name in self.sources])
