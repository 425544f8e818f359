"""The SQLite file that holds a project's terms and known facts."""

import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock

from spanloop.corpus.errors import SpanloopError

_FORMAT = 1
# How long one writer waits for another. Importing a million terms takes a fraction of this.
_WRITER_PATIENCE_SECONDS = 600

# `key` is the folded term. Rounds write `learned` and users write `listed`, so neither undoes the other.
# An own term's record is its row in `learned`, where it may have no confirmation at all.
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
# A file from spanloop 0.1.0 gains these when it is opened. Its own terms were never dropped, and stay so.
_FURTHER_TABLES = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS insisted (key TEXT, label TEXT, PRIMARY KEY (key, label)) WITHOUT ROWID;
INSERT INTO insisted SELECT key, label FROM listed
WHERE origin = 'own' AND NOT EXISTS (SELECT 1 FROM sqlite_master WHERE name = 'parts');
CREATE TRIGGER IF NOT EXISTS unlisted AFTER DELETE ON listed
BEGIN DELETE FROM insisted WHERE key = old.key AND label = old.label; END;
CREATE TABLE IF NOT EXISTS facts (
    head_key TEXT, label TEXT, tail_key TEXT, head TEXT NOT NULL, tail TEXT NOT NULL,
    head_type TEXT NOT NULL, tail_type TEXT NOT NULL, insisted INTEGER NOT NULL,
    PRIMARY KEY (head_key, label, tail_key)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS fact_records (
    head_key TEXT, label TEXT, tail_key TEXT, confirmed INTEGER NOT NULL, rejected INTEGER NOT NULL,
    PRIMARY KEY (head_key, label, tail_key)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS parts (name TEXT PRIMARY KEY, revision TEXT NOT NULL);
COMMIT;
"""

# What users put in has revisions of its own: their terms, their facts, and which of those are dropped.
Part = Literal["listed", "facts", "dropped"]


class TermStoreError(SpanloopError):
    """The dictionary's file cannot be used."""


@contextmanager
def connect(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        connection = sqlite3.connect(path, timeout=_WRITER_PATIENCE_SECONDS, isolation_level=None)
        with closing(connection):
            yield connection
    except sqlite3.DatabaseError as error:
        raise TermStoreError(
            f"cannot use the dictionary in {path}: {error}; check the disk and the file's "
            "permissions, or move a damaged file away to start afresh"
        ) from error


def revisions(connection: sqlite3.Connection) -> dict[Part, str]:
    """Of the parts that have ever held anything."""
    rows = connection.execute("SELECT 'listed', listed FROM revision UNION ALL SELECT * FROM parts")
    return {part: revision for part, revision in rows if revision != "empty"}


def revise(connection: sqlite3.Connection, part: Part | None) -> None:
    # Random, not counted, so a file that was deleted and rebuilt never repeats a revision.
    new = uuid.uuid4().hex
    connection.execute("UPDATE revision SET value = ?", (new,))
    if part == "listed":
        connection.execute("UPDATE revision SET listed = ?", (new,))
    elif part:
        connection.execute("INSERT OR REPLACE INTO parts VALUES (?, ?)", (part, new))


@contextmanager
def write(path: Path, part: Part | None) -> Iterator[sqlite3.Connection]:
    """One transaction, which gets a new revision if it changed a row."""
    with connect(path) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield connection
        if connection.total_changes:
            revise(connection, part)
        connection.execute("COMMIT")


def _create(path: Path) -> None:
    """Build the file aside, so that nobody sees it half made."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            draft = path.with_suffix(".new")
            draft.unlink(missing_ok=True)
            with closing(sqlite3.connect(draft)) as connection:
                connection.executescript(_TABLES + _FURTHER_TABLES)
            draft.replace(path)


def prepare(path: Path) -> None:
    if not path.exists():
        _create(path)
    with connect(path) as connection:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version != _FORMAT:
            remedy = "upgrade spanloop" if version > _FORMAT else "move the file away to start afresh"
            raise TermStoreError(f"{path} has format {version}, and this spanloop reads {_FORMAT}; {remedy}")
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'parts'").fetchone():
            connection.executescript(_FURTHER_TABLES)
