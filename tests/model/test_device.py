import subprocess
import sys

import numpy as np
import pytest
import torch

from spanloop.corpus.scoring import evaluate
from spanloop.model import load, train, tuning
from spanloop.model.crf import CRF
from spanloop.model.device import Hardware, map_batches, shrinking, split
from spanloop.model.encoder import load_encoder
from spanloop.model.trainer import Plan, Trainer
from tests.model.samples import sentences

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def test_importing_asks_cuda_nothing():
    code = (
        "import torch\n"
        "def refuse(*args): raise SystemExit('CUDA was asked')\n"
        "torch.cuda.is_available = torch.cuda.device_count = torch.cuda._lazy_init = refuse\n"
        "import spanloop.model"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_batches_shrink_until_they_fit():
    def double(batch, room):
        if len(batch) > room:
            raise torch.OutOfMemoryError
        return [2 * item for item in batch]

    items = [5, 1, 9, 3, 7, 2, 8]
    assert map_batches(lambda batch: double(batch, 1), items, items) == [10, 2, 18, 6, 14, 4, 16]
    with pytest.raises(torch.OutOfMemoryError):
        map_batches(lambda batch: double(batch, 0), items, items)


def test_a_split_batch_takes_the_same_step():
    def fit(room):
        torch.manual_seed(0)
        line, points = torch.nn.Linear(2, 1), torch.randn(8, 2)

        def loss(indices):
            if len(indices) > room:
                raise torch.OutOfMemoryError
            return (line(points[list(indices)]) - points[list(indices), :1]).square().sum()

        trainer = Trainer(line, loss, [1] * 8, np.random.default_rng(0), rate=0.1)
        trainer.fit(Plan(3, 3, 3, 1), range(8), [], lambda: 0.0, lambda done, total: None)
        return line.weight.detach()

    torch.testing.assert_close(fit(room=1), fit(room=8))
    torch.testing.assert_close(fit(room=1), torch.tensor([[1.0, 0.0]]), atol=0.1, rtol=0)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU has its own limit")
def test_a_cpu_tunes_long_texts_a_few_at_a_time(encoder):
    loaded = load_encoder(encoder)
    with tuning.tuning(loaded, loaded.chunks("肺炎" * 250) * 8) as upper:
        shapes = shrinking(
            lambda parts: [upper.forward(part).shape[:2] for part in split(range(8), parts)], 8
        )
    assert shapes == [(4, 504), (4, 504)]


@needs_gpu
def test_the_crf_never_waits_for_the_gpu():
    crf, emissions, lengths = CRF(2), torch.randn(3, 50, 5), torch.tensor([50, 7, 1])
    expected = crf.posterior(emissions, lengths).marginals
    crf, emissions, lengths = crf.cuda(), emissions.cuda().requires_grad_(), lengths.cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        crf.partial_log_likelihood(emissions, crf.best_paths(emissions, lengths), lengths).sum().backward()
        marginals = crf.posterior(emissions, lengths).marginals
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(marginals.cpu(), expected, atol=1e-5, rtol=0)


@needs_gpu
def test_a_gpu_trains_at_full_effort(encoder, tmp_path):
    documents = sentences()[:12]
    train(documents, encoder=encoder).save(tmp_path)
    model = load(tmp_path)
    assert model.effort == "full"
    assert next(model._networks[-1].parameters()).is_cuda
    assert evaluate(documents, model.predict(document.text for document in documents)).triples.f1 == 1


def test_a_float16_overflow_skips_the_step(monkeypatch):
    monkeypatch.setattr(
        "spanloop.model.trainer.hardware", lambda: Hardware(torch.device("cpu"), torch.float16)
    )
    line, factors = torch.nn.Linear(2, 2), iter([1.0, torch.inf])

    def loss(indices):
        return line.weight.square().sum() * next(factors, 1.0) + (line.bias - 1).square().sum()

    trainer = Trainer(line, loss, [1] * 8, np.random.default_rng(0), rate=0.1)
    trainer.fit(Plan(3, 3, 3, 1), range(8), [], lambda: 0.0, lambda done, total: None)
    torch.testing.assert_close(line.bias.detach(), torch.ones(2), atol=0.1, rtol=0)
    assert line.weight.abs().max() < 0.1
