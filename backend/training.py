"""Train a project's next model, score it on the held-out set, and decide whether it may serve."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from heapq import nsmallest
from typing import TYPE_CHECKING

from spanloop.backend import versions
from spanloop.backend.settings import ProjectOptions
from spanloop.backend.snapshot import Snapshot
from spanloop.backend.state import VERSION_PREFIX, ModelRecord, ProjectState, Status, write_atomically
from spanloop.corpus import Document, Schema, SpanloopError
from spanloop.loop.held_out import clearly_worse, prediction_change, score_held_out
from spanloop.loop.learning import Learned, Lineage, digest, retrain
from spanloop.loop.rotation import place_of
from spanloop.loop.round import Progress

if TYPE_CHECKING:
    from spanloop.model import Extractor

logger = logging.getLogger(__name__)

# The texts on which successive models are compared, and how much of each is read.
_SAMPLE_TEXTS, _SAMPLE_LENGTH = 200, 1000
# The gate gives way after so many refusals in a row, once the labels have also grown by this factor.
_MOST_REFUSALS, _OUTGROWN = 5, 2


def characters_checked(documents: Sequence[Document]) -> int:
    return sum(end - start for one in documents for start, end in one.entities_only().reviewed)


def has_outgrown(status: Status, characters: int) -> bool:
    """Whether the held-out labels, which are the project's first, have lost the right to a veto.

    If guidelines change, every model that follows the new ones is worse by the old labels, for ever.
    """
    latest = status.history[-_MOST_REFUSALS:]
    return (
        len(latest) == _MOST_REFUSALS
        and all(record.refused for record in latest)
        and status.model is not None
        and characters >= _OUTGROWN * status.model.characters
    )


@dataclass(frozen=True)
class Candidate:
    learned: Learned
    record: ModelRecord


@dataclass(frozen=True)
class Trainer:
    state: ProjectState
    status: Status
    schema: Schema
    options: ProjectOptions

    @property
    def is_outdated(self) -> bool:
        return self.status.model is not None and self.status.trained_under != self._digest()

    def _digest(self) -> str:
        return digest(self.schema, self.options.encoder, self.options.effort)

    def trained_on(self) -> dict[str, str]:
        try:
            return dict(json.loads(self.state.trained_on_path.read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def load(self, record: ModelRecord | None) -> "Extractor | None":
        """None for a model that is damaged."""
        if record is None:
            return None
        from spanloop.model import ModelFormatError, load

        try:
            return load(self.state.model_path(record.version), cache_dir=self.state.vectors)
        except ModelFormatError:
            raise  # Not damage: retraining would end up deleting it.
        except (SpanloopError, OSError) as error:
            logger.error("Project %d: the model cannot be loaded: %s", self.state.project_id, error)
            return None

    def _lineage(self, record: ModelRecord) -> Lineage | None:
        return versions.lineage_in(self.state.model_path(record.version))

    def train(self, snapshot: Snapshot, *, afresh: bool, progress: Progress) -> Candidate | None:
        """The next model with its verdict, or None if the latest has learned these very labels."""
        status, settings = self.status, self.options
        passed = status.passed[-1] if status.model and status.passed else None
        previous, earlier = self.load(passed), None
        if status.model and status.history and not self.is_outdated:
            # Stay with the encoder whose vectors are cached.
            settings = settings.model_copy(update={"encoder": status.history[-1].encoder})
            # What a refused model learned wrongly, an update of it or of its parent might learn again.
            lineage = None if afresh or status.history[-1].refused else self._lineage(status.history[-1])
            if previous and lineage:
                earlier = Learned(previous, lineage)
        learned = retrain(
            list(snapshot.pool.values()),
            self.schema,
            settings,
            earlier=earlier,
            seed=len(status.history),
            cache_dir=self.state.vectors,
            progress=progress,
        )
        progress("checking", 0, 0)
        self.state.follow_pin(status)
        is_serving = passed and status.model and passed.version == status.model.version
        incumbent = previous if is_serving else self.load(status.model)
        rival = self._rescore(incumbent, snapshot.held_out)
        if learned is earlier:
            return None

        now, extractor = datetime.now(UTC), learned.extractor
        record = ModelRecord(
            version=f"{VERSION_PREFIX}{len(status.history) + 1}-{now:%Y%m%d-%H%M%S}",
            encoder=extractor.encoder_name,
            trained_at=now,
            annotations=len(snapshot.annotations),
            characters=characters_checked(snapshot.training),
            tasks=snapshot.training_tasks,
        )
        if snapshot.held_out:
            predicted = extractor.predict(document.text for document in snapshot.held_out)
            record.held_out = score_held_out(snapshot.held_out, predicted)
            if rival and not has_outgrown(status, record.characters):
                record.refused = clearly_worse(snapshot.held_out, predicted, rival)
        if previous:
            texts = {item.document.text[:_SAMPLE_LENGTH] for item in snapshot.pool.values()}
            sample = nsmallest(_SAMPLE_TEXTS, texts, key=lambda text: (place_of(text), text))
            record.changed = prediction_change(previous.predict(sample), extractor.predict(sample))
        return Candidate(learned, record)

    def _rescore(self, incumbent: "Extractor | None", held_out: Sequence[Document]) -> list[Document]:
        """Score the model in service on the set as it now stands.

        It is no rival if it has other labels, or learned texts that an import has since marked as held out.
        """
        serving = self.status.model
        if not (incumbent and serving and held_out and incumbent.schema == self.schema):
            return []
        if (lineage := self._lineage(serving)) and any(
            digest(one.text) in lineage.labels for one in held_out
        ):
            return []
        predicted = incumbent.predict(document.text for document in held_out)
        serving.held_out = score_held_out(held_out, predicted)
        for record in self.status.history:
            if record.version == serving.version:
                record.held_out = serving.held_out
        return predicted

    def would_serve(self, candidate: Candidate) -> bool:
        self.state.follow_pin(self.status)
        return not (candidate.record.refused or self.status.pinned)

    def save(self, candidate: Candidate) -> None:
        """Before anything names it. One that never comes to be recorded is pruned with the next."""
        path = self.state.model_path(candidate.record.version)
        path.parent.mkdir(exist_ok=True)
        versions.prune(self.state, self.status)
        candidate.learned.extractor.save(path)
        write_atomically(path / versions.LINEAGE, candidate.learned.lineage.model_dump_json())

    def record(self, candidate: Candidate | None, snapshot: Snapshot) -> None:
        """Of a model that has been saved. A refused one also counts as having trained."""
        status = self.status
        if candidate:
            if self.would_serve(candidate):
                status.model = candidate.record
            status.history.append(candidate.record)
            status.trained_under = self._digest()
            if reason := candidate.record.refused:
                version = candidate.record.version
                logger.warning("Project %d: %s was refused: %s", self.state.project_id, version, reason)
        self.state.save_status(status)
        write_atomically(self.state.trained_on_path, json.dumps(snapshot.annotations))
        self.state.finish_training()
