"""The gate, pinning and pruning, with models whose mistakes the test chooses."""

from dataclasses import replace

import pytest
from click.testing import CliRunner

from spanloop.backend import training, versions
from spanloop.backend.settings import ProjectOptions
from spanloop.backend.state import ProjectState, Registration
from spanloop.backend.suggestions import Suggester, store_suggestions
from spanloop.backend.terms import TermStore
from spanloop.backend.training import Trainer
from spanloop.cli.main import main
from spanloop.corpus import Document
from spanloop.dictionary import Entry
from spanloop.loop.learning import Learned, Lineage
from tests import clinic
from tests.backend.questions import Tasks

GOLD = {one.text: one for one in clinic.sentences(60)}


class Model:
    encoder_name, schema = "stand-in", clinic.SCHEMA

    def __init__(self, quality):
        self.quality = quality

    def predict(self, texts):
        return [GOLD[text] if self.quality == "good" else replace(GOLD[text], relations=()) for text in texts]

    def save(self, path):
        path.mkdir()
        (path / "quality").write_text(self.quality)


class Project:
    def __init__(self, folder, monkeypatch):
        self.folder, self.tasks, self.unused = folder, Tasks(), list(GOLD.values())
        self.state = ProjectState(folder, "1.100")
        self.state.register(Registration(label_config=clinic.CONFIG))
        for one in self.take(25):
            self.tasks.ask(self.tasks.source(one.text), "blind", clinic.answer(one))
        self.label(10)
        monkeypatch.setattr(training, "retrain", self.retrain)
        monkeypatch.setattr(Trainer, "load", lambda _, record: record and self.load(record))

    def take(self, count):
        return [self.unused.pop() for _ in range(count)]

    def label(self, count):
        for one in self.take(count):
            self.tasks.source(one.text, clinic.answer(one))

    def load(self, record):
        return Model((self.state.model_path(record.version) / "quality").read_text())

    def retrain(self, *_, earlier, **__):
        self.went_on = earlier is not None
        lineage = Lineage(labels={}, size_at_start=0, texts_at_start=0, terms={"肺炎"})
        return Learned(Model(self.quality), lineage)

    def train(self, quality, *, afresh=False, **options):
        self.quality, snapshot = quality, self.tasks.snapshot()
        trainer = Trainer(self.state, self.state.status(), clinic.SCHEMA, ProjectOptions(**options))
        if candidate := trainer.train(snapshot, afresh=afresh, progress=lambda *_: None):
            trainer.save(candidate)
        trainer.record(candidate, snapshot)
        assert not trainer.is_outdated and not snapshot.changes_since(trainer.trained_on()), (
            "it would train again"
        )
        return self.state.status().history[-1]

    @property
    def serving(self):
        return self.state.status().model.version

    def run(self, *arguments, fails=False):
        done = CliRunner().invoke(
            main, ["models", *arguments, "--project", "1", "--data-dir", str(self.folder)]
        )
        assert bool(done.exit_code) == fails, done.output
        return done.output


@pytest.fixture
def project(tmp_path, monkeypatch):
    return Project(tmp_path, monkeypatch)


def test_a_clearly_worse_model_is_refused_and_the_next_starts_afresh(project):
    good = project.train("good")
    assert (good.tasks, good.annotations, good.held_out.texts, good.changed) == (10, 35, 25, None)
    assert good.characters == sum(len(one.text) for one in project.tasks.snapshot().training)
    bad = project.train("bad")
    assert project.went_on and project.serving == good.version
    assert "from 100.0 to 0.0" in bad.refused and bad.changed == 1 / 3
    assert project.train("good").version == project.serving and not project.went_on


def test_start_training_and_new_options_start_afresh_and_do_not_open_the_gate(project):
    good = project.train("good")
    assert project.train("bad", effort="full").refused and not project.went_on
    assert project.serving == good.version
    project.train("good", effort="full")
    project.train("good", effort="full", afresh=True)
    assert not project.went_on


def test_the_gate_gives_way_only_after_many_refusals_and_many_new_labels(project):
    good = project.train("good")
    assert all(project.train("bad").refused for _ in range(6)) and project.serving == good.version
    project.label(12)
    assert project.train("bad").version == project.serving


def test_a_pinned_model_serves_and_is_kept_while_training_goes_on(project):
    assert "no model yet" in project.run("list")
    first = project.train("good")
    assert "no earlier model" in project.run("rollback", fails=True)
    second = project.train("good")
    assert first.version in project.run("rollback") and project.serving == first.version
    latest = [project.train("good") for _ in range(7)][-1]
    assert project.serving == first.version and len(versions.kept(project.state)) == 1 + versions.RECENT + 1
    assert "in service, pinned" in project.run("list").splitlines()[1]
    assert "Choose from" in project.run("pin", second.version, fails=True)
    assert latest.version in project.run("unpin") and project.serving == latest.version


def test_a_refused_model_can_be_pinned(project):
    good, bad = project.train("good"), project.train("bad")
    assert "refused: F1 on triples" in project.run("list")
    project.run("pin", bad.version)
    assert project.serving == bad.version
    project.run("unpin")
    assert project.serving == good.version


def test_only_terms_newer_than_the_model_in_service_are_added_to_its_suggestions(project):
    text = Document("new", "肺炎及哮喘")
    store_suggestions(project.state, project.train("good").version, [text])
    entries = (Entry(term, clinic.SCHEMA.entities[0], confirmed=50) for term in ("肺炎", "哮喘"))
    TermStore(project.state.folder).replace_learned(entries)
    (suggested,) = Suggester(project.state).suggest([text], clinic.SCHEMA)
    assert list(map(text.name, suggested.spans)) == ["哮喘"]
