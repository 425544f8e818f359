"""A job's hold on a project: its connection, its queues, and reading it."""

import json
import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

from spanloop.backend import companion, connection
from spanloop.backend.blind import HeldOutText
from spanloop.backend.mirror import Mirror
from spanloop.backend.publishing import Publisher, Queue
from spanloop.backend.settings import Settings
from spanloop.backend.snapshot import Folds, Snapshot
from spanloop.backend.state import ProjectState, Registration, Status, write_atomically
from spanloop.backend.studio import Project, Studio, StudioError
from spanloop.backend.tasks import Task
from spanloop.backend.terms import TermStore
from spanloop.corpus import Document, SpanloopError
from spanloop.loop.settings import MAX_TEXT_LENGTH

logger = logging.getLogger(__name__)


@dataclass
class _Memory:
    """What one job leaves to the next in the same process."""

    folds: Folds = field(default_factory=Folds)
    # The labels that the dictionary last learned from, and its revision afterwards.
    learned: tuple[list[Document], str] | None = None


@lru_cache(maxsize=2)
def _memory(folder: Path) -> _Memory:
    return _Memory()


@dataclass
class Visit:
    """By the holder of the project's lock."""

    studio: Studio
    project: Project
    state: ProjectState
    registration: Registration
    status: Status
    mirror: Mirror
    settings: Settings

    def __post_init__(self) -> None:
        self.queues = [Queue(self.project, self.status)]
        self.config = self.queues[0].config
        self.terms = TermStore(self.state.folder)
        # What the user has to mend, by subject. None of it stops the loop.
        self.problems: dict[str, str] = {}
        self._reported_at = 0.0

    def report(self, stage: str, done: int = 0, total: int = 0) -> None:
        is_new = not self.status.activity.startswith(stage)
        if is_new or not total or time.monotonic() - self._reported_at > 1:
            self._reported_at = time.monotonic()
            self.status.activity = f"{stage} {done}/{total}" if total else stage
            self.state.save_status(self.status)

    def is_connected(self, *, verify: bool) -> bool:
        """Whether the project still uses this backend. If so, put its settings right."""
        project, status = self.project, self.status
        if project.model_version == status.rank_tag and connection.is_adopted(project) and not verify:
            return True
        backends = self.studio.backends(project.id)
        backend = next(
            (one for one in backends if connection.is_ours(one, status) or self.registration.hosted), None
        )
        try:
            if backend:
                connection.adopt(self.studio, project, backend, status, self.registration.webhook_secret)
            else:
                status.rank_tag, status.queued_from = None, ""
        finally:
            self.state.save_status(status)
        return backend is not None

    def open_queues(self, *, verify: bool) -> None:
        """While the companion cannot be used, its questions are asked in the main project."""
        studio, status = self.studio, self.status
        self.queues = [Queue(self.project, status)]
        if status.companion and status.companion.project_id != self.registration.options.companion:
            self.mirror.sync(studio, self.project.id)
            companion.release(studio, self.project, status.companion, self.mirror)
            status.companion = None
        if self.registration.options.companion is None:
            return
        try:
            project = companion.attach(
                studio, self.project, status, self.registration, self.settings, verify=verify
            )
            assert status.companion is not None
            self.queues.append(Queue(project, status.companion))
            self.problems.pop("companion", None)
        except StudioError:
            raise
        except SpanloopError as error:
            self.problems["companion"] = f"{error} Until then, project {self.project.id} gets all the tasks."
        finally:
            self.state.save_status(status)

    @property
    def publisher(self) -> Publisher:
        return Publisher(self.studio, self.state, self.status, self.queues)

    @property
    def ranked(self) -> set[int]:
        return {task_id for queue in self.queues for task_id in queue.link.ranked}

    def is_low(self, waiting: Iterable[Task]) -> bool:
        """While the pool has more to give, refill before either queue is empty."""
        projects = [task.project for task in waiting]
        return any(
            projects.count(queue.project.id)
            <= (0 if self.status.pool_exhausted else len(queue.link.ranked) // 4)
            for queue in self.queues
            if queue.link.ranked
        )

    def read(self, *, everything: bool = False) -> Snapshot:
        status, activity = self.status, self.status.activity
        self.mirror.sync(
            self.studio, self.project.id, everything=everything, progress=partial(self.report, "reading")
        )
        snapshot = Snapshot.read(self.mirror, self.config, _memory(self.state.folder).folds)
        status.annotations, status.waiting = len(snapshot.annotations), len(snapshot.waiting)
        status.held_out_texts, status.activity = len(snapshot.held_out), activity
        return snapshot

    def catch_up(self, *, everything: bool = False) -> Snapshot:
        """Read, and do what every annotation is due at once."""
        snapshot, memory = self.read(everything=everything), _memory(self.state.folder)
        self.store_held_out(snapshot.held_out_text)
        self.publisher.park_spent(snapshot)
        users_revision = self.terms.users_revision()
        if memory.learned != (snapshot.training, self.terms.revision()):
            self.terms.learn_from(snapshot.training)
            # Terms that a user has added meanwhile are yet to be judged.
            revision = self.terms.revision()
            is_current = users_revision == self.terms.users_revision()
            memory.learned = (snapshot.training, revision) if is_current else None
        self._note(snapshot)
        return snapshot

    def store_held_out(self, held: HeldOutText) -> None:
        path, content = self.state.held_out_path, json.dumps(held.sentences)
        if not path.exists() or path.read_bytes() != content.encode():
            write_atomically(path, content)

    def _note(self, snapshot: Snapshot) -> None:
        notes = snapshot.notes.copy()
        too_long = sum(len(text) > MAX_TEXT_LENGTH for text in snapshot.texts.values())
        notes[f"texts over {MAX_TEXT_LENGTH:,} characters, not queued"] = too_long
        notes[f"tasks of a companion's own, ignored (texts go into project {self.project.id})"] = (
            self.mirror.foreign()
        )
        notes["companion projects that were deleted, with their answers"] = len(self.mirror.lost)
        for note, count in (+notes).items():
            if self.status.notes.get(note) != count:
                logger.warning("Project %d: %d %s", self.project.id, count, note)
        self.status.notes = dict(+notes)
