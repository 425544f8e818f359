"""A project's dictionary on disk."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from spanloop.backend.known_facts import DROPPED_FACTS, FactStore, fact_records
from spanloop.backend.term_database import connect, prepare, revise, revisions, write
from spanloop.corpus import Document
from spanloop.dictionary import Dictionary, Entry, Origin, fold, learn
from spanloop.dictionary.entries import PATIENCE
from spanloop.dictionary.finding import may_occur_in

# A user's entry stands in for the learned one, and shows its counts. A block with no label covers all.
_LISTED = """
SELECT key, listed.term AS term, label, coalesce(confirmed, 0) AS confirmed,
    coalesce(rejected, 0) AS rejected, origin, insisted.key NOT NULL AS insisted
FROM listed LEFT JOIN learned USING (key, label) LEFT JOIN insisted USING (key, label)
"""
_LEARNED = """
SELECT key, term, label, confirmed, rejected, 'learned' AS origin, 0 AS insisted FROM learned
WHERE confirmed AND NOT EXISTS (SELECT 1 FROM listed WHERE key = learned.key AND label IN (learned.label, ''))
"""
_ALL = f"{_LISTED} UNION ALL {_LEARNED}"
# CROSS JOIN makes SQLite start from the few terms that have a record, and not from the whole list.
_DROPPED = f"""
SELECT key, listed.term AS term, label, confirmed, rejected, origin, 0 AS insisted
FROM learned CROSS JOIN listed USING (key, label) LEFT JOIN insisted USING (key, label)
WHERE origin = 'own' AND insisted.key IS NULL AND rejected - confirmed >= {PATIENCE}
"""
_OWN = "SELECT key, label FROM listed WHERE origin = 'own'"

Group = Origin | Literal["dropped"]
_GROUPS = {None: _ALL, "learned": _LEARNED, "own": _LISTED, "blocked": _LISTED, "dropped": _DROPPED}


class Added(NamedTuple):
    new: int
    present: int
    blocked: int


class TermPage(NamedTuple):
    entries: list[Entry]
    total: int


def _entry(row: Sequence[Any]) -> Entry:
    _, term, label, confirmed, rejected, origin, insisted = row
    return Entry(term, label, confirmed, rejected, origin, bool(insisted))


def _selection(search: str, origin: Group | None, label: str | None) -> tuple[str, list[str]]:
    """What follows FROM in a query for some entries, and its parameters."""
    wanted = {
        "instr(key, ?)": fold(search) or None,
        "origin = ?": None if origin == "dropped" else origin,
        "label = ?": label,
    }
    given = {condition: value for condition, value in wanted.items() if value is not None}
    return f"({_GROUPS[origin]}) WHERE {' AND '.join(given) or 'true'}", list(given.values())


def _replace_rows(connection: sqlite3.Connection, table: str, key: str, rows: Iterable[Any]) -> None:
    """Write only the differences, so that the same rows again make no new revision."""
    old, new, width = set(connection.execute(f"SELECT * FROM {table}")), set(rows), key.count(",") + 1
    gone = (row[:width] for row in old - new)
    connection.executemany(f"DELETE FROM {table} WHERE ({key}) = ({', '.join('?' * width)})", gone)
    connection.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?)", sorted(new - old))


def _dropped(connection: sqlite3.Connection) -> set[tuple[str, ...]]:
    return {*connection.execute(f"SELECT key, label FROM ({_DROPPED})"), *connection.execute(DROPPED_FACTS)}


@lru_cache(maxsize=4)
def _own_dictionary(path: Path, labels: tuple[str, ...], revision: str | None) -> Dictionary:
    """Kept between rounds: users' terms may number a million, and every annotation changes the rest."""
    shared = {label: label for label in labels}  # one string for all of a label's rows
    with connect(path) as connection:
        rows = connection.execute(_OWN)
        return Dictionary(Entry(key, shared[label], origin="own") for key, label in rows if label in shared)


class TermStore:
    """Learned, own and blocked entries, and known facts, in one SQLite file.

    Every call opens its own connection, so threads and processes may share a store. The write-ahead
    log lets readers go on with the last complete state while someone writes.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / "terms.sqlite"
        prepare(self.path)
        self.facts = FactStore(self.path)

    def revision(self) -> str:
        """A value that changes when the contents do, and only then."""
        with connect(self.path) as connection:
            return str(connection.execute("SELECT value FROM revision").fetchone()[0])

    def users_revision(self) -> str | None:
        """Likewise for users' terms and facts, and which are dropped. None until there has been one."""
        with connect(self.path) as connection:
            parts = sorted(revisions(connection).values())
        if len(parts) > 1:
            return hashlib.blake2b("".join(parts).encode(), digest_size=16).hexdigest()
        return parts[0] if parts else None

    def entries(
        self, search: str = "", *, origin: Group | None = None, label: str | None = None
    ) -> Iterator[Entry]:
        """Users' entries and then the learned ones, each sorted by term."""
        selection, parameters = _selection(search, origin, label)
        with connect(self.path) as connection:
            yield from map(_entry, connection.execute(f"SELECT * FROM {selection}", parameters))

    def page(
        self,
        search: str = "",
        *,
        origin: Group | None = None,
        label: str | None = None,
        offset: int = 0,
        limit: int = 100,
    ) -> TermPage:
        """Some of the entries whose term contains `search`, sorted by term, and how many there are."""
        selection, parameters = _selection(search, origin, label)
        with connect(self.path) as connection:
            connection.execute("BEGIN")  # The count and the rows are of one moment.
            (total,) = connection.execute(f"SELECT count(*) FROM {selection}", parameters).fetchone()
            query = f"SELECT * FROM {selection} ORDER BY key, label LIMIT ? OFFSET ?"
            rows = connection.execute(query, [*parameters, limit, offset]) if offset < total else ()
            return TermPage(list(map(_entry, rows)), total)

    def dictionary(self, labels: Sequence[str], relations: Sequence[str] | None = None) -> Dictionary:
        """The dictionary for a project that now has these entity labels, and these relations."""
        with connect(self.path) as connection:
            listed = revisions(connection).get("listed")
            rows = connection.execute(f"{_LEARNED} UNION ALL {_DROPPED}")
            judged = [_entry(row) for row in rows if row[2] in labels]
        own = _own_dictionary(self.path, tuple(labels), listed)
        return Dictionary(judged, base=own, facts=self.facts.known(labels, relations))

    def learn_from(self, documents: Iterable[Document]) -> None:
        """Learn terms afresh from all of a project's labels, and judge users' terms and facts by them."""
        labelled = [document for document in documents if document.is_labelled]
        own, records = [], []
        with connect(self.path) as connection:
            if revisions(connection):
                may_occur = may_occur_in(document.text for document in labelled)
                own = [row for row in connection.execute(_OWN) if may_occur(row[0])]
                records = fact_records(connection, labelled, may_occur)
        self.replace_learned(learn(labelled, own), records)

    def replace_learned(
        self, entries: Iterable[Entry], records: Iterable[tuple[str, str, str, int, int]] = ()
    ) -> None:
        """Put these in the place of all learned entries and facts' records. What users listed stays."""
        rows = [(fold(e.term), e.label, e.term, e.confirmed, e.rejected) for e in entries]
        with write(self.path, None) as connection:
            before = _dropped(connection)
            _replace_rows(connection, "learned", "key, label", rows)
            _replace_rows(connection, "fact_records", "head_key, label, tail_key", records)
            if _dropped(connection) != before:
                revise(connection, "dropped")

    def lookup(self, term: str) -> list[Entry]:
        """The entries for one term, under any label."""
        with connect(self.path) as connection:
            return list(
                map(_entry, connection.execute(f"SELECT * FROM ({_ALL}) WHERE key = ?", (fold(term),)))
            )

    def add(self, entries: Iterable[Entry], *, unblock: bool = False) -> Added:
        """Store users' own and blocked entries, all or none.

        An own entry takes the place of the term's earlier one, whatever its label. Where the term is
        blocked it is left out, unless `unblock` is set. Insistence lasts until the entry is removed.
        """
        # In key order, so that each of a million rows lands beside the one before.
        rows = sorted((fold(e.term), e.label, e.term, e.origin, e.insisted) for e in entries)
        new = blocked = 0
        insist = "INSERT OR IGNORE INTO insisted VALUES (?, ?)"
        with write(self.path, "listed") as connection:
            for key, label, term, origin, insisted in rows:
                listed = dict(connection.execute("SELECT label, origin FROM listed WHERE key = ?", (key,)))
                if origin == "blocked":
                    if "" in listed or listed.get(label) == "blocked":
                        continue
                    replaced = [label] if label else list(listed)
                elif not unblock and ("" in listed or listed.get(label) == "blocked"):
                    blocked += 1
                    continue
                elif listed.get(label) == "own":
                    if insisted:
                        connection.execute(insist, (key, label))
                    continue
                else:
                    replaced = [old for old in listed if listed[old] == "own" or old in (label, "")]
                for old in replaced:
                    connection.execute("DELETE FROM listed WHERE key = ? AND label = ?", (key, old))
                connection.execute("INSERT INTO listed VALUES (?, ?, ?, ?)", (key, label, term, origin))
                if insisted:
                    connection.execute(insist, (key, label))
                new += 1
        return Added(new, len(rows) - new - blocked, blocked)

    def remove(self, terms: Iterable[str]) -> int:
        """Drop these terms' own and blocked entries, and say how many there were."""
        with write(self.path, "listed") as connection:
            keys = [(fold(term),) for term in terms]
            return connection.executemany("DELETE FROM listed WHERE key = ?", keys).rowcount

    def remove_own(self) -> int:
        with write(self.path, "listed") as connection:
            return connection.execute("DELETE FROM listed WHERE origin = 'own'").rowcount
