"""A project's list of known facts on disk, and how annotators have judged them."""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from spanloop.backend.term_database import connect, revisions, write
from spanloop.corpus import Document
from spanloop.dictionary import Fact, KnownFacts
from spanloop.dictionary.entries import PATIENCE
from spanloop.dictionary.facts import Names
from spanloop.dictionary.finding import name_key

_KEY = "head_key, label, tail_key"
_BY_KEY = f"SELECT {_KEY}, head_type, tail_type FROM facts"
_IS_DROPPED = f"NOT insisted AND rejected - confirmed >= {PATIENCE}"
DROPPED_FACTS = f"SELECT {_KEY} FROM fact_records CROSS JOIN facts USING ({_KEY}) WHERE {_IS_DROPPED}"


class ListedFact(NamedTuple):
    fact: Fact
    confirmed: int
    rejected: int
    is_dropped: bool
    insisted: bool


@lru_cache(maxsize=2)
def _known(path: Path, revision: str) -> KnownFacts:
    """Kept between rounds, since the list may be long and seldom changes."""
    with connect(path) as connection:
        return KnownFacts(Fact(*row) for row in connection.execute(_BY_KEY))


class FactStore:
    """Part of a `TermStore`, which makes the file."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def count(self) -> int:
        with connect(self._path) as connection:
            return int(connection.execute("SELECT count(*) FROM facts").fetchone()[0])

    def entries(self) -> Iterator[ListedFact]:
        """Sorted by head."""
        query = f"""
        SELECT head, label, tail, head_type, tail_type, coalesce(confirmed, 0), coalesce(rejected, 0),
            {_IS_DROPPED}, insisted
        FROM facts LEFT JOIN fact_records USING ({_KEY}) ORDER BY {_KEY}
        """
        with connect(self._path) as connection:
            for *fact, confirmed, rejected, is_dropped, insisted in connection.execute(query):
                yield ListedFact(Fact(*fact), confirmed, rejected, bool(is_dropped), bool(insisted))

    def among(self, keys: Iterable[Names]) -> set[Names] | None:
        """Which of these are known. None if nothing is."""
        query = f"SELECT 1 FROM facts WHERE ({_KEY}) = (?, ?, ?)"
        with connect(self._path) as connection:
            if not connection.execute("SELECT 1 FROM facts").fetchone():
                return None
            return {key for key in keys if connection.execute(query, key).fetchone()}

    def add(self, facts: Iterable[Fact], *, insist: bool = False) -> int:
        """Store all or none, and say how many are new. A fact that is there takes the types given now."""
        rows = sorted((*f.key, f.head, f.tail, f.head_type, f.tail_type, insist) for f in facts)
        upsert = f"""
        INSERT INTO facts VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT ({_KEY}) DO UPDATE
        SET head_type = excluded.head_type, tail_type = excluded.tail_type,
            insisted = insisted OR excluded.insisted
        WHERE (head_type, tail_type) != (excluded.head_type, excluded.tail_type)
            OR insisted < excluded.insisted
        """
        with write(self._path, "facts") as connection:
            (before,) = connection.execute("SELECT count(*) FROM facts").fetchone()
            connection.executemany(upsert, rows)
            return int(connection.execute("SELECT count(*) FROM facts").fetchone()[0] - before)

    def remove(self, head: str, label: str, tail: str) -> int:
        with write(self._path, "facts") as connection:
            key = name_key(head), label, name_key(tail)
            return connection.execute(f"DELETE FROM facts WHERE ({_KEY}) = (?, ?, ?)", key).rowcount

    def remove_all(self) -> int:
        with write(self._path, "facts") as connection:
            return connection.execute("DELETE FROM facts").rowcount

    def known(self, types: Collection[str], relations: Collection[str] | None) -> KnownFacts:
        with connect(self._path) as connection:
            revision, dropped = revisions(connection).get("facts"), set(connection.execute(DROPPED_FACTS))
        return _known(self._path, revision).narrowed(types, relations, dropped) if revision else KnownFacts()


def fact_records(
    connection: sqlite3.Connection, documents: Sequence[Document], may_occur: Callable[[str], bool]
) -> list[tuple[str, str, str, int, int]]:
    """The rows of `fact_records`, as these labelled documents make them."""
    rows = connection.execute(_BY_KEY)
    facts = KnownFacts(Fact(*row) for row in rows if may_occur(row[0]) and may_occur(row[2]))
    return [(*names, *counts) for names, counts in facts.record(documents).items()]
