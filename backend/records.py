"""What jobs leave for the pages, so that no page has to fold a project."""

import json
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel

from spanloop.backend.state import ProjectState, write_atomically
from spanloop.corpus import Stretch
from spanloop.loop.insight.claims import Claim
from spanloop.loop.insight.people import Rate


@lru_cache(maxsize=64)
def _load(kind: type["Stored"], path: Path, *stamp: int) -> "Stored":
    return kind.model_validate(json.loads(path.read_bytes()))


class Stored(BaseModel, frozen=True):
    """One file of a project's folder. Missing or damaged, it reads as empty and is worked out again."""

    file_name: ClassVar[str]
    is_cached: ClassVar[bool] = True

    @classmethod
    def read(cls, state: ProjectState) -> Self:
        path = state.folder / cls.file_name
        try:
            stat = path.stat()
            load = _load if cls.is_cached else _load.__wrapped__
            record = load(cls, path, stat.st_ino, stat.st_mtime_ns, stat.st_size)
        except (FileNotFoundError, ValueError):
            return cls()
        assert isinstance(record, cls)
        return record

    def write(self, state: ProjectState) -> None:
        # json's ASCII escapes carry a lone surrogate, which pydantic's own JSON refuses.
        write_atomically(state.folder / self.file_name, json.dumps(self.model_dump(), default=str))


class Label(BaseModel):
    """A span, or a relation, with the words that it covers."""

    label: str
    head: str
    tail: str | None


class Item(BaseModel):
    """A likely label error."""

    key: str
    fault: str
    project: int
    task: int
    labelled: Label | None
    proposed: Label | None
    against: list[str]
    in_favour: list[str]
    excerpt: str
    marks: list[Stretch]  # in the excerpt

    @property
    def is_link(self) -> bool:
        return any(one and one.tail is not None for one in (self.labelled, self.proposed))


class Review(Stored, frozen=True):
    file_name: ClassVar[str] = "review.json"
    made_from: str = ""
    items: list[Item] = []
    more: int = 0  # less likely ones, which move up as these are mended

    def open_items(self, dismissed: "Dismissed") -> list[Item]:
        keys = set(dismissed.keys)
        return [item for item in self.items if item.key not in keys]


class Dismissed(Stored, frozen=True):
    """The items that a person has called right. Only the server writes it."""

    file_name: ClassVar[str] = "review-dismissed.json"
    keys: list[str] = []


class Opinions(Stored, frozen=True):
    """The last cross-validation, by the digest of each text."""

    file_name: ClassVar[str] = "cross-validation.json"
    is_cached: ClassVar[bool] = False  # It is large, and only jobs read it.
    made_at: datetime | None = None
    texts: dict[str, list[tuple[Claim, float]]] = {}


class Tally(BaseModel):
    """The work of one annotator, or on one kind of task."""

    name: str
    annotations: int
    seconds: float
    median_seconds: float | None
    accepted: Rate  # unchanged, of the last windows that had suggestions
    confirmed: Rate  # likewise, of the last confirm tasks


class Pairing(BaseModel):
    first: str
    second: str
    texts: int
    # F1 as a rate: twice the labels in common, of those of both.
    spans: Rate
    triples: Rate


class Work(Stored, frozen=True):
    file_name: ClassVar[str] = "work.json"
    made_from: str = ""
    total: Tally | None = None
    annotators: list[Tally] = []
    kinds: list[Tally] = []
    agreement: list[Pairing] = []
    cross_validated_at: datetime | None = None
    labelled_texts: int = 0
    cross_validated_texts: int = 0
