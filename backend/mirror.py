"""A copy of a project's tasks and its companions' in SQLite: only changes are read, and any size streams."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Self

from spanloop.backend.state import StateError
from spanloop.backend.tasks import COMPANIONS_KEY, MAIN_KEY, Task

if TYPE_CHECKING:
    from spanloop.backend.studio import Studio

Progress = Callable[[int, int], None]

# A write can become visible well after the time that it is stamped with.
_LATE_COMMITS = timedelta(seconds=60)
# The `source_id` of a companion's task that is not the main project's. It is counted and never read.
_FOREIGN = -1

# The statements that lead to each format from the one before.
_FORMATS = (
    (
        "CREATE TABLE tasks (id INTEGER PRIMARY KEY, source_id INTEGER NOT NULL, body TEXT NOT NULL)",
        "CREATE INDEX tasks_by_source ON tasks (source_id)",
    ),
    # Format 1 kept no annotators or timings. Without its bookmark, the next sync reads everything again.
    (
        "DROP TABLE IF EXISTS read_until",
        "CREATE TABLE read_until (project INTEGER PRIMARY KEY, moment TEXT)",
        "ALTER TABLE tasks ADD COLUMN project INTEGER NOT NULL DEFAULT 0",
        "CREATE INDEX tasks_by_project ON tasks (project)",
    ),
)


def load_task(body: str) -> Task:
    return Task.model_validate(json.loads(body))


def is_damage(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Mirror:
    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, timeout=30)
        # The companions that the last sync found to be deleted.
        self.lost: list[int] = []
        version = self._number("PRAGMA user_version")
        if version > len(_FORMATS):
            raise StateError(
                f"{path} has format {version}, and this spanloop reads {len(_FORMATS)}. Upgrade it."
            )
        if version < len(_FORMATS):
            self._db.execute("PRAGMA journal_mode = WAL")  # Readers never wait for the writing job.
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                for statements in _FORMATS[self._number("PRAGMA user_version") :]:
                    for statement in statements:
                        self._db.execute(statement)
                self._db.execute(f"PRAGMA user_version = {len(_FORMATS)}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def _number(self, query: str, *values: int) -> int:
        return int(self._db.execute(query, values).fetchone()[0])

    def __len__(self) -> int:
        return self._number("SELECT count(*) FROM tasks")

    def foreign(self) -> int:
        """How many of the companions' tasks are not the main project's questions."""
        return self._number("SELECT count(*) FROM tasks WHERE source_id = ?", _FOREIGN)

    def put(self, tasks: Iterable[Task], *, main: int | None = None) -> None:
        """`main` is the project whose questions a companion's tasks should be."""

        def source_id(task: Task) -> int:
            is_question = task.data.get(MAIN_KEY) == main and (task.window or task.is_stop)
            return task.source_id if main is None or is_question else _FOREIGN

        # json's ASCII escapes carry a lone surrogate, which SQLite and pydantic refuse.
        rows = (
            (one.id, source_id(one), json.dumps(one.model_dump(), default=str), one.project) for one in tasks
        )
        with self._db:
            self._db.executemany("INSERT OR REPLACE INTO tasks VALUES (?, ?, ?, ?)", rows)

    def group(self, source_id: int) -> list[Task]:
        """A source task and its questions."""
        rows = self._db.execute("SELECT body FROM tasks WHERE source_id = ?", (source_id,))
        return [load_task(body) for (body,) in rows]

    def groups(self) -> Iterator[list[Task]]:
        """Each source task with its questions, whichever project they are in, in import order."""
        return (list(map(load_task, bodies)) for bodies in self.unparsed_groups())

    def unparsed_groups(self) -> Iterator[tuple[str, ...]]:
        rows = self._db.execute(
            "SELECT source_id, body FROM tasks WHERE source_id >= 0 ORDER BY source_id, id"
        )
        for _, group in groupby(rows, key=itemgetter(0)):
            yield tuple(map(itemgetter(1), group))

    def companions(self, project_id: int) -> list[int]:
        """The projects that have ever been sent this one's questions."""
        query = "SELECT body FROM tasks WHERE project = ? AND instr(body, ?)"
        rows = self._db.execute(query, (project_id, COMPANIONS_KEY))
        return sorted({one for (body,) in rows for one in load_task(body).companions} - {project_id})

    def sync(
        self, studio: "Studio", project_id: int, *, everything: bool = False, progress: Progress | None = None
    ) -> None:
        """Catch up with Label Studio. `progress` hears how many tasks of how many a full read has."""
        from spanloop.backend.studio import StudioError

        self._sync(studio, project_id, None, everything, progress)
        present, self.lost = [project_id], []
        for companion in self.companions(project_id):
            try:
                self._sync(studio, companion, project_id, everything, progress)
                present.append(companion)
            except StudioError as error:
                if error.status != 404:
                    raise
                self.lost.append(companion)
        with self._db:
            for (project,) in self._db.execute("SELECT DISTINCT project FROM tasks").fetchall():
                if project not in present:
                    self._db.execute("DELETE FROM tasks WHERE project = ?", (project,))
                    self._db.execute("DELETE FROM read_until WHERE project = ?", (project,))

    def _sync(
        self, studio: "Studio", project_id: int, main: int | None, everything: bool, progress: Progress | None
    ) -> None:
        total, newest, taken_at = studio.census(project_id)
        where = "WHERE project = ?"
        row = self._db.execute(f"SELECT moment FROM read_until {where}", (project_id,)).fetchone()
        if row and not everything:
            since = datetime.fromisoformat(row[0]) - _LATE_COMMITS
            for page in studio.task_pages(project_id, changed_after=since):
                self.put(page, main=main)
        # A deleted task leaves no trace but the count.
        if not row or everything or self._number(f"SELECT count(*) FROM tasks {where}", project_id) != total:
            gone = {
                task_id for (task_id,) in self._db.execute(f"SELECT id FROM tasks {where}", (project_id,))
            }
            done = 0
            for page in studio.task_pages(project_id):
                self.put(page, main=main)
                gone.difference_update(task.id for task in page)
                done += len(page)
                if progress:
                    progress(done, max(done, total))
            with self._db:
                self._db.executemany("DELETE FROM tasks WHERE id = ?", ((task_id,) for task_id in gone))
        if newest:
            # Time passes in a quiet project too, or its last big import would be read again and again.
            # The upper bound keeps every change in sight if the clock is that of a proxy, and wrong.
            moment = min(max(newest, taken_at or newest), newest + _LATE_COMMITS)
            with self._db:
                self._db.execute(
                    "INSERT OR REPLACE INTO read_until (project, moment) VALUES (?, ?)",
                    (project_id, moment.isoformat()),
                )
