"""A project's dictionary on disk."""

import sqlite3
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from spanloop.corpus.errors import SpanloopError
from spanloop.dictionary import Dictionary, Entry, fold

_FORMAT = 1
# How long one writer waits for another. Importing a million terms takes a fraction of this.
_WRITER_PATIENCE_SECONDS = 600

# `key` is the folded term. Rounds write `learned` and users write `listed`, so neither undoes the other.
_TABLES = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE learned (
    key TEXT, label TEXT, term TEXT NOT NULL, confirmed INTEGER NOT NULL, rejected INTEGER NOT NULL,
    PRIMARY KEY (key, label)
) WITHOUT ROWID;
CREATE TABLE listed (
    key TEXT, label TEXT, term TEXT NOT NULL, origin TEXT NOT NULL, PRIMARY KEY (key, label)
) WITHOUT ROWID;
CREATE TABLE revision (value TEXT NOT NULL, listed TEXT NOT NULL);
INSERT INTO revision VALUES ('empty', 'empty');
PRAGMA user_version = {_FORMAT};
"""

# A user's entry stands in for the learned one, and shows its counts. A block with no label covers all.
_LISTED = """
SELECT key, listed.term AS term, label,
    coalesce(confirmed, 0) AS confirmed, coalesce(rejected, 0) AS rejected, origin
FROM listed LEFT JOIN learned USING (key, label)
"""
_LEARNED = """
SELECT key, term, label, confirmed, rejected, 'learned' FROM learned
WHERE NOT EXISTS (SELECT 1 FROM listed WHERE key = learned.key AND label IN (learned.label, ''))
"""
_SELECT = f"SELECT term, label, confirmed, rejected, origin FROM ({_LISTED} UNION ALL {_LEARNED})"


class TermStoreError(SpanloopError):
    """The dictionary's file cannot be used."""


class Added(NamedTuple):
    new: int
    present: int
    blocked: int


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        connection = sqlite3.connect(path, timeout=_WRITER_PATIENCE_SECONDS, isolation_level=None)
        with closing(connection):
            yield connection
    except sqlite3.DatabaseError as error:
        raise TermStoreError(
            f"cannot use the dictionary in {path}: {error}; check the disk and the file's "
            "permissions, or move a damaged file away to start afresh"
        ) from error


@lru_cache(maxsize=4)
def _own_dictionary(path: Path, labels: tuple[str, ...], revision: str) -> Dictionary:
    """Kept between rounds: users' terms may number a million, and every annotation changes the rest."""
    shared = {label: label for label in labels}  # one string for all of a label's rows
    with _connect(path) as connection:
        rows = connection.execute("SELECT key, label FROM listed WHERE origin = 'own'")
        return Dictionary(Entry(key, shared[label], origin="own") for key, label in rows if label in shared)


class TermStore:
    """Learned, own and blocked entries in one SQLite file.

    Every call opens its own connection, so threads and processes may share a store. The write-ahead
    log lets readers go on with the last complete state while someone writes.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / "terms.sqlite"
        if not self.path.exists():
            self._create()
        with _connect(self.path) as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version != _FORMAT:
            remedy = "upgrade spanloop" if version > _FORMAT else "move the file away to start afresh"
            raise TermStoreError(
                f"{self.path} has format {version}, and this spanloop reads {_FORMAT}; {remedy}"
            )

    def revision(self) -> str:
        """A value that changes when the contents do, and only then."""
        with _connect(self.path) as connection:
            return str(connection.execute("SELECT value FROM revision").fetchone()[0])

    def users_revision(self) -> str | None:
        """Likewise for users' entries alone. None until there has been one."""
        with _connect(self.path) as connection:
            (listed,) = connection.execute("SELECT listed FROM revision").fetchone()
        return None if listed == "empty" else str(listed)

    def entries(self) -> Iterator[Entry]:
        """Users' entries and then the learned ones, each sorted by term."""
        with _connect(self.path) as connection:
            for row in connection.execute(_SELECT):
                yield Entry(*row)

    def dictionary(self, labels: Sequence[str]) -> Dictionary:
        """The dictionary for a project that now has these entity labels."""
        with _connect(self.path) as connection:
            (listed,) = connection.execute("SELECT listed FROM revision").fetchone()
            learned = [Entry(*row[1:]) for row in connection.execute(_LEARNED) if row[2] in labels]
        return Dictionary(learned, base=_own_dictionary(self.path, tuple(labels), listed))

    def replace_learned(self, entries: Iterable[Entry]) -> None:
        """Put these in the place of all learned entries. Users' entries stay."""
        new = {(fold(e.term), e.label, e.term, e.confirmed, e.rejected) for e in entries}
        with self._write(listed=False) as connection:
            old = set(connection.execute("SELECT * FROM learned"))
            gone = (row[:2] for row in old - new)
            connection.executemany("DELETE FROM learned WHERE key = ? AND label = ?", gone)
            connection.executemany("INSERT INTO learned VALUES (?, ?, ?, ?, ?)", sorted(new - old))

    def lookup(self, term: str) -> list[Entry]:
        """The entries for one term, under any label."""
        with _connect(self.path) as connection:
            return [Entry(*row) for row in connection.execute(f"{_SELECT} WHERE key = ?", (fold(term),))]

    def add(self, entries: Iterable[Entry], *, unblock: bool = False) -> Added:
        """Store users' own and blocked entries, all or none.

        An own entry takes the place of the term's earlier one, whatever its label. Where the term is
        blocked it is left out, unless `unblock` is set.
        """
        # In key order, so that each of a million rows lands beside the one before.
        rows = sorted((fold(entry.term), entry.label, entry.term, entry.origin) for entry in entries)
        new = blocked = 0
        with self._write() as connection:
            for key, label, term, origin in rows:
                listed = dict(connection.execute("SELECT label, origin FROM listed WHERE key = ?", (key,)))
                if origin == "blocked":
                    if "" in listed or listed.get(label) == "blocked":
                        continue
                    replaced = [label] if label else list(listed)
                elif not unblock and ("" in listed or listed.get(label) == "blocked"):
                    blocked += 1
                    continue
                elif listed.get(label) == "own":
                    continue
                else:
                    replaced = [old for old in listed if listed[old] == "own" or old in (label, "")]
                for old in replaced:
                    connection.execute("DELETE FROM listed WHERE key = ? AND label = ?", (key, old))
                connection.execute("INSERT INTO listed VALUES (?, ?, ?, ?)", (key, label, term, origin))
                new += 1
        return Added(new, len(rows) - new - blocked, blocked)

    def remove(self, terms: Iterable[str]) -> int:
        """Drop these terms' own and blocked entries, and say how many there were."""
        with self._write() as connection:
            keys = [(fold(term),) for term in terms]
            return connection.executemany("DELETE FROM listed WHERE key = ?", keys).rowcount

    def remove_own(self) -> int:
        with self._write() as connection:
            return connection.execute("DELETE FROM listed WHERE origin = 'own'").rowcount

    @contextmanager
    def _write(self, *, listed: bool = True) -> Iterator[sqlite3.Connection]:
        """One transaction, which gets a new revision if it changed a row."""
        with _connect(self.path) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            if connection.total_changes:
                # Random, not counted, so a file that was deleted and rebuilt never repeats a revision.
                columns = "value = :new, listed = :new" if listed else "value = :new"
                connection.execute(f"UPDATE revision SET {columns}", {"new": uuid.uuid4().hex})
            connection.execute("COMMIT")

    def _create(self) -> None:
        """Build the file aside, so that nobody sees it half made."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock")):
            if not self.path.exists():
                draft = self.path.with_suffix(".new")
                draft.unlink(missing_ok=True)
                with closing(sqlite3.connect(draft)) as connection:
                    connection.executescript(_TABLES)
                draft.replace(self.path)
