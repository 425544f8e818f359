"""Training inputs that would give a wrong model without a word."""

import shutil

import pytest
from safetensors.torch import load_file, save_file

from spanloop.model import EncoderError, ModelError, load, train
from spanloop.model.lessons import validation_texts
from tests.model.samples import marked, sentences


def test_a_model_of_single_sentences_links_none_across_two(extractor):
    text = "".join(document.text for document in sentences()[:6])
    (predicted,) = extractor.predict([text])
    for document in (predicted, *extractor.link([predicted])):
        starts = [
            sorted(document.spans[end].start for end in (one.head, one.tail)) for one in document.relations
        ]
        assert starts and not any("。" in text[first:last] for first, last in starts)


def test_predictions_are_not_trained_on(extractor, encoder):
    with pytest.raises(ModelError, match="predictions do not count"):
        train(extractor.predict(document.text for document in sentences()), encoder=encoder)


def test_a_few_long_texts_get_a_validation_cut():
    assert len(validation_texts([marked(f"{number}" + "[肾病|疾病]，" * 100) for number in range(30)])) == 3


@pytest.mark.parametrize(("fault", "cause"), [("tokenizer", "tokenizer"), ("weights", "no weights for")])
def test_an_incomplete_encoder_is_refused(encoder, tmp_path, fault, cause):
    folder = shutil.copytree(encoder, tmp_path / "encoder")
    if fault == "tokenizer":
        for path in folder.glob("tokenizer*"):
            path.unlink()
    else:
        weights = load_file(folder / "model.safetensors")
        save_file({f"wrapper.{key}": value.clone() for key, value in weights.items()}, tmp_path / "renamed")
        (tmp_path / "renamed").replace(folder / "model.safetensors")
    with pytest.raises(EncoderError, match=cause):
        train(sentences(), encoder=str(folder))


def test_a_model_follows_its_encoder_to_a_new_place(extractor, encoder, tmp_path):
    extractor.save(tmp_path / "model")
    manifest = tmp_path / "model" / "spanloop.json"
    manifest.write_text(manifest.read_text().replace(extractor.encoder_name, str(tmp_path / "gone")))
    with pytest.raises(ModelError, match="--encoder"):
        load(tmp_path / "model")
    texts = [document.text for document in sentences()]
    assert load(tmp_path / "model", encoder=encoder).predict(texts) == extractor.predict(texts)
