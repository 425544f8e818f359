"""When a round updates its model, and when it starts afresh."""

from dataclasses import replace

import pytest
import torch

from spanloop.corpus import Document, Span
from spanloop.corpus.scoring import evaluate
from spanloop.loop.learning import retrain
from spanloop.loop.pool import PoolText
from spanloop.loop.settings import RoundSettings
from spanloop.model import load, trainer
from spanloop.model.lessons import text_hash, validation_texts
from tests import clinic
from tests.tiny_encoder import build_tiny_encoder

DOCUMENTS = clinic.sentences(200)


def learned_from(documents, settings, earlier=None):
    return retrain(list(map(PoolText, documents)), clinic.SCHEMA, settings, earlier=earlier)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    encoder = build_tiny_encoder(
        tmp_path_factory.mktemp("encoder"), [*(one.text for one in DOCUMENTS), "心悸"]
    )
    return RoundSettings(encoder=str(encoder), effort="quick")


@pytest.fixture(scope="module")
def first(settings):
    return learned_from(DOCUMENTS[:120], settings)


def test_an_update_learns_the_news_keeps_the_rest_and_leaves_the_earlier_model_alone(
    settings, first, tmp_path
):
    news = [Document(str(n), f"{n}号诉心悸", (Span(3, 5, "症状"),), reviewed=((0, 5),)) for n in range(10)]
    first.extractor.save(tmp_path / "model")
    earlier = replace(first, extractor=load(tmp_path / "model"))
    second = learned_from(DOCUMENTS[:120] + news, settings, earlier)
    assert second.lineage.updates == 1
    for documents in news, DOCUMENTS[150:]:
        assert evaluate(documents, second.extractor.predict(one.text for one in documents)).entities.f1 > 0.9
    assert evaluate(news, earlier.extractor.predict(one.text for one in news)).entities.f1 < 0.5
    before, after = (one.extractor.midpoint.network.state_dict() for one in (first, earlier))
    assert all(torch.equal(before[name], after[name]) for name in before)
    # The texts that calibrate the next update have taught this one's starting point nothing.
    unlearned = {
        one.text for one in DOCUMENTS[:120] if text_hash(one.text) not in second.extractor.midpoint.learned
    }
    assert len(unlearned) >= 10 and unlearned <= validation_texts(DOCUMENTS[:120])


def test_unchanged_labels_need_no_training(settings, first):
    assert learned_from(DOCUMENTS[:120], settings, first) is first


@pytest.mark.parametrize("documents", [DOCUMENTS[1:125], DOCUMENTS], ids=["a text is gone", "much is new"])
def test_a_fresh_start(settings, first, documents, monkeypatch):
    monkeypatch.setattr(trainer, "_EPOCH_STEPS", (2, 2))
    assert learned_from(documents, settings, first).lineage.updates == 0
