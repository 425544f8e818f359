"""Score a pool of any size in bounded time: first what is encoded already, and the rest in the background."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from pydantic import Field

from spanloop.backend.records import Stored
from spanloop.backend.settings import ProjectOptions
from spanloop.backend.shards import Shards
from spanloop.backend.snapshot import Snapshot
from spanloop.backend.state import FittedCost, ProjectState, Status
from spanloop.corpus import Schema
from spanloop.dictionary import Dictionary
from spanloop.loop.cost import fit_cost
from spanloop.loop.pool import PoolText
from spanloop.loop.rotation import Rotation, place_of, promise, within_reach
from spanloop.loop.round import Progress, Round, choose

if TYPE_CHECKING:
    from spanloop.model import Analysis, Extractor

# stopgap: a small part, to keep people busy during a training. prompt: what needs little or no encoding.
# whole: all of the round's part.
Reach = Literal["stopgap", "prompt", "whole"]

# The new text that a prompt round may encode: at least this much, and this much for each task.
_PROMPT_CHARACTERS, _CHARACTERS_PER_TASK = 20_000, 200
# The smallest part worth choosing from, likewise.
_FEWEST_TEXTS, _TEXTS_PER_TASK = 500, 4
# The cache has to hold this round's part, the next one's and the labelled texts.
_CACHE_SHARES = 3
_ENCODING_SECONDS = 20  # then another project may have the worker


class Served(NamedTuple):
    """A model that is on disk."""

    version: str
    extractor: "Extractor"


class Turn(Stored, frozen=True):
    """Where the rotation stands."""

    file_name: ClassVar[str] = "rotation.json"
    is_cached: ClassVar[bool] = False
    position: int = 0
    best: dict[int, float] = Field(default_factory=dict)
    # Whether the queue was chosen without texts that are yet to be encoded, and in how many shards.
    is_partial: bool = False
    shards: int = 0


@dataclass(frozen=True)
class Choice:
    round: Round
    model: Served | None
    rotation: Rotation  # for the next round
    size: int  # of a part
    reach: Reach
    looked_at: int  # texts of the part
    left_out: list[str]  # and the rest


@dataclass(frozen=True)
class Scorer:
    state: ProjectState
    status: Status
    schema: Schema
    options: ProjectOptions
    shards: Shards

    def _askable(self, snapshot: Snapshot) -> list[PoolText]:
        """A text whose entities are marked stays open for its links. It would only take a place."""
        if self.options.asks != "entities":
            return snapshot.open_texts
        return [
            item
            for item in snapshot.open_texts
            if not item.document.tagged or item.open_stretches(besides=item.document.tagged)
        ]

    def _size(self, items: Sequence[PoolText], model: Served | None, reach: Reach) -> int:
        size, fewest = self.options.pool_size, max(_FEWEST_TEXTS, _TEXTS_PER_TASK * self.options.top_k)
        if reach == "stopgap":
            return min(size, fewest)
        if model and len(items) > fewest:
            room = model.extractor.cache_room([item.document.text for item in items[:: len(items) // 100]])
            return min(size, max(fewest, room // _CACHE_SHARES)) if room else size
        return size

    def choose(
        self,
        snapshot: Snapshot,
        dictionary: Dictionary,
        model: Served | None,
        reach: Reach,
        progress: Progress,
    ) -> Choice:
        options, turn, items = self.options, Turn.read(self.state), self._askable(snapshot)
        rotation, size = Rotation(turn.position, turn.best), self._size(items, model, reach)
        sample, position = rotation.part(items, size)
        left_out: list[str] = []
        if model and reach != "whole" and not model.extractor.is_on_gpu:
            allowance = max(_PROMPT_CHARACTERS, _CHARACTERS_PER_TASK * options.top_k)
            sample, left_out = within_reach(sample, model.extractor.is_cached, allowance)
        promises: dict[int, float] = {}

        def analyse(texts: Sequence[str]) -> Iterator["Analysis"]:
            assert model is not None
            # A stopgap may interrupt another round, whose shards are out.
            analyses = (
                model.extractor.analyse(texts) if reach == "stopgap" else self.shards.analyse(*model, texts)
            )
            for analysis in analyses:
                if not options.is_random:  # To keep the best would make a random sample an uncertain one.
                    promises[place_of(analysis.document.text)] = promise(analysis, options.usual_window)
                yield analysis

        timings = snapshot.timings
        cost = fit_cost(timings)
        self.status.cost = FittedCost(**asdict(cost), timings=len(timings))
        outcome = choose(
            list(snapshot.pool.values()),
            self.schema,
            options,
            dictionary,
            model.extractor if model else None,
            seed=self.status.rounds,
            cost=cost,
            held_out=snapshot.held_out,
            sample=sample,
            analyse=analyse,
            progress=progress,
        )
        # A text that has closed leaves the best, or such texts would come to fill them.
        still_open = {place_of(item.document.text) for item in items} if turn.best else set()
        rotation = Rotation(turn.position, {key: turn.best[key] for key in turn.best.keys() & still_open})
        rotation = rotation.after(promises, turn.position if left_out else position, size)
        return Choice(outcome, model, rotation, size, reach, len(sample), left_out)

    def move_on(self, choice: Choice, snapshot: Snapshot) -> None:
        """Once a choice is published, plan to encode what it had to leave out, or else the next part."""
        if choice.reach == "stopgap":
            return
        model, items = choice.model, self._askable(snapshot)
        self.shards.clear("encode")
        if model and items and model.extractor.cache_room([items[0].document.text]):
            missing = choice.left_out
            if not missing and len(items) > choice.size:
                part = (item.document.text for item in choice.rotation.part(items, choice.size)[0])
                missing = [text for text in part if not model.extractor.is_cached(text)]
            self.shards.plan_encoding(model.version, missing)
        Turn(
            position=choice.rotation.position,
            best=dict(choice.rotation.best),
            is_partial=bool(choice.left_out),
            shards=len(self.shards.to_encode()),
        ).write(self.state)

    @property
    def has_more(self) -> bool:
        return bool(self.shards.to_encode()) or Turn.read(self.state).is_partial

    def give_up(self) -> None:
        self.shards.clear("encode")
        Turn.read(self.state).model_copy(update={"is_partial": False}).write(self.state)

    def encode_ahead(self, model: Served, progress: Progress) -> bool:
        """Go on until the project has news. Returns whether the round's part can now be scored whole."""
        turn, deadline = Turn.read(self.state), time.monotonic() + _ENCODING_SECONDS
        while left := self.shards.to_encode():
            progress("encoding ahead", max(turn.shards - len(left), 0), max(turn.shards, len(left)))
            self.shards.encode(left[0], model.extractor)
            if self.state.requests("wanted") or time.monotonic() > deadline:
                break
        return turn.is_partial and not self.shards.to_encode()
