"""Export, import and download against a stand-in server, which fails on demand."""

import io
import json
import zipfile
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest
from click.testing import CliRunner

from spanloop.backend import studio as studio_module
from spanloop.backend.app import create_app
from spanloop.backend.service import Service
from spanloop.backend.settings import load_settings
from spanloop.backend.state import ProjectState, Registration, project_uid
from spanloop.backend.terms import TermStore
from spanloop.backend.transfer.outputs import SUFFIXES
from spanloop.cli.main import main
from spanloop.corpus import Document
from spanloop.corpus.formats import jsonl, read_documents
from spanloop.dictionary import learn
from tests import clinic
from tests.corpus.samples import content
from tests.transfer.fake_studio import NOW, FakeStudio

GOLD = [replace(one, id=f"note-{one.id}") for one in clinic.sentences(5)]
MIXED = [
    GOLD[0],
    replace(GOLD[0], id="copy"),
    replace(GOLD[1], reviewed=((0, 3), (5, 9))),
    replace(GOLD[2], reviewed=()),
    Document("unseen", GOLD[3].text),
]


@pytest.fixture
def studio(monkeypatch, tmp_path):
    fake = FakeStudio()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(studio_module, "PAGE_SIZE", 2)
    monkeypatch.setattr(studio_module.time, "sleep", lambda seconds: None)
    with fake.serving() as url:
        monkeypatch.setenv("LABEL_STUDIO_URL", url)
        monkeypatch.setenv("LABEL_STUDIO_API_KEY", "token")
        monkeypatch.setenv("SPANLOOP_DATA_DIR", str(tmp_path / "data"))
        yield fake


def run(*arguments, fails=False):
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert bool(done.exit_code) == fails, done.output
    return done.output


def bring(documents, *options, fails=False):
    Path("in.jsonl").write_text("".join(jsonl.write(documents)), encoding="utf-8")
    return run("import", "in.jsonl", "--project", "1", *options, fails=fails)


def export(*options):
    run("export", "--project", "1", "--out", "out.jsonl", *options)
    return list(read_documents("out.jsonl"))


def connect(tmp_path):
    state = ProjectState(tmp_path / "data", project_uid(1, datetime.fromisoformat(NOW)))
    state.register(Registration(label_config=clinic.CONFIG))
    return state


def test_failed_pages_are_retried_with_no_gap_or_duplicate(studio):
    for one in GOLD:
        studio.add({"body": one.text}, clinic.answer(one))
    studio.faults = ["500", None, "drop", "500", None, "drop"]
    assert export() == [replace(one, id=str(number)) for number, one in enumerate(GOLD, 1)]
    assert not studio.faults


def test_a_failed_export_leaves_the_earlier_file(studio, tmp_path):
    for one in GOLD:
        studio.add({"body": one.text})
    (tmp_path / "out.jsonl").write_text("earlier")
    studio.faults = [None, *["drop"] * 20]
    assert "did not answer" in run("export", "--project", "1", "--out", "out.jsonl", fails=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_lone_surrogate_costs_only_its_task(studio, caplog):
    for text in ("甲", "\ud83d", "丙"):
        studio.add({"body": text})
    assert [one.text for one in export()] == ["甲", "丙"]
    assert "Left out task 2" in caplog.text


@pytest.mark.parametrize("loses_annotations", [False, True])
def test_every_label_arrives_and_a_second_import_adds_nothing(studio, loses_annotations):
    studio.loses_annotations = loses_annotations
    assert "5 added, 0 already there, 4 with" in bring(MIXED)
    before = json.dumps(studio.tasks)
    assert "0 added, 5 already there, 4 with" in bring(MIXED)
    assert json.dumps(studio.tasks) == before
    assert list(map(content, export())) == list(map(content, MIXED))


@pytest.mark.parametrize("loses_annotations", [False, True])
def test_narrow_answers_and_held_out_marks_arrive_even_on_texts_that_are_there(studio, loses_annotations):
    studio.loses_annotations = loses_annotations
    whole = [((0, len(one.text)),) for one in GOLD]
    pair = tuple(span.stretch for span in GOLD[1].spans)
    documents = [
        replace(GOLD[0], id="1", held_out=whole[0]),
        replace(GOLD[1], reviewed=((0, 3),), tagged=((0, 9),), checked_pairs=(pair, ((4, 6), pair[0]))),
        replace(GOLD[2], relations=(), reviewed=(), tagged=whole[2]),
        replace(GOLD[3], held_out=whole[3]),
    ]
    studio.add({"body": GOLD[0].text})
    assert "3 added, 1 already there, 4 with" in bring(documents)
    before = json.dumps(studio.tasks)
    bring(documents)
    assert json.dumps(studio.tasks) == before
    assert list(map(content, export())) == list(map(content, documents))


def test_an_import_does_not_overrule_a_rejected_relation(studio, caplog):
    pair = tuple(span.stretch for span in GOLD[0].spans)
    rejected = Document(GOLD[0].id, GOLD[0].text, checked_pairs=(pair,))
    bring([rejected])
    bring([replace(GOLD[0], reviewed=())])
    assert export() == [rejected] and "labels otherwise" in caplog.text


def test_labels_that_never_arrive_are_an_error(studio):
    studio.loses_annotations = studio.refuses_annotations = True
    assert "5 tasks or annotations did not arrive" in bring(GOLD, fails=True)


def test_an_import_labels_waiting_tasks_and_overrules_nobody(studio, caplog):
    studio.add({"body": GOLD[0].text})
    studio.add({"body": GOLD[1].text}, [])
    bring(GOLD[:2])
    assert [one.spans for one in export()] == [GOLD[0].spans, ()]
    assert "left as they are: 1 (task 2)" in caplog.text


def test_unknown_labels_stop_an_import_before_it_sends_anything(studio):
    strange = GOLD[1].with_spans([GOLD[1].spans[0], replace(GOLD[1].spans[1], label="部位")])
    assert "lacks entity '部位'" in bring([GOLD[0], strange], fails=True)
    assert not studio.tasks
    bring([strange], "--known-labels-only")
    assert export()[0].spans == GOLD[1].spans[:1]


def test_suggestions_come_only_on_request_and_are_marked(studio, tmp_path):
    studio.add({"body": GOLD[0].text})
    assert "Connect the backend" in run("export", "--project", "1", "--out", "-", "--suggestions", fails=True)
    TermStore(connect(tmp_path).folder).replace_learned(learn(GOLD))
    assert export()[0].spans == ()
    (filled,) = export("--suggestions")
    assert [(span.key, span.source) for span in filled.spans] == [
        (s.key, "dictionary") for s in GOLD[0].spans
    ]
    assert filled.reviewed == ()
    bring([replace(filled, text=filled.text + "。")])
    assert studio.tasks[1]["annotations"] == []


def test_downloads(studio, tmp_path, monkeypatch):
    studio.add({"body": GOLD[0].text}, clinic.answer(GOLD[0]))
    client = create_app(Service(load_settings())).test_client()
    assert client.get("/projects/1/export").status_code == 404
    connect(tmp_path)
    assert client.get("/projects/1/export?to=pdf").status_code == 400
    replies = {to: client.get(f"/projects/1/export?to={to}", buffered=True) for to in SUFFIXES}
    for to in SUFFIXES.keys() - {"brat"}:
        run("export", "--project", "1", "--to", to, "--out", "file")
        assert replies[to].data == (tmp_path / "file").read_bytes()
    assert zipfile.ZipFile(io.BytesIO(replies["brat"].data)).read("1.txt").decode() == GOLD[0].text
    assert json.loads(replies["conll"].headers["X-Spanloop-Notes"]) == {"relations, left out": 1}
    studio.faults = ["drop"] * 20
    assert client.get("/projects/1/export").status_code == 502

    monkeypatch.setenv("SPANLOOP_USER", "user")
    monkeypatch.setenv("SPANLOOP_PASSWORD", "password")
    assert create_app(Service(load_settings())).test_client().get("/projects/1/export").status_code == 401
