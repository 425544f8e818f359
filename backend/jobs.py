"""The one job: catch up with a project, and run a round if one is due. Both runners call `tend`."""

import json
import logging
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from filelock import Timeout

from spanloop.backend import connection, publishing
from spanloop.backend.labeling import add_window_controls, parse_config
from spanloop.backend.mirror import Mirror
from spanloop.backend.settings import Settings, SettingsError, load_settings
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
from spanloop.backend.studio import Project, Studio, StudioError
from spanloop.backend.suggestions import store_suggestions
from spanloop.backend.terms import TermStore
from spanloop.corpus import SpanloopError
from spanloop.dictionary import learn
from spanloop.loop.round import Round, run_round
from spanloop.loop.settings import MAX_TEXT_LENGTH

if TYPE_CHECKING:
    from spanloop.model import Extractor

logger = logging.getLogger(__name__)

# With fewer annotations than this, the dictionary and diverse sentences serve better than a model.
FIRST_MODEL_AFTER = 10


def tend(uid: str, settings: Settings | None = None) -> None:
    """Serve a project's requests. A failure leaves them in place, and the dispatcher tries again."""
    settings = settings or load_settings()
    state = ProjectState(settings.data_dir, uid)
    registration = state.registration()
    if registration is None:
        logger.error(
            "Project %s is not in %s. Give the worker the server's data folder.", uid, settings.data_dir
        )
        return
    try:
        lock = state.lock().acquire(timeout=2)
    except Timeout:
        return  # The dispatcher sends another job when the running one ends.
    with lock:
        requests = state.take_requests()
        if not requests:
            return
        status = state.status()
        try:
            _serve(requests, _log_in(settings, registration), state, registration, status)
            status.error = None
            state.finish_requests()
        # Nothing is raised to the runner: RQ would copy the traceback into Redis.
        except SpanloopError as error:
            status.error = str(error)
            logger.error("Project %d: %s", state.project_id, error)
        except Exception as error:
            status.error = f"The job failed with {type(error).__name__}. The backend's log has the details."
            logger.exception("Project %d: the job failed", state.project_id)
        status.activity = "reading"  # What the next job begins with.
        state.save_status(status)


def _log_in(settings: Settings, registration: Registration) -> Studio:
    """The configured token goes only to the configured address, and a request's only to the request's."""
    if settings.label_studio_url:
        return Studio.configured(settings)
    if registration.hostname and registration.access_token:
        return Studio(registration.hostname, registration.access_token)
    raise SettingsError("Set LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY, for the server and for its workers.")


def _serve(
    requests: set[Request], studio: Studio, state: ProjectState, registration: Registration, status: Status
) -> None:
    try:
        project: Project | None = studio.project(state.project_id)
    except StudioError as error:
        if error.status != 404:
            raise
        project = None
    if project is None or project.uid != state.uid:
        status.rank_tag = None
        state.finish_requests()
        raise SpanloopError(f"Label Studio at {studio.url} does not have this project. Was it deleted?")
    status.title = project.title
    with Mirror(state.mirror_path) as mirror:
        job = _Job(studio, project, state, registration, status, mirror)
        if job.is_connected(verify="link" in requests):
            job.run(requests)


class _Job:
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

    def is_connected(self, *, verify: bool) -> bool:
        """Whether the project still uses this backend. If so, put its settings right."""
        project, status = self.project, self.status
        in_order = (
            project.model_version == status.rank_tag
            and project.sampling == connection.RANKED_ORDER
            and parse_config(project.label_config) == self.config
        )
        if in_order and not verify:
            return True
        backends = self.studio.backends(project.id)
        backend = next((one for one in backends if connection.is_ours(one) or self.registration.hosted), None)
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
        snapshot = self._read(everything="train" in requests)
        documents = [item.document for item in snapshot.pool.values() if item.document.is_labelled]
        self.terms.replace_learned(learn(documents))
        publishing.park_spent(self.studio, snapshot)

        has_spans = any(document.spans for document in documents)
        if status.model and not has_spans:
            status.model = None  # All that it learned from has been deleted.
        changes = snapshot.changes_since(self._trained_on())
        outdated = status.model is not None and status.trained_under != self._training_digest()
        # While the pool has more to give, refill before the queue is empty.
        low = len(snapshot.waiting) <= (0 if status.pool_exhausted else options.top_k // 4)
        requeue = low or status.queued_from != self._queue_digest(snapshot)

        if status.model is None:
            due = len(snapshot.annotations) >= min(FIRST_MODEL_AFTER, options.retrain_every)
        else:
            due = changes >= options.retrain_every or (changes > 0 and (requeue or "catch-up" in requests))
        retrain = has_spans and (due or outdated or "train" in requests)

        if retrain and low and snapshot.stop and not status.pool_exhausted:
            # Training can take minutes, and annotators are about to run dry.
            snapshot = self._round(snapshot, retrain=False)
        if retrain or requeue or "train" in requests:
            self._round(snapshot, retrain=retrain)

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
        return digest(version, self.status.rank_tag, self.options, snapshot.texts_digest)

    def _report(self, stage: str, done: int = 0, total: int = 0) -> None:
        if not total or time.monotonic() - self._reported_at > 1:
            self._reported_at = time.monotonic()
            self.status.activity = f"{stage} {done}/{total}" if total else stage
            self.state.save_status(self.status)

    def _load_model(self) -> "Extractor | None":
        if self.status.model is None:
            return None
        from spanloop.model import load

        try:
            return load(self.state.model_path(self.status.model.version), cache_dir=self.state.vectors)
        except (SpanloopError, OSError) as error:
            logger.error(
                "Project %d: the model cannot be loaded, and will be retrained: %s", self.project.id, error
            )
            self.state.request("train")
            return None

    def _round(self, snapshot: Snapshot, *, retrain: bool) -> Snapshot:
        started, status, settings = time.monotonic(), self.status, self.options
        pool = list(snapshot.pool.values())
        if not retrain and not any(item.open_stretches() for item in pool):
            status.pool_exhausted, status.queued_from = True, self._queue_digest(snapshot)
            return snapshot
        if status.model and status.trained_under == self._training_digest():
            # Stay with the encoder whose vectors are cached.
            settings = settings.model_copy(update={"encoder": status.model.encoder})
        self._report("training" if retrain else "choosing")
        outcome = run_round(
            pool,
            self.config.schema,
            settings,
            self.terms.dictionary(self.config.schema.entities),
            retrain=retrain,
            extractor=None if retrain else self._load_model(),
            seed=status.rounds,
            cache_dir=self.state.vectors,
            progress=self._report,
        )
        self._put_in_service(outcome, snapshot, retrained=retrain)
        latest = self._publish(outcome, snapshot)

        too_long = sum(len(item.document.text) > MAX_TEXT_LENGTH for item in pool)
        snapshot.notes[f"texts over {MAX_TEXT_LENGTH:,} characters, not queued"] = too_long
        status.notes = dict(+snapshot.notes)
        for note, count in status.notes.items():
            logger.warning("Project %d: %d %s", self.project.id, count, note)
        logger.info(
            "Project %d: round %d took %.0f s: %d annotations, %d windows ranked by %s",
            *(self.project.id, status.rounds, time.monotonic() - started, len(snapshot.annotations)),
            *(len(outcome.asks), status.model.version if status.model else "diversity"),
        )
        return latest

    def _put_in_service(self, outcome: Round, snapshot: Snapshot, *, retrained: bool) -> None:
        """The model and its suggestions are on disk before the status names them."""
        if outcome.extractor is None:
            return
        status = self.status
        if retrained:
            now = datetime.now(UTC)
            status.model = record = ModelRecord(
                version=f"{VERSION_PREFIX}{len(status.history) + 1}-{now:%Y%m%d-%H%M%S}",
                encoder=outcome.extractor.encoder_name,
                trained_at=now,
                annotations=len(snapshot.annotations),
            )
            try:
                path = self.state.model_path(record.version)
                path.parent.mkdir(exist_ok=True)
                outcome.extractor.save(path)
            except BaseException:
                status.model = self.state.status().model
                raise
            status.history.append(record)
            status.trained_under = self._training_digest()
        assert status.model is not None
        store_suggestions(self.state, status.model.version, outcome.suggestions.values())
        self._report("publishing")
        if retrained:
            write_atomically(self.state.trained_on_path, json.dumps(snapshot.annotations))
            self.state.finish_requests("train")
            # The server may still be loading the model before this one.
            self.state.prune_models(keep=[record.version for record in status.history[-2:]])

    def _publish(self, outcome: Round, snapshot: Snapshot) -> Snapshot:
        status = self.status
        # A round is long enough for the backend to have been renamed or removed.
        self.project = self.studio.project(self.project.id)
        if not self.is_connected(verify=True):
            return snapshot
        assert status.rank_tag is not None
        latest = self._read()
        status.queued_from, status.rank_tick = "", max(int(time.time()), status.rank_tick + 1)
        self._report("publishing")
        publishing.publish(
            self.studio,
            self.project.id,
            latest,
            publishing.still_open(outcome.asks, snapshot, latest),
            outcome.suggestions,
            field=self.config.field,
            tag=status.rank_tag,
            tick=status.rank_tick,
        )
        status.rounds += 1
        status.pool_exhausted = len(outcome.asks) < self.options.top_k
        status.queued_from = self._queue_digest(snapshot)
        return self._read()
