"""Scoring and encoding in shards, which idle RQ workers on any host take off a project's job.

The job goes through the shards from the first, and the workers from the last. The job never waits: a shard
that has no result when its turn comes is done on the spot. So one worker is enough, and one that is killed
or stalls costs only its work. Workers touch nothing but these files, the model and the vector cache.
"""

import json
import logging
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from uuid import uuid4

from spanloop.backend.failures import explain
from spanloop.backend.inference import load_model
from spanloop.backend.portions import portions
from spanloop.backend.runners import offer_shards
from spanloop.backend.settings import Settings, load_settings
from spanloop.backend.state import ProjectState, write_atomically

if TYPE_CHECKING:
    from spanloop.model import Analysis, Extractor

logger = logging.getLogger(__name__)

# A base-size encoder takes seconds for this on one core, and a job looks up only between shards.
SHARD_CHARACTERS = 10_000

Work = Literal["score", "encode"]


def split(texts: Iterable[str]) -> list[list[str]]:
    return list(portions(texts, len, SHARD_CHARACTERS))


def _folder(state: ProjectState, work: Work) -> Path:
    return state.folder / "shards" / work


def _read(shard: Path) -> tuple[str, list[str]] | None:
    """Its model's version and its texts. None if it has been taken or is damaged."""
    try:
        version, texts = json.loads(shard.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return version, texts


def _result_of(shard: Path) -> Path:
    return shard.with_suffix(".npz")


def take(uid: str, work: Work, name: str, settings: Settings | None = None) -> None:
    """A worker's shard job."""
    state = ProjectState((settings or load_settings()).data_dir, uid)
    shard = _folder(state, work) / name
    if not state.folder.is_dir():
        logger.error("%s is missing. Give the worker the server's data folder.", state.folder)
    if (content := _read(shard)) is None:
        return
    from spanloop.model.analysis import pack_analyses

    try:
        extractor = load_model(state.model_path(content[0]), state.vectors)
        if work == "encode":
            extractor.encode(content[1])
            shard.unlink(missing_ok=True)
        else:
            packed = pack_analyses(list(extractor.analyse(content[1])))
            with suppress(FileNotFoundError):  # The round has ended meanwhile.
                write_atomically(_result_of(shard), packed)
    except Exception as error:  # Not raised to the runner: RQ would copy the traceback into Redis.
        explain(error, f"Project {state.project_id}: a shard is left to the project's job")


@dataclass(frozen=True)
class Shards:
    """For the holder of the project's lock."""

    state: ProjectState
    settings: Settings

    def clear(self, work: Work) -> None:
        shutil.rmtree(_folder(self.state, work), ignore_errors=True)

    def _lay_out(self, work: Work, version: str, shards: Sequence[list[str]]) -> list[Path]:
        self.clear(work)
        folder, batch = _folder(self.state, work), uuid4().hex
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / f"{batch}-{number:06}.json" for number in range(len(shards))]
        for path, texts in zip(paths, shards, strict=True):
            write_atomically(path, json.dumps([version, texts]))
        if self.settings.redis_url:
            offer_shards(self.settings, [(self.state.uid, work, path.name) for path in paths[:0:-1]])
        return paths

    def analyse(self, version: str, extractor: "Extractor", texts: Sequence[str]) -> Iterator["Analysis"]:
        """As the extractor's own, which must be saved as `version`. Who helps does not change the result."""
        from spanloop.model.analysis import unpack_analyses

        shards = split(texts)
        if len(shards) < 2 or not self.settings.redis_url:
            yield from extractor.analyse(texts)
            return
        helped = 0
        try:
            for path, own in zip(self._lay_out("score", version, shards), shards, strict=True):
                path.unlink(missing_ok=True)
                done = unpack_analyses(_result_of(path), own)
                helped += done is not None
                yield from done or extractor.analyse(own)
        finally:
            self.clear("score")
        logger.info(
            "Project %d: other workers scored %d of %d shards", self.state.project_id, helped, len(shards)
        )

    def plan_encoding(self, version: str, texts: Iterable[str]) -> None:
        """In the place of what was planned before. Each text is tried once, even if the cache drops it."""
        self._lay_out("encode", version, split(texts))

    def to_encode(self) -> list[Path]:
        return sorted(_folder(self.state, "encode").glob("*.json"))

    def encode(self, shard: Path, extractor: "Extractor") -> None:
        if content := _read(shard):
            extractor.encode(content[1])
        shard.unlink(missing_ok=True)
