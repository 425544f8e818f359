"""A pretrained transformer that turns text into one vector for each unit."""

import copy
import hashlib
import logging
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import regex
import torch
from tokenizers import Tokenizer, normalizers
from torch import Tensor, nn

from spanloop.model.cache import STORED, VectorCache
from spanloop.model.device import hardware, map_batches, on_device, pad, padded_length
from spanloop.model.errors import EncoderError
from spanloop.model.units import Chunk, cut_chunks, encodable

logger = logging.getLogger(__name__)

CHINESE = "hfl/chinese-roberta-wwm-ext"
CHINESE_FALLBACK = "google-bert/bert-base-chinese"
ENGLISH = "FacebookAI/roberta-base"

# A unit's vector joins the means of these bands of layers, in twelfths of the encoder's depth.
# The layers above them serve the pretraining task, add nothing here, and are not run.
BANDS = ((6, 8), (8, 10))
_MAX_TOKENS = 512

_loading = threading.Lock()


class Encoder:
    def __init__(self, name: str, tokenizer: Any, transformer: Any) -> None:
        self.name = name
        self.fingerprint = _fingerprint(transformer)
        self.tuned_from: int | None = None  # the lowest layer that differs from the pretrained one
        self._tokenizer = _plain_tokenizer(tokenizer)
        self._pad_id: int = tokenizer.pad_token_id or 0
        self._unknown_id: int = tokenizer.unk_token_id or 0
        probe = self._tokenizer.encode("a")
        content = [index for index, sequence in enumerate(probe.sequence_ids) if sequence is not None]
        self._prefix, self._suffix = probe.ids[: content[0]], probe.ids[content[-1] + 1 :]
        # RoBERTa's first two positions are not for tokens.
        positions = getattr(transformer.config, "max_position_embeddings", _MAX_TOKENS + 2) - 2
        self._max_tokens: int = min(_MAX_TOKENS, tokenizer.model_max_length, positions) // 8 * 8

        self.transformer = transformer.eval().requires_grad_(False)
        depth = transformer.config.num_hidden_layers
        self.bands = [range(low * depth // 12, -(-high * depth // 12)) for low, high in BANDS]
        # Empty for the few architectures, such as ALBERT, that run one layer again and again.
        stacks = (module for module in transformer.modules() if isinstance(module, nn.ModuleList))
        self.layers = next((stack for stack in stacks if len(stack) == depth), nn.ModuleList())
        del self.layers[self.bands[-1].stop :]
        self.width: int = len(self.bands) * transformer.config.hidden_size
        transformer.to(hardware().device, hardware().dtype)
        self._encode(self.chunks("a"))  # what is no text encoder fails here, and not in the midst of training

    def chunks(self, text: str) -> list[Chunk]:
        encoding = self._tokenizer.encode(encodable(text), add_special_tokens=False)
        ids = np.array(encoding.ids, dtype=np.int64)
        # SentencePiece has "</s>" among its ordinary pieces, where the tokenizer's own switch misses it.
        ids[np.isin(ids, [*self._prefix, *self._suffix, self._pad_id])] = self._unknown_id
        return list(
            cut_chunks(
                text,
                ids,
                np.array(encoding.offsets, dtype=np.int64).reshape(-1, 2),
                limit=self._max_tokens - len(self._prefix) - len(self._suffix),
                prefix=self._prefix,
                suffix=self._suffix,
            )
        )

    def hidden_states(self, chunks: Sequence[Chunk]) -> Sequence[Tensor]:
        """[chunks, tokens, hidden] after the embeddings and after each layer."""
        length = padded_length(max(len(chunk.token_ids) for chunk in chunks))
        ids = np.full((len(chunks), length), self._pad_id)
        mask = np.zeros_like(ids)
        for row, chunk in enumerate(chunks):
            ids[row, : len(chunk.token_ids)] = chunk.token_ids
            mask[row, : len(chunk.token_ids)] = 1
        output = self.transformer(
            input_ids=on_device(ids), attention_mask=on_device(mask), output_hidden_states=True
        )
        states: Sequence[Tensor] = output.hidden_states
        return states

    def forward(self, chunks: Sequence[Chunk]) -> Tensor:
        """[chunks, units, width], padded with zeros."""
        states = self.hidden_states(chunks)[1:]
        tokens = torch.cat([torch.stack([states[i] for i in band]).mean(0) for band in self.bands], dim=-1)
        ranges = pad([chunk.token_ranges for chunk in chunks], padded_length(max(map(len, chunks))))
        starts, ends = ranges.split(1, dim=-1)
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        weights = ((starts <= positions) & (positions < ends)) / (ends - starts).clamp(min=1)
        return torch.bmm(weights.to(tokens.dtype), tokens)

    def vectors(self, chunks: Sequence[Chunk], cache: VectorCache | None = None) -> list[Tensor]:
        """[units, width] for each chunk, on the CPU, and rounded alike whether cached or not."""
        if self.tuned_from is not None:
            cache = None  # the next round tunes again, so these vectors would only push others out
        keys = [self._key(chunk) for chunk in chunks]
        distinct = dict(zip(keys, chunks, strict=True))
        found: dict[str, Tensor] = {}
        for key, chunk in distinct.items():
            if cache and (cached := cache.get(key, len(chunk))) is not None:
                found[key] = cached
        missing = {key: chunk for key, chunk in distinct.items() if key not in found}
        lengths = [len(chunk.token_ids) for chunk in missing.values()]
        for key, fresh in zip(
            missing, map_batches(self._encode, list(missing.values()), lengths), strict=True
        ):
            found[key] = fresh
            if cache:
                cache.put(key, fresh)
        return [found[key] for key in keys]

    @torch.no_grad()
    def _encode(self, chunks: Sequence[Chunk]) -> list[Tensor]:
        padded = self.forward(chunks).to("cpu", STORED)
        return [rows[: len(chunk)] for rows, chunk in zip(padded, chunks, strict=True)]

    def _key(self, chunk: Chunk) -> str:
        recipe = f"{self.fingerprint} {self.bands} {hardware().dtype} {len(chunk)}".encode()
        return hashlib.sha256(recipe + chunk.token_ids.tobytes() + chunk.token_ranges.tobytes()).hexdigest()

    def fork(self, tuned_from: int) -> Self:
        """A copy with upper layers of its own. The lower weights are shared with this one."""
        own = {id(weight) for weight in self.layers[tuned_from:].parameters()}
        shared = {id(weight): weight for weight in self.transformer.parameters() if id(weight) not in own}
        fork = copy.copy(self)
        fork.transformer = copy.deepcopy(self.transformer, shared)
        fork.layers = copy.deepcopy(self.layers, shared)  # the copy made above, which `shared` remembers
        fork.tuned_from = tuned_from
        return fork


def _fingerprint(transformer: nn.Module) -> str:
    """Tells encoders apart by a sample of their weights, since a name can come to mean another."""
    digest = hashlib.sha256()
    for name, weight in sorted(transformer.named_parameters(), key=lambda item: item[0]):
        if "pooler" not in name:  # absent from many checkpoints, and then random
            values = weight.detach().flatten()
            digest.update(values[:: max(1, len(values) // 61)].float().numpy().tobytes())
    return digest.hexdigest()[:32]


def _plain_tokenizer(tokenizer: Any) -> Tokenizer:
    plain: Tokenizer = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    plain.no_truncation()
    plain.no_padding()
    plain.encode_special_tokens = True  # a literal "[SEP]" is text
    if tokenizer.unk_token_id in plain.encode("A", add_special_tokens=False).ids:
        # bert-base-chinese has no capitals, and does not say so: "CT" would be unknown.
        steps = [plain.normalizer] if plain.normalizer else []
        plain.normalizer = normalizers.Sequence([*steps, normalizers.Lowercase()])
    return plain


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Loading reports the unused language-model head at length, which says nothing to a user."""
    from transformers.utils import logging as hub_logging

    verbosity = hub_logging.get_verbosity()
    hub_logging.set_verbosity_error()
    hook = hub_logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **{**kwargs, "disable": True}))
    try:
        yield
    finally:
        hub_logging.set_verbosity(verbosity)
        hub_logging.set_tqdm_hook(hook)


@lru_cache(maxsize=2)
def _load(name: str, _changed: int) -> Encoder:
    from transformers import AutoModel, AutoTokenizer

    try:
        with _quiet_transformers():
            transformer, report = AutoModel.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            # transformers fills in what is missing with random weights or an empty vocabulary.
            if missing := [key for key in report["missing_keys"] if "pooler" not in key]:
                raise EncoderError(f"it has no weights for {min(missing)}.")
            if len(tokenizer) <= len(tokenizer.all_special_tokens):
                raise EncoderError("its tokenizer files are missing.")
            return Encoder(name, tokenizer, transformer)
    except Exception as error:  # the hub, the parsers and each architecture have errors of their own
        reason = str(error).strip().partition("\n")[0]
        raise EncoderError(
            f"cannot load the encoder {name!r}: {reason} "
            "Give a Hugging Face model id that this machine can download, or a folder that holds one."
        ) from error


def load_encoder(name: str) -> Encoder:
    """Load a hub id or a folder. Models in one process share their encoder."""
    folder, changed = Path(name).expanduser(), 0
    if name and folder.is_dir():
        name = str(folder.resolve())
        changed = max((file.stat().st_mtime_ns for file in folder.iterdir() if file.is_file()), default=0)
    with _loading:
        return _load(name, changed)


def is_chinese(texts: Iterable[str]) -> bool:
    """Whether Han characters outnumber the words in other scripts."""
    balance = 0
    for text in texts:
        balance += len(regex.findall(r"\p{Han}", text)) - len(regex.findall(r"[^\P{L}\p{Han}]+", text))
    return balance > 0


def default_encoder(texts: Iterable[str]) -> Encoder:
    if not is_chinese(texts):
        return load_encoder(ENGLISH)
    try:
        return load_encoder(CHINESE)
    except EncoderError:
        logger.warning("The default encoder %s is not available; using %s.", CHINESE, CHINESE_FALLBACK)
        return load_encoder(CHINESE_FALLBACK)
