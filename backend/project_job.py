"""Decide whether a round is due, run it, publish its outcome, and spend what time is left on the pool."""

import logging
import time
from collections.abc import Sequence
from functools import partial

from spanloop.backend import preannotation
from spanloop.backend.batch import still_open, with_blind_tasks
from spanloop.backend.inference import load_model
from spanloop.backend.review import refresh_review
from spanloop.backend.scoring import Choice, Reach, Scorer, Served
from spanloop.backend.shards import Shards
from spanloop.backend.snapshot import Snapshot
from spanloop.backend.state import Request
from spanloop.backend.suggestions import store_suggestions
from spanloop.backend.training import Trainer, characters_checked
from spanloop.backend.versions import taught_terms
from spanloop.backend.visit import Visit
from spanloop.corpus import Document, SpanloopError
from spanloop.dictionary import Dictionary
from spanloop.loop.learning import digest

logger = logging.getLogger(__name__)

# With fewer annotations than this, the dictionary and diverse sentences serve better than a model.
FIRST_MODEL_AFTER = 10
# A first training on more characters than this takes so long that a queue is made without it.
_LONG_TRAINING = 50_000
_LOOK_SECONDS = 5
# To look for label errors in more texts than this takes seconds, and is done at most so often.
_QUICKLY_REVIEWED, _REVIEW_SECONDS = 2000, 60


class ProjectJob:
    """One look at a connected project."""

    def __init__(self, visit: Visit) -> None:
        self.visit, self.state, self.status = visit, visit.state, visit.status
        self.options, self.schema = visit.registration.options, visit.config.schema
        self.trainer = Trainer(self.state, self.status, self.schema, self.options)
        self.shards = Shards(self.state, visit.settings)
        self.scorer = Scorer(self.state, self.status, self.schema, self.options, self.shards)
        self._last_look, self._next_look = time.time(), time.monotonic() + _LOOK_SECONDS

    def run(self, requests: set[Request]) -> None:
        visit, status, options = self.visit, self.status, self.options
        visit.open_queues(verify="link" in requests)
        # Changing a project's overlap rewrites every task's, and leaves their times alone.
        rewritten = any(queue.link.overlap != queue.project.overlap for queue in visit.queues)
        snapshot = visit.catch_up(everything="train" in requests or rewritten)
        for queue in visit.queues:
            queue.link.overlap = queue.project.overlap

        has_spans = any(one.spans and (one.reviewed or one.tagged) for one in snapshot.training)
        if not (has_spans or status.pinned):
            status.model = None  # Whatever it learned from has been deleted.
        damaged = "repair" in requests and status.model and not self._load_model() and not status.pinned
        afresh = bool(damaged) or self.trainer.is_outdated or "train" in requests
        # Not all waiting questions count: older ones are a reserve, chosen by an older model.
        ranked = visit.ranked
        fresh = [task for task in snapshot.waiting.values() if task.id in ranked]
        requeue = visit.is_low(fresh) or status.queued_from != self._queue_digest(snapshot)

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
        if status.rank_tag is not None:
            self._work_ahead(snapshot)

    def _queue_digest(self, snapshot: Snapshot) -> str:
        visit, version = self.visit, self.status.model.version if self.status.model else None
        queues = [(queue.project.id, queue.link.rank_tag, queue.link.overlap) for queue in visit.queues]
        # With nothing in the queue, any change may have opened something.
        closed = (
            None if visit.ranked else (snapshot.annotations, [one.closed for one in snapshot.pool.values()])
        )
        return digest(
            version, queues, self.options, visit.terms.users_revision(), snapshot.texts_digest, closed
        )

    def _refill(self, snapshot: Snapshot) -> Snapshot:
        """Training can take minutes, or fail. Until it ends, the model in service keeps the queue going."""
        if snapshot.stops:
            renamed = any(queue.link.ranked_under != queue.link.rank_tag for queue in self.visit.queues)
            is_needed = renamed or not snapshot.waiting or self.visit.is_low(snapshot.waiting.values())
        else:  # Before the first queue, Label Studio serves source tasks at random.
            is_needed = characters_checked(snapshot.training) > _LONG_TRAINING
        return self._requeue(snapshot, "stopgap") if is_needed else snapshot

    def _between_steps(self, stage: str, done: int, total: int) -> None:
        """Report the progress of long work, and serve the annotations that arrive during it."""
        self.visit.report(stage, done, total)
        if time.monotonic() < self._next_look or not self.state.was_requested_after("check", self._last_look):
            return
        started, self._last_look = time.monotonic(), time.time()
        try:
            self._refill(self.visit.catch_up())
        except SpanloopError as error:  # No reason to throw the training away.
            logger.warning("Project %d: %s", self.state.project_id, error)
        # The long work keeps at least four fifths of the time.
        self._next_look = time.monotonic() + max(_LOOK_SECONDS, 4 * (time.monotonic() - started))

    def _load_model(self) -> Served | None:
        """The model in service."""
        status = self.status
        self.state.follow_pin(status)
        extractor = self.trainer.load(status.model)
        if extractor is None and status.pinned:
            self.visit.problems["pin"] = (
                f"The pinned model, {status.pinned}, cannot be loaded. "
                f"Pin another, or run `spanloop models unpin --project {self.state.project_id}`."
            )
        elif extractor is None and status.model:
            self.state.request("repair")
        return Served(status.model.version, extractor) if extractor and status.model else None

    def _dictionary(self, model: Served | None = None) -> Dictionary:
        taught = taught_terms(self.state.model_path(model.version)) if model else ()
        return self.visit.terms.dictionary(self.schema.entities, self.schema.relations).beside_model(taught)

    def _requeue(self, snapshot: Snapshot, reach: Reach = "prompt") -> Snapshot:
        """A round with the model in service."""
        started, status = time.monotonic(), self.status
        if not (snapshot.blind or snapshot.open_texts):
            for queue in self.visit.queues:
                queue.link.ranked = []
            status.pool_exhausted, status.queued_from = True, self._queue_digest(snapshot)
            self.scorer.give_up()
            return snapshot
        self.visit.report("choosing")
        model = self._load_model()
        progress = self._between_steps if reach == "whole" else self.visit.report
        choice = self.scorer.choose(snapshot, self._dictionary(model), model, reach, progress)
        if model:
            store_suggestions(self.state, model.version, choice.round.suggestions.values())
        return self._publish(choice, snapshot, started)

    def _retrain(self, snapshot: Snapshot, *, afresh: bool) -> Snapshot:
        """A round with a new model, if that may serve."""
        started = time.monotonic()
        self.visit.report("training")
        candidate = self.trainer.train(snapshot, afresh=afresh, progress=self._between_steps)
        if candidate:
            self.visit.report("saving")
            self.trainer.save(candidate)
        if candidate is None or not self.trainer.would_serve(candidate):
            self.trainer.record(candidate, snapshot)
            return self._requeue(snapshot)
        model = Served(candidate.record.version, candidate.learned.extractor)
        choice = self.scorer.choose(snapshot, self._dictionary(model), model, "prompt", self._between_steps)
        store_suggestions(self.state, model.version, choice.round.suggestions.values())
        self.trainer.record(candidate, snapshot)
        if self.status.model is not candidate.record:  # Another was pinned meanwhile.
            return self._requeue(snapshot)
        return self._publish(choice, snapshot, started)

    def _publish(self, choice: Choice, snapshot: Snapshot, started: float) -> Snapshot:
        visit, status, outcome = self.visit, self.status, choice.round
        status.queued_from = ""
        visit.report("publishing")
        # A round is long enough for the backend to have been renamed or removed.
        visit.project = visit.studio.project(visit.project.id)
        if not visit.is_connected(verify=True):
            return snapshot
        visit.open_queues(verify=False)
        publisher = visit.publisher
        latest = publisher.settle(visit.read)
        asks = still_open(outcome.asks, snapshot, latest)
        asks, held = with_blind_tasks(asks, latest, self.options, visit.ranked, status.rounds)
        visit.store_held_out(held)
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
        visit.report("finishing")
        logger.info(
            "Project %d: round %d took %.0f s: %d annotations, %d tasks ranked by %s, from %d texts",
            *(visit.project.id, status.rounds, time.monotonic() - started, len(snapshot.annotations)),
            *(len(asks), choice.model.version if choice.model else "diversity", choice.looked_at),
        )
        latest = visit.read()
        if held.sentences != snapshot.held_out_text.sentences:
            publisher.park_spent(latest)  # Older questions about what is now held out.
        self.scorer.move_on(choice, latest)
        return latest

    def _review(self, snapshot: Snapshot, *, cross_validate: bool) -> None:
        visit, model = self.visit, self.status.model
        if cross_validate:
            self.state.finish_training()
            visit.report("reviewing")
        elif 0 <= time.time() - self.status.reviewed_at < _REVIEW_SECONDS and (
            len(snapshot.answered) > _QUICKLY_REVIEWED or self.state.requests("wanted")
        ):
            return  # The next annotation may complete a batch. Its job, or a poll's, will come here too.
        try:
            refresh_review(
                self.state,
                visit.config,
                answered=snapshot.answered,
                training=snapshot.training,
                dictionary=self._dictionary(),
                cross_validate=cross_validate,
                encoder=model.encoder if model else self.options.encoder,
                progress=self._between_steps,
            )
        except SpanloopError as error:  # Too few labels: trying again cannot help.
            visit.problems["review"] = str(error)
        self.status.reviewed_at = time.time()

    def _work_ahead(self, snapshot: Snapshot) -> None:
        """One step of what nobody is waiting for. The next job reads the news, and then takes the next."""
        visit, state = self.visit, self.state
        state.finish_all_but_check()
        if self.scorer.has_more:
            if (model := self._load_model()) is None:
                self.scorer.give_up()
            elif self.scorer.encode_ahead(model, visit.report):
                snapshot = self._requeue(snapshot, "whole")
        if preannotation.is_ordered(state) and self.status.rank_tag is not None:
            report = partial(visit.report, preannotation.STAGE)
            preannotation.work_off(
                visit.studio, state, self.status, visit.config, snapshot, self._predict, report
            )
        if self.scorer.has_more or preannotation.is_ordered(state):
            state.request("check")

    def _predict(self, version: str, texts: Sequence[str]) -> list[Document]:
        run, predicted = self.status.preannotation, list[Document]()
        assert run is not None
        try:
            extractor = load_model(self.state.model_path(version), self.state.vectors)
        except SpanloopError:
            self.state.request("repair")
            raise
        for analysis in self.shards.analyse(version, extractor, texts):
            self._between_steps(preannotation.STAGE, run.done + len(predicted), run.total)
            predicted.append(analysis.document)
        return predicted
