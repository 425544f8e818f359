"""Catch up with a project, decide whether a round is due, and publish its outcome."""

import json
import logging
import time
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING

from spanloop.backend import companion, connection
from spanloop.backend.batch import still_open, with_blind_tasks
from spanloop.backend.blind import HeldOutText
from spanloop.backend.mirror import Mirror
from spanloop.backend.publishing import Publisher, Queue
from spanloop.backend.review import refresh_review
from spanloop.backend.settings import Settings
from spanloop.backend.snapshot import Snapshot
from spanloop.backend.state import FittedCost, ProjectState, Registration, Request, Status, write_atomically
from spanloop.backend.studio import Project, Studio, StudioError
from spanloop.backend.suggestions import store_suggestions
from spanloop.backend.tasks import Task
from spanloop.backend.terms import TermStore
from spanloop.backend.training import Trainer
from spanloop.corpus import Document, SpanloopError
from spanloop.loop.cost import fit_cost
from spanloop.loop.learning import digest
from spanloop.loop.pool import open_texts
from spanloop.loop.round import Progress, Round, choose
from spanloop.loop.settings import MAX_TEXT_LENGTH

if TYPE_CHECKING:
    from spanloop.model import Extractor

logger = logging.getLogger(__name__)

# With fewer annotations than this, the dictionary and diverse sentences serve better than a model.
FIRST_MODEL_AFTER = 10
_LOOK_SECONDS = 5


class ProjectJob:
    """One look at a connected project, by the holder of its lock."""

    def __init__(
        self,
        studio: Studio,
        project: Project,
        state: ProjectState,
        registration: Registration,
        status: Status,
        mirror: Mirror,
        settings: Settings,
    ) -> None:
        self.studio = studio
        self.project = project
        self.state = state
        self.registration = registration
        self.options = registration.options
        self.status = status
        self.mirror = mirror
        self.settings = settings
        self.queues = [Queue(project, status)]
        self.config = self.queues[0].config
        self.terms = TermStore(state.folder)
        self.trainer = Trainer(state, status, self.config.schema, self.options)
        # What the user has to mend, by subject. None of it stops the loop.
        self.problems: dict[str, str] = {}
        self._reported_at = 0.0
        self._last_look, self._next_look = time.time(), time.monotonic() + _LOOK_SECONDS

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

    def _open_queues(self, *, verify: bool) -> None:
        """While the companion cannot be used, its questions are asked in the main project."""
        studio, status = self.studio, self.status
        self.queues = [Queue(self.project, status)]
        if status.companion and status.companion.project_id != self.options.companion:
            self.mirror.sync(studio, self.project.id)
            companion.release(studio, self.project, status.companion, self.mirror)
            status.companion = None
        if self.options.companion is None:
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

    def run(self, requests: set[Request]) -> None:
        status, options = self.status, self.options
        self._open_queues(verify="link" in requests)
        # Changing a project's overlap rewrites every task's, and leaves their times alone.
        rewritten = any(queue.link.overlap != queue.project.overlap for queue in self.queues)
        snapshot = self._catch_up(everything="train" in requests or rewritten)
        for queue in self.queues:
            queue.link.overlap = queue.project.overlap

        has_spans = any(one.spans and (one.reviewed or one.tagged) for one in snapshot.training)
        if not (has_spans or status.pinned):
            status.model = None  # Whatever it learned from has been deleted.
        damaged = "repair" in requests and status.model and not self._load_model() and not status.pinned
        afresh = bool(damaged) or self.trainer.is_outdated or "train" in requests
        # Not all waiting questions count: older ones are a reserve, chosen by an older model.
        fresh = [task for task in snapshot.waiting.values() if task.id in self._ranked()]
        requeue = self._is_low(fresh) or status.queued_from != self._queue_digest(snapshot)

        if status.model is None:
            due = len(snapshot.annotations) >= min(FIRST_MODEL_AFTER, options.retrain_every)
        else:
            changes = snapshot.changes_since(self.trainer.trained_on())
            due = changes >= options.retrain_every or (changes > 0 and (requeue or "catch-up" in requests))
        if has_spans and (due or afresh):
            snapshot = self._retrain(self._refill(snapshot), afresh=afresh)
        elif requeue or "train" in requests:
            snapshot = self._requeue(snapshot)
        self._review(snapshot, cross_validate="review" in requests)

    def _ranked(self) -> set[int]:
        return {task_id for queue in self.queues for task_id in queue.link.ranked}

    def _is_low(self, waiting: Iterable[Task]) -> bool:
        """While the pool has more to give, refill before either queue is empty."""
        projects = [task.project for task in waiting]
        return any(
            projects.count(queue.project.id)
            <= (0 if self.status.pool_exhausted else len(queue.link.ranked) // 4)
            for queue in self.queues
            if queue.link.ranked
        )

    def _queue_digest(self, snapshot: Snapshot) -> str:
        version = self.status.model.version if self.status.model else None
        queues = [(queue.project.id, queue.link.rank_tag, queue.link.overlap) for queue in self.queues]
        # With nothing in the queue, any change may have opened something.
        closed = (
            None if self._ranked() else (snapshot.annotations, [one.closed for one in snapshot.pool.values()])
        )
        return digest(
            version, queues, self.options, self.terms.users_revision(), snapshot.texts_digest, closed
        )

    def _refill(self, snapshot: Snapshot) -> Snapshot:
        """Training can take minutes, or fail. Until it ends, the model in service keeps the queue going."""
        renamed = any(queue.link.ranked_under != queue.link.rank_tag for queue in self.queues)
        # Before the first queue there is no stop task, and Label Studio serves source tasks.
        if snapshot.stops and (renamed or not snapshot.waiting or self._is_low(snapshot.waiting.values())):
            return self._requeue(snapshot)
        return snapshot

    def _read(self, *, everything: bool = False) -> Snapshot:
        status = self.status
        self.mirror.sync(self.studio, self.project.id, everything=everything)
        snapshot = Snapshot.read(self.mirror, self.config)
        status.annotations, status.waiting = len(snapshot.annotations), len(snapshot.waiting)
        status.held_out_texts = len(snapshot.held_out)
        return snapshot

    def _catch_up(self, *, everything: bool = False) -> Snapshot:
        snapshot = self._read(everything=everything)
        self._store_held_out(snapshot.held_out_text)
        self.terms.learn_from(snapshot.training)
        self._publisher().park_spent(snapshot)
        self._note(snapshot)
        return snapshot

    def _store_held_out(self, held: HeldOutText) -> None:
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

    def _report(self, stage: str, done: int = 0, total: int = 0) -> None:
        if not total or time.monotonic() - self._reported_at > 1:
            self._reported_at = time.monotonic()
            self.status.activity = f"{stage} {done}/{total}" if total else stage
            self.state.save_status(self.status)

    def _between_steps(self, stage: str, done: int, total: int) -> None:
        """Report the progress of long work, and serve the annotations that arrive during it."""
        self._report(stage, done, total)
        if time.monotonic() < self._next_look or not self.state.was_requested_after("check", self._last_look):
            return
        started, self._last_look = time.monotonic(), time.time()
        try:
            self._refill(self._catch_up())
        except SpanloopError as error:  # No reason to throw the training away.
            logger.warning("Project %d: %s", self.project.id, error)
        # Training keeps at least two thirds of the time.
        self._next_look = time.monotonic() + max(_LOOK_SECONDS, 2 * (time.monotonic() - started))

    def _publisher(self) -> Publisher:
        return Publisher(self.studio, self.state, self.status, self.queues)

    def _load_model(self) -> "Extractor | None":
        """The model in service."""
        status = self.status
        self.state.follow_pin(status)
        extractor = self.trainer.load(status.model)
        if extractor is None and status.pinned:
            self.problems["pin"] = (
                f"The pinned model, {status.pinned}, cannot be loaded. "
                f"Pin another, or run `spanloop models unpin --project {self.project.id}`."
            )
        elif extractor is None and status.model:
            self.state.request("repair")
        return extractor

    def _choose(self, snapshot: Snapshot, extractor: "Extractor | None", progress: Progress) -> Round:
        schema, timings = self.config.schema, snapshot.timings
        cost = fit_cost(timings)
        self.status.cost = FittedCost(**asdict(cost), timings=len(timings))
        return choose(
            list(snapshot.pool.values()),
            schema,
            self.options,
            self.terms.dictionary(schema.entities, schema.relations),
            extractor,
            seed=self.status.rounds,
            cost=cost,
            held_out=snapshot.held_out,
            progress=progress,
        )

    def _requeue(self, snapshot: Snapshot) -> Snapshot:
        """A round with the model in service."""
        started, status = time.monotonic(), self.status
        if not (snapshot.blind or open_texts(list(snapshot.pool.values()))):
            for queue in self.queues:
                queue.link.ranked = []
            status.pool_exhausted, status.queued_from = True, self._queue_digest(snapshot)
            return snapshot
        self._report("choosing")
        extractor = self._load_model()
        outcome = self._choose(snapshot, extractor, self._report)
        if extractor and status.model:
            store_suggestions(self.state, status.model.version, outcome.suggestions.values())
        return self._publish(outcome, snapshot, started)

    def _retrain(self, snapshot: Snapshot, *, afresh: bool) -> Snapshot:
        """A round with a new model, if that may serve."""
        started = time.monotonic()
        self._report("training")
        candidate = self.trainer.train(snapshot, afresh=afresh, progress=self._between_steps)
        if candidate is None or not self.trainer.would_serve(candidate):
            self.trainer.record(candidate, snapshot)
            return self._requeue(snapshot)
        outcome = self._choose(snapshot, candidate.learned.extractor, self._between_steps)
        self._report("saving")
        store_suggestions(self.state, candidate.record.version, outcome.suggestions.values())
        self.trainer.record(candidate, snapshot)
        if self.status.model is not candidate.record:  # Another was pinned meanwhile.
            return self._requeue(snapshot)
        return self._publish(outcome, snapshot, started)

    def _publish(self, outcome: Round, snapshot: Snapshot, started: float) -> Snapshot:
        status = self.status
        status.queued_from = ""
        self._report("publishing")
        # A round is long enough for the backend to have been renamed or removed.
        self.project = self.studio.project(self.project.id)
        if not self.is_connected(verify=True):
            return snapshot
        self._open_queues(verify=False)
        publisher = self._publisher()
        latest = publisher.settle(self._read)
        asks = still_open(outcome.asks, snapshot, latest)
        asks, held = with_blind_tasks(asks, latest, self.options, self._ranked(), status.rounds)
        self._store_held_out(held)
        suggestions = {
            name: held.without_suggestions(
                outcome.suggestions.get(name) or Document(name, latest.texts[name])
            )
            for name in {ask.document_id for ask in asks}
        }
        publisher.publish(latest, asks, suggestions)
        status.rounds += 1
        status.pool_exhausted = len(outcome.asks) < self.options.top_k
        status.queued_from = self._queue_digest(snapshot)
        logger.info(
            "Project %d: round %d took %.0f s: %d annotations, %d tasks ranked by %s",
            *(self.project.id, status.rounds, time.monotonic() - started, len(snapshot.annotations)),
            *(len(asks), status.model.version if status.model else "diversity"),
        )
        latest = self._read()
        if held.sentences != snapshot.held_out_text.sentences:
            publisher.park_spent(latest)  # Older questions about what is now held out.
        return latest

    def _review(self, snapshot: Snapshot, *, cross_validate: bool) -> None:
        schema, model = self.config.schema, self.status.model
        if cross_validate:
            self.state.finish_training()
            self._report("reviewing")
        try:
            refresh_review(
                self.state,
                self.config,
                answered=snapshot.answered,
                training=snapshot.training,
                dictionary=self.terms.dictionary(schema.entities, schema.relations),
                cross_validate=cross_validate,
                encoder=model.encoder if model else self.options.encoder,
                progress=self._between_steps,
            )
        except SpanloopError as error:  # Too few labels: trying again cannot help.
            self.problems["review"] = str(error)
