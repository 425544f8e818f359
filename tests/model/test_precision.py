"""The encoder in each precision: the same vectors in any company, and close to those of float32."""

import os
import subprocess
import sys
from collections import Counter

import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer

from spanloop.corpus.scoring import evaluate
from spanloop.model import ModelError, int8, load, train
from spanloop.model.cache import VectorCache
from spanloop.model.device import hardware
from spanloop.model.encoder import Encoder, load_encoder
from tests.model.samples import sentences
from tests.tiny_encoder import build_tiny_encoder

TEXTS = [document.text for document in sentences()[:8]] + ["肺炎", "患哮喘和贫血。" * 9, "糖尿病" * 20]


@pytest.fixture
def use(monkeypatch):
    def switch(precision):
        monkeypatch.setenv("SPANLOOP_PRECISION", precision)
        hardware.cache_clear()

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    yield switch
    hardware.cache_clear()


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """Makes an encoder of six layers in which every weight matters, and one input is an outlier."""
    folder = build_tiny_encoder(tmp_path_factory.mktemp("deep"), [*TEXTS, int8.PROBE])

    def make(kind="bert", **options):
        tokenizer = AutoTokenizer.from_pretrained(folder)
        sizes = {
            "hidden_size": 64,
            "num_hidden_layers": 6,
            "num_attention_heads": 4,
            "intermediate_size": 128,
        }
        config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), pad_token_id=0, **sizes, **options)
        torch.manual_seed(0)
        transformer = AutoModel.from_config(config).requires_grad_(False)
        for name, weight in transformer.named_parameters():
            weight += 0.07 * torch.randn_like(weight)
            if name.endswith("LayerNorm.bias"):
                weight[3] += 3
        return Encoder(kind, tokenizer, transformer)

    return make


def chunks_of(encoder):
    return [chunk for text in TEXTS for chunk in encoder.chunks(text)]


def vectors_of(encoder):
    return torch.cat(encoder.vectors(chunks_of(encoder))).float()


@pytest.mark.parametrize(("native", "expected"), [(True, "torch.bfloat16"), (False, int8.VERSION)])
def test_the_default_suits_the_cpu(use, deep, monkeypatch, native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    use("")
    assert deep().precision == expected


def test_an_unknown_precision_is_refused(use, encoder):
    use("fp8")
    with pytest.raises(ModelError, match="SPANLOOP_PRECISION is 'fp8'"):
        load_encoder(encoder)


@pytest.mark.parametrize("kind", sorted(int8._BERTS))
def test_8_bits_stay_close_to_transformers(use, deep, kind):
    use("float32")
    expected = vectors_of(deep(kind))
    use("int8")
    quantised = deep(kind)
    assert quantised.precision == int8.VERSION
    assert 0 < ((vectors_of(quantised) - expected) / expected.std(0)).square().mean().sqrt() < 0.05


@pytest.mark.parametrize("options", [{"kind": "distilbert"}, {"hidden_act": "relu"}])
def test_other_architectures_keep_float32(use, deep, options):
    use("int8")
    assert deep(**options).precision == "torch.float32"


def test_an_encoder_that_8_bits_would_blur_keeps_float32(use, deep, monkeypatch):
    use("int8")
    monkeypatch.setattr(int8, "_WEIGHT_STEPS", 1)
    assert deep().precision == "torch.float32"


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_vectors_do_not_depend_on_their_batch(use, deep, precision):
    if precision == "bfloat16" and not torch.cpu._is_avx512_bf16_supported():
        pytest.skip("this CPU only emulates bfloat16")
    use(precision)
    encoder = deep()
    alone = [encoder.vectors([chunk])[0] for chunk in chunks_of(encoder)]
    assert torch.equal(vectors_of(encoder), torch.cat(alone).float())


def test_8_bit_vectors_do_not_depend_on_the_threads(use, deep):
    use("int8")
    expected, threads = vectors_of(deep()), torch.get_num_threads()
    torch.set_num_threads(threads + 1)
    try:
        assert torch.equal(vectors_of(deep()), expected)
        assert torch.get_num_threads() == threads + 1
    finally:
        torch.set_num_threads(threads)


def test_onnx_runtime_starts_without_its_telemetry(tmp_path):
    """With telemetry, it would write a device id in the home folder."""
    code = "import spanloop.model.int8 as int8; int8.onnxruntime.SessionOptions()"
    subprocess.run(
        [sys.executable, "-c", code], env={"PATH": os.environ["PATH"], "HOME": tmp_path}, check=True
    )
    assert not list(tmp_path.iterdir())


def test_hosts_of_different_precisions_keep_their_own_vectors(use, deep, tmp_path):
    for precision in ("int8", "float32", "bfloat16"):
        use(precision)
        encoder, cache = deep(), VectorCache(tmp_path)
        assert not encoder.is_cached("肺炎", cache)
        encoder.vectors(encoder.chunks("肺炎"), cache)


@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_a_fork_gives_both_kinds_of_vectors_for_any_state_of_the_cache(use, deep, precision, tmp_path):
    use(precision)
    encoder, cache = deep(), VectorCache(tmp_path)
    before, fork, chunks = vectors_of(encoder), encoder.fork(), chunks_of(encoder)
    fork.layers[
        -1
    ].output.LayerNorm.bias += 1  # the last band is the mean of the last two layers, or the last
    encoder.vectors(chunks[::2], cache)
    frozen, tuned = torch.cat(fork.all_vectors(chunks, cache)).float().chunk(2, dim=-1)
    torch.testing.assert_close(frozen, before, atol=0.02, rtol=0)
    torch.testing.assert_close(tuned, vectors_of(fork), atol=0.02, rtol=0)
    assert (tuned - frozen)[:, -64:].mean() == pytest.approx(1 / len(encoder.bands[-1]), abs=0.02)


def test_a_fork_runs_the_shared_layers_once(use, deep):
    use("float32")
    encoder, runs = deep(), Counter()
    for index, layer in enumerate(encoder.layers):
        layer.output.register_forward_hook(lambda *_, index=index: runs.update([index]))
    fork = encoder.fork()
    runs.clear()
    fork.all_vectors(fork.chunks("肺炎"))
    assert runs == {0: 1, 1: 1, 2: 1, 3: 2, 4: 2}


def test_a_model_tuned_over_8_bits_serves_in_any_precision(use, encoder, tmp_path):
    documents = sentences()[:3]
    use("int8")
    assert load_encoder(encoder).precision == int8.VERSION
    train(documents, encoder=encoder, effort="full").save(tmp_path)
    for precision in ("int8", "float32", "bfloat16"):
        use(precision)
        predicted = load(tmp_path).predict(document.text for document in documents)
        assert evaluate(documents, predicted).triples.f1 == 1
