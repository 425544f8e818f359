"""Units and chunks, with a WordPiece, a byte-level BPE and a SentencePiece tokenizer."""

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import ByteLevelBPETokenizer, SentencePieceUnigramTokenizer, processors
from transformers import AutoModel, PreTrainedTokenizerFast, RobertaConfig, XLMRobertaConfig

from spanloop.model import train
from spanloop.model.encoder import load_encoder
from spanloop.model.tuning import tuning
from spanloop.model.units import find_units
from tests.model.samples import marked
from tests.tiny_encoder import build_tiny_encoder

AWKWARD = marked(
    "😷给予[TNF-α|药]\r\n[5|量]mg后，体温[３８.５℃|量]，[𠮷田病|病]"
    " ◇ e\u0301 👩‍⚕️ [糖尿病|病]患者 took [aspirin|药].",
    (0, 1, "剂量"),
)
TEXTS = [AWKWARD.text, "糖尿病患者 糖尿病患者 5mg a [SEP] </s>"] * 3
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]


def build(folder, tokenizer, config_class):
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    names = dict(zip(("bos_token", "pad_token", "eos_token", "unk_token"), SPECIAL, strict=True))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer._tokenizer, **names).save_pretrained(folder)
    config = config_class(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=130,
    )
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(folder)


@pytest.fixture(scope="module", params=["wordpiece", "bpe", "sentencepiece"])
def name(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "wordpiece":
        build_tiny_encoder(folder, TEXTS)
    elif request.param == "bpe":
        tokenizer = ByteLevelBPETokenizer()
        tokenizer.train_from_iterator(TEXTS, vocab_size=290, special_tokens=SPECIAL, show_progress=False)
        build(folder, tokenizer, RobertaConfig)
    else:
        tokenizer = SentencePieceUnigramTokenizer()
        tokenizer.train_from_iterator(TEXTS, special_tokens=SPECIAL, unk_token="<unk>", show_progress=False)
        build(folder, tokenizer, XLMRobertaConfig)
    return str(folder)


def test_units():
    text = "予5mg TNFα，３８℃\r\n𠮷👩‍⚕️cafe\u0301\u200b[SEP]"
    expected = ["予", "5", "mg", "TNF", "α", "，", "３８", "℃", "𠮷", "👩‍⚕️", "cafe\u0301", "[", "SEP", "]"]
    assert [text[start:end] for start, end in find_units(text)] == expected


def test_awkward_spans_come_back_at_their_offsets(name):
    (predicted,) = train([AWKWARD], encoder=name, effort="quick").predict([AWKWARD.text])
    assert [span.key for span in predicted.spans] == [span.key for span in AWKWARD.spans]
    assert [(link.head, link.tail) for link in predicted.relations] == [(0, 1)]


def test_each_unit_gets_the_tokens_that_overlap_it(name):
    encoder = load_encoder(name)
    (chunk,) = encoder.chunks(AWKWARD.text)
    offsets = encoder._tokenizer.encode(AWKWARD.text).offsets
    for (start, end), (first, stop) in zip(chunk.offsets, chunk.token_ranges, strict=True):
        touching = [index for index, (low, high) in enumerate(offsets) if low < end and start < high]
        assert touching == list(range(first, stop))


def test_a_literal_separator_is_text(name):
    (chunk,) = load_encoder(name).chunks("a [SEP] </s> a")
    assert chunk.token_ids[-1] not in chunk.token_ids[:-1]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.text(st.characters() | st.sampled_from(AWKWARD.text), max_size=40), st.sampled_from([1, 40]))
@example("\ud83d病\x00\ufeff", 1)
@example("x", 3000)
@example("\ufffd", 700)
@example("a" + "\u0301" * 900, 2)
def test_chunks_cover_any_text(name, text, repeats):
    text *= repeats
    encoder = load_encoder(name)
    chunks, units = encoder.chunks(text), find_units(text)
    assert (np.diff(units.ravel()) >= 0).all()
    assert {tuple(unit) for chunk in chunks for unit in chunk.offsets} == set(map(tuple, units))
    covered = {position for start, end in units for position in range(start, end)}
    assert all(index in covered for index, letter in enumerate(text) if letter.isalnum())
    for chunk, vectors in zip(chunks, encoder.vectors(chunks), strict=True):
        assert vectors.shape == (len(chunk), encoder.width)
        assert vectors.isfinite().all()


def test_tuning_starts_from_the_pretrained_vectors(name):
    encoder = load_encoder(name)
    chunks = [chunk for text in TEXTS[:2] for chunk in encoder.chunks(text)]
    with tuning(encoder, chunks) as upper:
        for tuned, frozen in zip(upper.vectors(range(len(chunks))), encoder.vectors(chunks), strict=True):
            torch.testing.assert_close(tuned.float(), frozen.float(), atol=0.05, rtol=0)
