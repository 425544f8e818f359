"""What an earlier spanloop stored still opens. Never regenerate an archive: add one for each new format.

format-1.tar.xz holds a data folder and its tiny random encoder, after one round on 20 labelled and 4
unlabelled sentences of `tests.clinic`. The model's weights were rounded to keep the archive small.
"""

import json
import sqlite3
import tarfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import Mock

import pytest

from spanloop.backend.mirror import Mirror
from spanloop.backend.snapshot import Snapshot
from spanloop.backend.state import ProjectState
from spanloop.backend.suggestions import Suggester
from spanloop.backend.terms import TermStore
from spanloop.corpus import Document, SpanloopError
from spanloop.model import ModelFormatError, load
from tests import clinic


@pytest.fixture
def state(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)  # The model names its encoder by a relative path.
    (state,) = ProjectState.all(tmp_path / "data")
    return state


def test_a_data_folder_of_format_1_opens_whole(state):
    gold = clinic.sentences(30)
    status = state.status()
    assert (status.model.annotations, status.settings_before) == (20, {"sampling": "Sequential sampling"})
    assert (state.registration().options.top_k, state.config().schema) == (2, clinic.SCHEMA)
    with Mirror(state.mirror_path) as mirror:
        snapshot = Snapshot.read(mirror, state.config())
    documents = [item.document for item in snapshot.pool.values()]
    assert list(map(clinic.triples, documents)) == [*map(clinic.triples, gold[:20]), *[set()] * 4]
    assert {task.id for task in snapshot.waiting.values()} == set(status.ranked) != set()

    suggester = Suggester(state)
    suggested = suggester.suggest([Document(one.id, one.text) for one in gold], clinic.SCHEMA)
    assert suggester.version.startswith(status.model.version)
    assert all(clinic.triples(one) >= clinic.triples(gold[index]) for index, one in enumerate(suggested[:20]))
    assert {one.name(span) for one in suggested for span in one.spans if span.source == "dictionary"} >= {
        "复查"
    }


def test_a_mirror_of_format_1_is_read_again_once_for_its_annotators_and_timings(state):
    with Mirror(state.mirror_path) as mirror:
        tasks = [
            task.model_copy(update={"project": 1}, deep=True) for group in mirror.groups() for task in group
        ]
        tasks[0].annotations[0].lead_time = 7.5
        studio = Mock(
            **{
                "census.return_value": (len(tasks), datetime.now(UTC), None),
                "task_pages.return_value": [tasks],
            }
        )
        mirror.sync(studio, 1)
        mirror.sync(studio, 1)
        assert [bool(call.kwargs) for call in studio.task_pages.call_args_list] == [False, True]
        assert [task for group in mirror.groups() for task in group] == tasks


def test_a_newer_format_is_refused(state):
    for path, open_it in (
        (state.mirror_path, lambda: Mirror(state.mirror_path)),
        (state.folder / "terms.sqlite", lambda: TermStore(state.folder)),
    ):
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 99")
        with pytest.raises(SpanloopError, match="has format 99"):
            open_it()

    manifest = state.model_path(state.status().model.version) / "spanloop.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"format": 2}))
    with pytest.raises(ModelFormatError, match="has format 2"):
        load(manifest.parent)
