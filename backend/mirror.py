"""A copy of a project's tasks in SQLite, so that only changes are read and any size streams."""

import json
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Self

from spanloop.backend.state import FORMAT_VERSION, StateError
from spanloop.backend.tasks import Task

if TYPE_CHECKING:
    from spanloop.backend.studio import Studio

# A write can become visible well after the time that it is stamped with.
_LATE_COMMITS = timedelta(seconds=60)

_TABLES = f"""
PRAGMA journal_mode = WAL;  -- Readers never wait for the writing job.
CREATE TABLE IF NOT EXISTS tasks (id INTEGER PRIMARY KEY, source_id INTEGER NOT NULL, body TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS tasks_by_source ON tasks (source_id);
CREATE TABLE IF NOT EXISTS read_until (one INTEGER PRIMARY KEY, moment TEXT, local_time REAL);
PRAGMA user_version = {FORMAT_VERSION};
"""


def _load(body: str) -> Task:
    return Task.model_validate(json.loads(body))


def is_damage(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Mirror:
    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, timeout=30)
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise StateError(
                f"{path} has format {version}, and this spanloop reads {FORMAT_VERSION}. Upgrade it."
            )
        if not version:
            self._db.executescript(_TABLES)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM tasks").fetchone()[0])

    def put(self, tasks: Iterable[Task]) -> None:
        # json's ASCII escapes carry a lone surrogate, which SQLite and pydantic refuse.
        rows = ((task.id, task.source_id, json.dumps(task.model_dump(), default=str)) for task in tasks)
        with self._db:
            self._db.executemany("INSERT OR REPLACE INTO tasks VALUES (?, ?, ?)", rows)

    def group(self, source_id: int) -> list[Task]:
        """A source task and its windows."""
        rows = self._db.execute("SELECT body FROM tasks WHERE source_id = ?", (source_id,))
        return [_load(body) for (body,) in rows]

    def groups(self) -> Iterator[list[Task]]:
        """Each source task with its windows, in import order."""
        rows = self._db.execute("SELECT source_id, body FROM tasks ORDER BY source_id, id")
        for _, group in groupby(rows, key=lambda row: row[0]):
            yield [_load(body) for _, body in group]

    def sync(
        self,
        studio: "Studio",
        project_id: int,
        *,
        everything: bool = False,
        progress: Callable[[int, int], None] | None = None,
    ) -> None:
        """Catch up with Label Studio. `progress` hears how many tasks of how many a full read has."""
        total, newest = studio.census(project_id)
        started = time.time()
        row = self._db.execute("SELECT moment, local_time FROM read_until").fetchone()
        if row and not everything:
            since = datetime.fromisoformat(row[0]) - _LATE_COMMITS
            for page in studio.task_pages(project_id, changed_after=since):
                self.put(page)
        # A deleted task leaves no trace but the count.
        if not row or everything or len(self) != total:
            gone = {task_id for (task_id,) in self._db.execute("SELECT id FROM tasks")}
            done = 0
            for page in studio.task_pages(project_id):
                self.put(page)
                gone.difference_update(task.id for task in page)
                done += len(page)
                if progress:
                    progress(done, max(done, total))
            with self._db:
                self._db.executemany("DELETE FROM tasks WHERE id = ?", ((task_id,) for task_id in gone))
        if newest:
            # Time passes in a quiet project too, or its last big import would be read again and again.
            passed = datetime.fromisoformat(row[0]) + timedelta(seconds=started - row[1]) if row else newest
            moment = min(max(newest, passed), newest + _LATE_COMMITS)
            with self._db:
                self._db.execute(
                    "INSERT OR REPLACE INTO read_until VALUES (1, ?, ?)", (moment.isoformat(), started)
                )
