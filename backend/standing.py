"""Where one text stands: what can be learned from it, what can be asked, and what became of its questions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from spanloop.backend.blind import answers, withhold
from spanloop.backend.fold import Folded
from spanloop.backend.tasks import Annotation, Task
from spanloop.corpus import Document, Schema, Stretch
from spanloop.corpus.document import overlap
from spanloop.loop.asks import Ask, is_open
from spanloop.loop.pool import PoolText


def window_answers(folded: Iterable[Folded]) -> list[tuple[Annotation, Ask, int]]:
    """Each answer to a window, oldest first, with the length of its text."""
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


@dataclass(slots=True)
class Standing:
    """The fields are this text's part in those of `Snapshot`."""

    item: PoolText | None = None  # None if all of it is held out
    held_out: list[Document] = field(default_factory=list)
    blind: list[Ask] = field(default_factory=list)
    waiting: dict[Ask, Task] = field(default_factory=dict)
    spent: list[Task] = field(default_factory=list)
    parked: dict[Ask, Task] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    training_tasks: int = 0
    unknown_labels: int = 0

    @classmethod
    def of(cls, folded: Folded, held: Sequence[Stretch], schema: Schema) -> Self:
        """`held` are the stretches in which any held-out sentence occurs."""
        whole, document = folded.document, schema.restrict(folded.learnable)
        answered = [task for task in folded.tasks if task.submitted]
        skipped = (folded.ask_of(task).window for task in folded.tasks if task.is_skipped)
        item = PoolText(
            document,
            # The ends of a link without a label have been answered. Asking again might never end.
            declined=(*skipped, *folded.unlabelled_ends),
            askable=folded.source is not None,
            answered=tuple(ask.window for _, ask, _ in window_answers([folded])),
        )
        standing = cls(
            held_out=list(answers(document, folded.held_out)),
            # Labels that came from elsewhere do not stand in for a blind task, unless they cover it.
            blind=[
                Ask(document.id, stretch, "blind")
                for stretch in folded.held_out
                if item.askable and stretch[0] < stretch[1] and not document.within_reviewed(*stretch)
                if not any(overlap(stretch, declined) for declined in item.declined)
            ],
            annotations={
                str(one.id): one.updated_at.isoformat() for task in answered for one in task.submitted
            },
            unknown_labels=len(whole.spans + whole.relations) - len(document.spans + document.relations),
        )
        if held:
            item = withhold(item, held)
        waiting = standing._sort_questions(folded, item, schema)
        if held != ((0, len(document.text)),):
            standing.item = replace(item, waiting=waiting)
            standing.training_tasks = sum(task.kind != "blind" for task in answered)
        return standing

    def _sort_questions(self, folded: Folded, item: PoolText, schema: Schema) -> tuple[Stretch, ...]:
        """File the unanswered ones. Returns the windows of those that wait, but for the blind."""
        waiting: list[Stretch] = []
        for task in folded.windows:
            if task.submitted:
                continue
            ask = folded.ask_of(task)
            start, end = ask.window
            if task.is_parked:
                self.parked[ask] = task
            elif ask in self.blind and ask not in self.waiting:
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
