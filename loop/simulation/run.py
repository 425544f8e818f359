"""Run the live loop's own rounds against gold labels."""

import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
from filelock import FileLock, Timeout

from spanloop.corpus import Document, Schema
from spanloop.corpus.formats import jsonl
from spanloop.corpus.scoring import evaluate
from spanloop.dictionary import Dictionary, learn
from spanloop.loop.asks import Ask
from spanloop.loop.cost import SHARES
from spanloop.loop.held_out import prediction_change
from spanloop.loop.learning import Learned, digest, retrain
from spanloop.loop.pool import open_texts
from spanloop.loop.round import Progress, choose
from spanloop.loop.sentences import random_asks
from spanloop.loop.settings import RoundSettings
from spanloop.loop.simulation.checkpoint import (
    Checkpoint,
    Point,
    SimulationError,
    model_path,
    open_checkpoint,
    replace_file,
    save_checkpoint,
)
from spanloop.loop.simulation.ledger import Ledger
from spanloop.loop.simulation.plan import Plan
from spanloop.model import load

# Sentences that `adaptive` pays for and never learns, to see which part limits it.
_HELD_OUT = 30
_MOST_TASKS = 5000


class Simulation:
    def __init__(
        self,
        pool: Sequence[Document],
        test: Sequence[Document],
        plan: Plan,
        folder: Path,
        *,
        unplaced: Mapping[str, int] | None = None,
        cache_dir: Path | None = None,
        progress: Progress | None = None,
    ) -> None:
        """`unplaced` is as for `evaluate`."""
        pool = [document.without_suggestions() for document in pool]
        if partial := next((one for one in pool if not one.is_fully_reviewed), None):
            raise SimulationError(
                f"document {partial.id} of the pool is not labelled in full; the simulated annotator needs "
                "gold labels for every text"
            )
        if not any(document.spans for document in pool) or not any(document.spans for document in test):
            raise SimulationError("the pool and the test file must both have labelled entities")
        self.plan, self.folder, self.test, self.unplaced = plan, folder, test, unplaced
        self.cache_dir, self.progress = cache_dir or folder / "state", progress
        self.schema = Schema.of(pool)
        self.ledger = Ledger(pool, entities_given=plan.schedule == "oracle")
        self.budget = plan.budget * self.ledger.size
        self.learned: Learned | None = None
        self._inputs = digest(plan, *(json.dumps(jsonl.to_json(one)) for one in (*pool, *test)))
        self._predicted: list[Document] | None = None

    def rounds(self) -> Iterator[Point]:
        """Yield each round's point of the curve, those of an earlier run first. The folder keeps up."""
        (self.folder / "state").mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / "state" / "lock").acquire(blocking=False)
        except Timeout:
            raise SimulationError(f"a simulation is already running in {self.folder}") from None
        with lock:
            checkpoint = open_checkpoint(self.folder, self._inputs)
            self._resume(checkpoint)
            yield from checkpoint.points
            while not checkpoint.is_finished:
                if point := self._round(checkpoint):
                    checkpoint.points.append(point)
                checkpoint.is_finished |= not point or len(checkpoint.points) - 1 == self.plan.rounds
                save_checkpoint(self.folder, checkpoint)
                self._write_results(checkpoint)
                if point:
                    yield point

    def _resume(self, checkpoint: Checkpoint) -> None:
        for ask in checkpoint.asks:
            self.ledger.settle(ask)
        if checkpoint.lineage is not None:
            self.ledger.edits = checkpoint.points[-1]["edits"]
            self._write_results(checkpoint)
            if not checkpoint.is_finished:
                path = model_path(self.folder, len(checkpoint.points) - 1)
                self.learned = Learned(load(path, cache_dir=self.cache_dir), checkpoint.lineage)
                self._predicted = self._predict()

    def _write_results(self, checkpoint: Checkpoint) -> None:
        replace_file(
            self.folder / "curve.jsonl", "".join(json.dumps(one) + "\n" for one in checkpoint.points)
        )
        replace_file(self.folder / "labelled.jsonl", "".join(jsonl.write(self.ledger.labelled())))

    def _dictionary(self) -> Dictionary:
        assert self.learned is not None
        entries = learn(item.document for item in self.ledger.pool if item.document.is_labelled)
        return Dictionary(entries).beside_model(self.learned.lineage.terms)

    def _seed(self, rng: np.random.Generator) -> list[Ask]:
        plan, ledger = self.plan, self.ledger
        answered = []
        if plan.schedule == "adaptive":
            for ask in random_asks(open_texts(ledger.pool), _HELD_OUT, rng):
                if ledger.settle(blind := replace(ask, kind="blind"), limit=self.budget / 10):
                    answered.append(blind)
        limit = min(ledger.spent + plan.seed_share * ledger.size, self.budget)
        if plan.random_seed or plan.schedule == "oracle":
            asks = random_asks(open_texts(ledger.pool), len(ledger.pool) + _MOST_TASKS, rng)
        else:
            settings = self._sized(plan.settings.model_copy(update={"asks": "windows"}), limit)
            asks = choose(ledger.pool, self.schema, settings, Dictionary([]), None, seed=plan.seed).asks
        for ask in asks:
            known = ledger.pool[int(ask.document_id)].document
            if plan.schedule == "oracle":
                ask = replace(ask, kind="relations", spans=tuple(span.key for span in known.spans))
            # A first model needs an entity, however small the seed's share.
            has_entity = any(item.document.spans for item in ledger.pool)
            if not ledger.settle(ask, limit=limit if has_entity else self.budget):
                break
            ledger.count_edits(ask, known)
            answered.append(ask)
        if not any(item.document.spans for item in ledger.pool):
            raise SimulationError(f"a budget of {plan.budget} buys no labelled entity; raise --budget")
        return answered

    def _sized(self, settings: RoundSettings, characters: float) -> RoundSettings:
        count = min(math.ceil(characters / settings.usual_window), _MOST_TASKS)
        return settings.model_copy(update={"top_k": max(count, 1)})

    def _ask(self, seed: int) -> tuple[list[Ask], bool]:
        """Answer a round's questions in rank order. Also says whether the budget has ended."""
        assert self.learned is not None
        plan, ledger, settings = self.plan, self.ledger, self.plan.settings
        # The entity questions get the share of the budget that they have in a full labelling.
        turn = SHARES["entities"] * self.budget if plan.schedule == "sequential" else math.inf
        if ledger.spent >= turn:
            settings, turn = settings.model_copy(update={"asks": "relations"}), math.inf
        enough = turn
        if plan.tasks is None:
            enough = min(turn, ledger.spent * (1 + plan.growth))
            if enough * (1 + plan.growth / 4) > self.budget:  # no last round for a scrap
                enough = self.budget
            settings = self._sized(settings, enough - ledger.spent)
        else:
            settings = settings.model_copy(update={"top_k": plan.tasks})
        outcome = choose(
            ledger.pool,
            self.schema,
            settings,
            self._dictionary(),
            self.learned.extractor,
            seed=seed,
            held_out=ledger.held_out,
            recipe=plan.recipe,
            progress=self.progress,
        )
        answered: list[Ask] = []
        for ask in outcome.asks:
            if not ledger.settle(ask, limit=self.budget):
                return answered, True
            ledger.count_edits(ask, outcome.suggestions[ask.document_id])
            answered.append(ask)
            if ledger.spent >= enough:
                break
        return answered, False

    def _round(self, checkpoint: Checkpoint) -> Point | None:
        number, started = len(checkpoint.points), time.process_time()
        seed = self.plan.seed * 1000 + number
        if number:
            asks, checkpoint.is_finished = self._ask(seed)
        else:
            asks = self._seed(np.random.default_rng(seed))
        if not asks:
            return None
        self.learned = retrain(
            self.ledger.pool,
            self.schema,
            self.plan.settings,
            earlier=self.learned,
            seed=seed,
            cache_dir=self.cache_dir,
            progress=self.progress,
        )
        self.learned.extractor.save(model_path(self.folder, number))
        checkpoint.asks += asks
        checkpoint.lineage = self.learned.lineage
        return {
            "round": number,
            **self._costs(),
            **self._scores(),
            "cpu_seconds": time.process_time() - started,
        }

    def _costs(self) -> Point:
        ledger = self.ledger
        return {
            "tasks": ledger.kinds.total(),
            "kinds": dict(ledger.kinds),
            "characters_labelled": ledger.characters_labelled,
            "characters_shown": ledger.characters_shown,
            "share_labelled": ledger.characters_labelled / ledger.size,
            "budget_spent": ledger.spent / ledger.size,
            "cost": ledger.cost,
            "edits": ledger.edits,
        }

    def _predict(self) -> list[Document]:
        assert self.learned is not None
        extractor = self.learned.extractor
        if self.plan.schedule == "oracle":
            return extractor.link(self.test)
        return extractor.predict(document.text for document in self.test)

    def _scores(self) -> Point:
        assert self.learned is not None
        before, predicted, dictionary = self._predicted, self._predict(), self._dictionary()
        self._predicted = predicted
        report = evaluate(self.test, predicted, unplaced=self.unplaced)
        merged = (dictionary.merge(Document(one.id, one.text), one) for one in predicted)
        pairs = zip(self.test, predicted, strict=True)
        point: Point = {}
        for prefix, score in (("", report.triples), ("entity_", report.entities)):
            point |= {prefix + name: getattr(score, name) for name in ("precision", "recall", "f1")}
        return point | {
            "accuracy": fmean(bool(gold.relations) == bool(guess.relations) for gold, guess in pairs),
            "suggestion_entity_f1": None
            if self.plan.schedule == "oracle"
            else evaluate(self.test, merged).entities.f1,
            "changed": before and prediction_change(before, predicted),
            "trained": "updated" if self.learned.lineage.updates else "afresh",
        }
