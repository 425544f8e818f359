"""A pool that is larger than a round, or than the cache, with a real model and no Label Studio."""

import numpy as np
import pytest

from spanloop import model
from spanloop.backend import scoring, shards
from spanloop.backend.scoring import Scorer, Served
from spanloop.backend.settings import ProjectOptions, load_settings
from spanloop.backend.shards import Shards
from spanloop.backend.state import ProjectState, Registration, Status
from spanloop.dictionary import Dictionary
from tests import clinic
from tests.backend.questions import Tasks
from tests.tiny_encoder import build_tiny_encoder

GOLD = clinic.sentences(130)
TEXTS = [one.text for one in GOLD[10:]]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    encoder = build_tiny_encoder(tmp_path_factory.mktemp("encoder"), [one.text for one in GOLD])
    return model.train(GOLD[:10], encoder=str(encoder), effort="quick")


class Project:
    def __init__(self, folder, trained):
        self.state, self.settings = ProjectState(folder, "1.1"), load_settings(data_dir=folder)
        self.state.register(Registration(label_config=clinic.CONFIG))
        trained.save(self.state.model_path("one"))
        self.model = Served("one", model.load(self.state.model_path("one"), cache_dir=self.state.vectors))
        tasks = Tasks()
        for text in TEXTS:
            tasks.source(text)
        self.snapshot = tasks.snapshot()

    def round(self, reach="prompt", **options):
        """Returns the texts that it scored, and how many of them it had to encode."""
        options = ProjectOptions(top_k=2, **options)
        self.scorer = Scorer(self.state, Status(), clinic.SCHEMA, options, Shards(self.state, self.settings))
        extractor, scored = self.model.extractor, []
        ready = set(filter(extractor.is_cached, TEXTS))
        extractor.analyse = lambda texts: scored.extend(texts) or type(extractor).analyse(extractor, texts)
        choice = self.scorer.choose(self.snapshot, Dictionary([]), self.model, reach, lambda *_: None)
        assert len(choice.round.asks) == 2
        self.scorer.move_on(choice, self.snapshot)
        return set(scored), len(set(scored) - ready)

    def encode_ahead(self):
        is_due = False
        while self.scorer.shards.to_encode():
            is_due = self.scorer.encode_ahead(self.model, lambda *_: None)
        return is_due


@pytest.fixture
def project(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_CHARACTERS", 300)
    monkeypatch.setattr(scoring, "_PROMPT_CHARACTERS", 400)
    monkeypatch.setattr(scoring, "_FEWEST_TEXTS", 10)
    return Project(tmp_path, trained)


def test_rounds_go_round_a_large_pool_and_find_each_part_encoded(project):
    seen, encoded = project.round(pool_size=40)
    assert len(seen) == encoded <= 14 and project.encode_ahead()
    part, encoded = project.round("whole", pool_size=40)
    assert len(part) == 40 and not encoded
    for _ in range(4):
        seen |= part
        assert not project.encode_ahead() and not project.scorer.has_more
        before, (part, encoded) = part, project.round(pool_size=40)
        assert len(part) == 40 and len(part & before) == 20 and not encoded
    assert seen | part == set(TEXTS)


def test_news_interrupts_the_encoding(project):
    project.round()
    planned = len(project.scorer.shards.to_encode())
    project.state.request("check")
    assert not project.scorer.encode_ahead(project.model, lambda *_: None)
    assert len(project.scorer.shards.to_encode()) == planned - 1 > 0


def test_a_part_fits_a_small_cache_and_no_cache_means_no_encoding_ahead(project):
    cache = project.model.extractor.cache
    project.model.extractor.encode(TEXTS)
    cache.limit = sum(path.stat().st_size for path in project.state.vectors.rglob("*") if path.is_file()) // 2
    assert len(project.round("whole")[0]) == pytest.approx(len(TEXTS) / 2 / 3, abs=2)
    cache.limit = 0
    assert len(project.round("whole")[0]) == len(TEXTS) and not project.scorer.has_more


@pytest.mark.parametrize("damage", [lambda data: data, lambda data: data[:-50], lambda data: b""])
def test_shards_give_what_the_model_does_whoever_scores_them(project, monkeypatch, damage, caplog):
    def help_with_every_other(settings, offered):
        for uid, work, name in offered[::2]:
            shards.take(uid, work, name, settings)
        for path in project.state.folder.glob("shards/score/*.npz"):
            path.write_bytes(damage(path.read_bytes()))

    caplog.set_level("INFO", "spanloop")
    monkeypatch.setattr(shards, "offer_shards", help_with_every_other)
    settings = project.settings.model_copy(update={"redis_url": "stands for one"})
    texts = [*TEXTS[:40], " ", "半\ud83d个"]
    found = Shards(project.state, settings).analyse(*project.model, texts)
    for ours, own in zip(found, project.model.extractor.analyse(texts), strict=True):
        assert [span.key for span in ours.document.spans] == [span.key for span in own.document.spans]
        assert clinic.triples(ours.document) == clinic.triples(own.document)
        for name in ("offsets", "marginals", "path_logs", "links", "link_scores"):
            np.testing.assert_allclose(getattr(ours, name), getattr(own, name), atol=1e-4)
    assert ("scored 0 of" in caplog.text) == (damage(b"whole") != b"whole")
    assert not list(project.state.folder.glob("shards/score/*"))


def test_texts_whose_entities_are_marked_take_no_place_from_entity_questions(project):
    tasks = Tasks()
    sources = [tasks.source(one.text) for one in GOLD[10:]]
    for source, truth in zip(sources[3:], GOLD[13:], strict=True):
        tasks.ask(source, "entities", clinic.answer(truth)[:2])
    project.snapshot = tasks.snapshot()
    assert project.round("whole", asks="entities", pool_size=10)[0] == set(TEXTS[:3])
