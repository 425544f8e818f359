"""Catch up with a project, decide whether a round is due, and put its outcome in service."""

import json
import logging
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from spanloop.backend import connection
from spanloop.backend.labeling import add_window_controls, parse_config
from spanloop.backend.mirror import Mirror
from spanloop.backend.publishing import Publisher, still_open
from spanloop.backend.snapshot import Snapshot, digest
from spanloop.backend.state import (
    VERSION_PREFIX,
    ModelRecord,
    ProjectState,
    Registration,
    Request,
    Status,
    write_atomically,
)
from spanloop.backend.studio import Project, Studio
from spanloop.backend.suggestions import store_suggestions
from spanloop.backend.terms import TermStore
from spanloop.corpus import SpanloopError
from spanloop.dictionary import learn
from spanloop.loop import learning
from spanloop.loop.pool import open_texts
from spanloop.loop.round import Round, choose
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
    ) -> None:
        self.studio = studio
        self.project = project
        self.state = state
        self.registration = registration
        self.options = registration.options
        self.status = status
        self.mirror = mirror
        self.config = parse_config(add_window_controls(project.label_config))
        self.terms = TermStore(state.folder)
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

    def run(self, requests: set[Request]) -> None:
        status, options = self.status, self.options
        # Changing the project's overlap rewrites every task's, and leaves their times alone.
        snapshot = self._catch_up(everything="train" in requests or status.overlap != self.project.overlap)
        status.overlap = self.project.overlap

        has_spans = any(item.document.spans and item.document.reviewed for item in snapshot.pool.values())
        if not has_spans:
            status.model = None  # Whatever it learned from has been deleted.
        damaged = "repair" in requests and status.model is not None and self._load_model() is None
        outdated = status.model is not None and status.trained_under != self._training_digest()
        # Not all waiting windows count: older ones are a reserve, chosen by an older model.
        fresh = {task.id for task in snapshot.waiting.values()} & set(status.ranked)
        requeue = self._is_low(len(fresh)) or status.queued_from != self._queue_digest(snapshot)

        if status.model is None:
            due = len(snapshot.annotations) >= min(FIRST_MODEL_AFTER, options.retrain_every)
        else:
            changes = snapshot.changes_since(self._trained_on())
            due = changes >= options.retrain_every or (changes > 0 and (requeue or "catch-up" in requests))
        if has_spans and (due or outdated or damaged or "train" in requests):
            self._round(self._refill(snapshot), retrain=True)
        elif requeue or "train" in requests:
            self._round(snapshot, retrain=False)

    def _is_low(self, windows: int) -> bool:
        """While the pool has more to give, refill before the queue is empty."""
        return windows <= (0 if self.status.pool_exhausted else self.options.top_k // 4)

    def _refill(self, snapshot: Snapshot) -> Snapshot:
        """Training can take minutes, or fail. Until it ends, the model in service keeps the queue going."""
        # Before the first queue there is no stop task, and Label Studio serves source tasks.
        renamed = self.status.ranked_under != self.status.rank_tag
        if snapshot.stop and (renamed or self._is_low(len(snapshot.waiting))):
            return self._round(snapshot, retrain=False)
        return snapshot

    def _catch_up(self, *, everything: bool = False) -> Snapshot:
        snapshot = self._read(everything=everything)
        self.terms.replace_learned(
            learn([item.document for item in snapshot.pool.values() if item.document.is_labelled])
        )
        self._publisher().park_spent(snapshot)
        return snapshot

    def _between_steps(self, stage: str, done: int, total: int) -> None:
        """Report a retraining round's progress, and serve the annotations that arrive during it."""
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
        return Publisher(self.studio, self.project, self.config, self.state, self.status)

    def _read(self, *, everything: bool = False) -> Snapshot:
        self.mirror.sync(self.studio, self.project.id, everything=everything)
        snapshot = Snapshot.read(self.mirror, self.config)
        self.status.annotations, self.status.waiting = len(snapshot.annotations), len(snapshot.waiting)
        return snapshot

    def _trained_on(self) -> dict[str, str]:
        try:
            return dict(json.loads(self.state.trained_on_path.read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def _training_digest(self) -> str:
        return digest(self.config.schema, self.options.encoder, self.options.effort)

    def _queue_digest(self, snapshot: Snapshot) -> str:
        version = self.status.model.version if self.status.model else None
        return digest(version, self.status.rank_tag, self.status.overlap, self.options, snapshot.texts_digest)

    def _report(self, stage: str, done: int = 0, total: int = 0) -> None:
        if not total or time.monotonic() - self._reported_at > 1:
            self._reported_at = time.monotonic()
            self.status.activity = f"{stage} {done}/{total}" if total else stage
            self.state.save_status(self.status)

    def _load_model(self) -> "Extractor | None":
        if self.status.model is None:
            return None
        from spanloop.model import ModelFormatError, load

        try:
            return load(self.state.model_path(self.status.model.version), cache_dir=self.state.vectors)
        except ModelFormatError:
            raise  # Not damage: retraining would end up deleting it.
        except (SpanloopError, OSError) as error:
            logger.error("Project %d: the model cannot be loaded: %s", self.project.id, error)
            self.state.request("repair")
            return None

    def _round(self, snapshot: Snapshot, *, retrain: bool) -> Snapshot:
        started, status, settings = time.monotonic(), self.status, self.options
        pool = list(snapshot.pool.values())
        too_long = sum(len(item.document.text) > MAX_TEXT_LENGTH for item in pool)
        snapshot.notes[f"texts over {MAX_TEXT_LENGTH:,} characters, not queued"] = too_long
        for note, count in (+snapshot.notes).items():
            if status.notes.get(note) != count:
                logger.warning("Project %d: %d %s", self.project.id, count, note)
        status.notes = dict(+snapshot.notes)
        if not retrain and not open_texts(pool):
            status.pool_exhausted, status.queued_from = True, self._queue_digest(snapshot)
            return snapshot
        if status.model and status.trained_under == self._training_digest():
            # Stay with the encoder whose vectors are cached.
            settings = settings.model_copy(update={"encoder": status.model.encoder})
        self._report("training" if retrain else "choosing")
        schema, progress = self.config.schema, self._between_steps if retrain else self._report
        if retrain:
            extractor: Extractor | None = learning.retrain(
                pool, schema, settings, seed=status.rounds, cache_dir=self.state.vectors, progress=progress
            ).extractor
        else:
            extractor = self._load_model()
        dictionary = self.terms.dictionary(schema.entities)
        outcome = choose(pool, schema, settings, dictionary, extractor, seed=status.rounds, progress=progress)
        if retrain and extractor:
            self._put_in_service(extractor, outcome, snapshot)
        elif extractor and status.model:
            store_suggestions(self.state, status.model.version, outcome.suggestions.values())
        latest = self._publish(outcome, snapshot)
        logger.info(
            "Project %d: round %d took %.0f s: %d annotations, %d windows ranked by %s",
            *(self.project.id, status.rounds, time.monotonic() - started, len(snapshot.annotations)),
            *(len(outcome.asks), status.model.version if status.model else "diversity"),
        )
        return latest

    def _put_in_service(self, extractor: "Extractor", outcome: Round, snapshot: Snapshot) -> None:
        """The model and its suggestions are on disk before the status names them."""
        status, now = self.status, datetime.now(UTC)
        record = ModelRecord(
            version=f"{VERSION_PREFIX}{len(status.history) + 1}-{now:%Y%m%d-%H%M%S}",
            encoder=extractor.encoder_name,
            trained_at=now,
            annotations=len(snapshot.annotations),
        )
        self._report("saving")
        # The model before this one stays for now: the server may be loading it.
        self.state.prune_models(keep=status.model.version if status.model else None)
        extractor.save(self.state.model_path(record.version))
        store_suggestions(self.state, record.version, outcome.suggestions.values())
        status.model, status.trained_under = record, self._training_digest()
        status.history.append(record)
        self._report("publishing")
        write_atomically(self.state.trained_on_path, json.dumps(snapshot.annotations))
        self.state.finish_training()

    def _publish(self, outcome: Round, snapshot: Snapshot) -> Snapshot:
        status = self.status
        status.queued_from = ""
        self._report("publishing")
        # A round is long enough for the backend to have been renamed or removed.
        self.project = self.studio.project(self.project.id)
        if not self.is_connected(verify=True):
            return snapshot
        publisher = self._publisher()
        latest = publisher.settle(self._read)
        publisher.publish(latest, still_open(outcome.asks, snapshot, latest), outcome.suggestions)
        status.rounds += 1
        status.pool_exhausted = len(outcome.asks) < self.options.top_k
        status.queued_from = self._queue_digest(snapshot)
        return self._read()
