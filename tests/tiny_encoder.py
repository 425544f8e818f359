"""A tiny random encoder, so that tests download nothing."""

from collections.abc import Iterable
from pathlib import Path


def build_tiny_encoder(folder: Path, texts: Iterable[str]) -> Path:
    """Write a two-layer BERT whose vocabulary covers the texts. The same texts give the same encoder."""
    import torch
    from tokenizers import normalizers, pre_tokenizers
    from transformers import BertConfig, BertModel, BertTokenizer

    normalise, split = normalizers.BertNormalizer().normalize_str, pre_tokenizers.BertPreTokenizer()
    words = {word for text in texts for word, _ in split.pre_tokenize_str(normalise(text))}
    letters = {letter for word in words for letter in word} | {"a"}
    pieces = sorted(words | letters | {f"##{letter}" for letter in letters})
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces]
    BertTokenizer(vocab={piece: index for index, piece in enumerate(vocabulary)}).save_pretrained(folder)
    config = BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = BertModel(config)
        # Random position vectors would blur the words, which are all that this encoder can tell.
        model.embeddings.position_embeddings.weight.data *= 0.1
    model.save_pretrained(folder)
    return folder
