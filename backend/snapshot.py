"""A project at one moment, in the loop's terms. A process folds again only the texts that have changed."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b

from spanloop.backend.blind import HeldOutText, letters_of
from spanloop.backend.fold import Folded, fold
from spanloop.backend.labeling import LabelingConfig
from spanloop.backend.mirror import Mirror, load_task
from spanloop.backend.standing import Standing, window_answers
from spanloop.backend.tasks import BATCH_KEY, HELD_OUT_KEY, Task
from spanloop.corpus import Document, Schema, Stretch
from spanloop.loop.asks import Ask
from spanloop.loop.cost import Timing
from spanloop.loop.pool import PoolText, open_texts

_UNREADABLE = "tasks that Label Studio fails to send (`export` names them)"
_UNKNOWN_LABELS = "spans and relations with a label that the config lacks, not trained on"


class _Text:
    """A folded text, with what is worked out from it for as long as the same parts of it are held out."""

    __slots__ = ("digest", "folded", "held", "letters", "plain", "sentences", "standing")

    def __init__(self, folded: Folded) -> None:
        document = folded.document
        self.folded, self.letters = folded, letters_of(document.text)
        self.digest = blake2b(
            f"{document.id} {document.text}".encode(errors="replace"), digest_size=8
        ).digest()
        self.sentences = tuple(document.text[start:end] for start, end in folded.held_out)
        # Most texts of a large project have had nothing happen to them.
        is_plain = folded.source and not (folded.source.annotations or folded.windows or self.sentences)
        self.plain = PoolText(document) if is_plain else None
        self.held: tuple[Stretch, ...] | None = None
        self.standing: Standing | None = None

    def hold_out(self, held_out: HeldOutText, schema: Schema) -> None:
        if (held := held_out.stretches(self.folded.document.text, self.letters)) != self.held:
            self.standing = None if self.plain and not held else Standing.of(self.folded, held, schema)
            self.held = held


def _without_copies(task: Task) -> Task:
    """Predictions are empty in held-out text, so an unread copy of one must not pass for the truth there.

    Label Studio will not serve a blind task that has one, which thus counts as skipped.
    """
    read = [one for one in task.annotations if not one.is_unread]
    if task.kind == "blind" and not read:
        read = [one.model_copy(update={"was_cancelled": True}) for one in task.annotations]
    return task.model_copy(update={"annotations": read})


class _Group:
    """A source task with its questions, or a stop task."""

    __slots__ = ("batches", "notes", "stops", "texts")

    def __init__(self, tasks: list[Task], config: LabelingConfig) -> None:
        notes: Counter[str] = Counter()
        if any(task.kind == "blind" or HELD_OUT_KEY in task.data for task in tasks):
            tasks = list(map(_without_copies, tasks))
        self.texts = tuple(map(_Text, fold(tasks, config, notes)))
        if tasks[0].unreadable:
            notes[_UNREADABLE] += 1
        self.notes = notes or None
        self.stops = tuple(task for task in tasks if task.is_stop)
        self.batches = tuple(batch for task in tasks if type(batch := task.data.get(BATCH_KEY)) is int)


class Folds:
    """What a process remembers of a project between snapshots."""

    def __init__(self) -> None:
        self._config: LabelingConfig | None = None
        self._groups: dict[int, _Group] = {}  # by the hash of their tasks
        self._held_out: HeldOutText | None = None

    def refresh(self, mirror: Mirror, config: LabelingConfig) -> tuple[list[_Group], HeldOutText]:
        known = self._groups if config == self._config else {}
        groups = {}
        for bodies in mirror.unparsed_groups():
            key = hash(bodies)
            groups[key] = known.get(key) or _Group(list(map(load_task, bodies)), config)
        texts = [text for group in groups.values() for text in group.texts]
        sentences = sorted({sentence for text in texts for sentence in text.sentences})
        is_same = self._held_out is not None and self._held_out.sentences == sentences
        held_out, schema = (
            self._held_out if self._held_out and is_same else HeldOutText(sentences),
            config.schema,
        )
        self._held_out = None  # in case this is cut short
        for text in texts:
            if text.held is None or not is_same:
                text.hold_out(held_out, schema)
        self._config, self._groups, self._held_out = config, groups, held_out
        return list(groups.values()), held_out


@dataclass
class Snapshot:
    # By document id, what may be learned from and asked about: nothing that is held out.
    pool: dict[str, PoolText] = field(default_factory=dict)
    sources: dict[str, Task] = field(default_factory=dict)  # by document id
    texts: dict[str, str] = field(default_factory=dict)  # by document id
    texts_digest: str = ""  # of the sources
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
    def read(cls, mirror: Mirror, config: LabelingConfig, folds: Folds | None = None) -> "Snapshot":
        groups, held_out_text = (folds or Folds()).refresh(mirror, config)
        snapshot, digests = cls(held_out_text=held_out_text), []
        for group in groups:
            for stop in group.stops:
                snapshot.stops.setdefault(stop.project, stop)
            snapshot.batches.update(group.batches)
            if group.notes:
                snapshot.notes.update(group.notes)
            for text in group.texts:
                folded, name = text.folded, text.folded.document.id
                snapshot.texts[name] = folded.document.text
                if folded.source:
                    snapshot.sources[name] = folded.source
                    digests.append(text.digest)
                if text.standing:
                    snapshot._add(folded, text.standing)
                elif text.plain:
                    snapshot.pool[name] = text.plain
        snapshot.texts_digest = blake2b(b"".join(digests), digest_size=8).hexdigest()
        # A sentence that was imported twice is scored once.
        snapshot.held_out = list({document.text: document for document in snapshot.held_out}.values())
        return snapshot

    def _add(self, folded: Folded, standing: Standing) -> None:
        if standing.item:
            self.pool[folded.document.id] = standing.item
        if standing.annotations:
            self.answered.append(folded)
        self.annotations |= standing.annotations
        self.held_out += standing.held_out
        self.blind += standing.blind
        self.waiting |= standing.waiting
        self.spent += standing.spent
        self.parked |= standing.parked
        self.training_tasks += standing.training_tasks
        self.notes[_UNKNOWN_LABELS] += standing.unknown_labels

    @cached_property
    def training(self) -> list[Document]:
        return [item.document for item in self.pool.values() if item.document.is_labelled]

    @cached_property
    def open_texts(self) -> list[PoolText]:
        return open_texts(list(self.pool.values()))

    @property
    def timings(self) -> list[Timing]:
        """An answer that came through the API has no time, unless its sender gave one."""
        windows = window_answers(self.answered)
        return [Timing(ask.window, length, one.lead_time) for one, ask, length in windows if one.lead_time]

    def changes_since(self, annotations: dict[str, str]) -> int:
        """How many annotations were added, edited or deleted."""
        return len({key for key, _ in self.annotations.items() ^ annotations.items()})
