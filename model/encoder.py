"""A pretrained transformer that turns text into one vector for each unit."""

import copy
import hashlib
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import regex
import torch
from tokenizers import Tokenizer, normalizers
from torch import Tensor, nn

from spanloop.model.cache import STORED, VectorCache
from spanloop.model.device import Hardware, hardware, map_batches, on_device, one_thread, pad, padded_length
from spanloop.model.errors import EncoderError
from spanloop.model.partial import idle_layers_give, partial_copy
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
        self.precision = str(hardware().dtype)
        self._pretrained = self
        self._first = self.bands[0].start  # the layers below it are never read, and never tuned
        self._lower: Any = None  # a transformer that runs only those
        self._int8: Callable[[Sequence[Chunk]], Sequence[Tensor]] | None = None
        if hardware().int8:
            self._quantise()
        with one_thread():
            self._encode(self.chunks("a"))  # what is no text encoder fails here, and not in mid-training

    def _quantise(self) -> None:
        from spanloop.model import int8

        probe = on_device(self.chunks(int8.PROBE)[0].token_ids[None])
        layers = int8.quantise(
            self.transformer.config,
            self.layers,
            lambda: self.transformer(input_ids=probe, output_hidden_states=True).hidden_states,
            self._first,
        )
        if layers is None:
            logger.info(
                "The encoder %s does not suit 8 bits, and runs in float32, which is slower.", self.name
            )
            return
        embeddings, _ = self._partial(range(0))
        self.precision = int8.VERSION
        self._int8 = lambda chunks: layers(
            self._run(embeddings, chunks)[0], [len(chunk.token_ids) for chunk in chunks]
        )

    def _partial(self, run: range, *, own: bool = False) -> tuple[Any, nn.ModuleList]:
        probe = partial(self._run, chunks=self.chunks("a"))
        return partial_copy(self.transformer, self.layers, probe, run=run, own=own)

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

    def _run(self, transformer: Any, chunks: Sequence[Chunk]) -> Sequence[Tensor]:
        """[chunks, tokens, hidden] after the embeddings and after each layer."""
        length = padded_length(max(len(chunk.token_ids) for chunk in chunks))
        ids = np.full((len(chunks), length), self._pad_id)
        mask = np.zeros_like(ids)
        for row, chunk in enumerate(chunks):
            ids[row, : len(chunk.token_ids)] = chunk.token_ids
            mask[row, : len(chunk.token_ids)] = 1
        output = transformer(
            input_ids=on_device(ids), attention_mask=on_device(mask), output_hidden_states=True
        )
        states: Sequence[Tensor] = output.hidden_states
        return states

    def _states(self, chunks: Sequence[Chunk], lower: Tensor | None = None) -> Sequence[Tensor]:
        """[chunks, tokens, hidden] after the lower layers, and after each layer above them."""
        if self.tuned_from is None:
            return self._int8(chunks) if self._int8 else self._run(self.transformer, chunks)[self._first :]
        with idle_layers_give(self.lower_states(chunks) if lower is None else lower):
            return self._run(self.transformer, chunks)[self._first :]

    def lower_states(self, chunks: Sequence[Chunk]) -> Tensor:
        """[chunks, tokens, hidden] as a fork's tuned layers get them."""
        return self._int8(chunks)[0] if self._int8 else self._run(self._lower, chunks)[self._first]

    def forward(self, chunks: Sequence[Chunk], lower: Tensor | None = None) -> Tensor:
        """[chunks, units, width], padded with zeros. A fork takes its `lower_states`, if they are known."""
        return self._pool(chunks, self._states(chunks, lower))

    def _pool(self, chunks: Sequence[Chunk], states: Sequence[Tensor]) -> Tensor:
        bands = ([states[layer + 1 - self._first] for layer in band] for band in self.bands)
        tokens = torch.cat([torch.stack(band).mean(0) for band in bands], dim=-1)
        ranges = pad([chunk.token_ranges for chunk in chunks], padded_length(max(map(len, chunks))))
        starts, ends = ranges.split(1, dim=-1)
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        weights = ((starts <= positions) & (positions < ends)) / (ends - starts).clamp(min=1)
        return torch.bmm(weights.to(tokens.dtype), tokens)

    def vectors(self, chunks: Sequence[Chunk], cache: VectorCache | None = None) -> list[Tensor]:
        """[units, width] for each chunk, on the CPU, and rounded alike whether cached or not."""
        if self.tuned_from is not None:
            cache = None  # the next round tunes again, so these vectors would only push others out
        return self._fetch(chunks, cache, self._encode)

    def all_vectors(self, chunks: Sequence[Chunk], cache: VectorCache | None = None) -> list[Tensor]:
        """As `vectors`, but a fork gives the pretrained ones and then its own: [units, 2 * width].

        The lower layers, which the two share, run once.
        """
        if self.tuned_from is None:
            return self.vectors(chunks, cache)
        pretrained = self._pretrained
        tuned: dict[str, Tensor] = {}

        @torch.no_grad()
        def encode_both(batch: Sequence[Chunk]) -> list[Tensor]:
            states = pretrained._states(batch)
            tuned.update(zip(map(self._key, batch), self._encode(batch, states[0]), strict=True))
            return _unpad(batch, pretrained._pool(batch, states))

        frozen, keys = pretrained._fetch(chunks, cache, encode_both), list(map(self._key, chunks))
        rest = {key: chunk for key, chunk in zip(keys, chunks, strict=True) if key not in tuned}
        tuned.update(zip(rest, self.vectors(list(rest.values())), strict=True))
        return [torch.cat([first, tuned[key]], dim=-1) for first, key in zip(frozen, keys, strict=True)]

    def is_cached(self, text: str, cache: VectorCache) -> bool:
        """Whether the cache has all of the text's pretrained vectors. It tokenizes, but reads no entry."""
        return all(self._key(chunk) in cache for chunk in self.chunks(text))

    def _fetch(
        self,
        chunks: Sequence[Chunk],
        cache: VectorCache | None,
        encode: Callable[[Sequence[Chunk]], list[Tensor]],
    ) -> list[Tensor]:
        keys = [self._key(chunk) for chunk in chunks]
        distinct = dict(zip(keys, chunks, strict=True))
        found: dict[str, Tensor] = {}
        for key, chunk in distinct.items():
            if cache and (cached := cache.get(key, len(chunk))) is not None:
                found[key] = cached
        missing = {key: chunk for key, chunk in distinct.items() if key not in found}
        lengths = [len(chunk.token_ids) for chunk in missing.values()]
        # 8-bit layers take each text alone anyway, and a GPU needs its large batches.
        alike = not (self._int8 or hardware().is_gpu)
        encoded = map_batches(encode, list(missing.values()), lengths, alike=alike)
        for key, fresh in zip(missing, encoded, strict=True):
            found[key] = fresh
            if cache:
                cache.put(key, fresh)
        return [found[key] for key in keys]

    @torch.no_grad()
    def _encode(self, chunks: Sequence[Chunk], lower: Tensor | None = None) -> list[Tensor]:
        return _unpad(chunks, self.forward(chunks, lower))

    def _key(self, chunk: Chunk) -> str:
        recipe = f"{self.fingerprint} {self.bands} {self.precision} {len(chunk)}".encode()
        return hashlib.sha256(recipe + chunk.token_ids.tobytes() + chunk.token_ranges.tobytes()).hexdigest()

    def fork(self) -> Self:
        """A copy with upper layers of its own. The lower weights are shared with this one."""
        fork = copy.copy(self)
        fork.transformer, fork.layers = self._partial(range(self._first, len(self.layers)), own=True)
        if not self._int8:
            fork._lower, _ = self._partial(range(self._first))
        fork.tuned_from = self._first
        return fork


def _unpad(chunks: Sequence[Chunk], padded: Tensor) -> list[Tensor]:
    return [rows[: len(chunk)] for rows, chunk in zip(padded.to("cpu", STORED), chunks, strict=True)]


def _fingerprint(transformer: nn.Module) -> str:
    """Tells encoders apart by a sample of their weights, since a name can come to mean another."""
    digest = hashlib.sha256()
    for name, weight in sorted(transformer.named_parameters(), key=lambda item: item[0]):
        if "pooler" not in name:  # absent from many checkpoints, and then random
            values = weight.detach().flatten()
            digest.update(values[:: max(1, len(values) // 61)].float().numpy().tobytes())
    return digest.hexdigest()[:32]


def _plain_tokenizer(tokenizer: Any) -> Tokenizer:
    plain: Tokenizer = tokenizer.backend_tokenizer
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


def _read(name: str, *, offline: bool) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer

    options: dict[str, Any] = {"trust_remote_code": False, "local_files_only": offline}
    transformer, report = AutoModel.from_pretrained(
        name, dtype=torch.float32, output_loading_info=True, **options
    )
    tokenizer = AutoTokenizer.from_pretrained(name, **options)
    # transformers fills in what is missing with random weights or an empty vocabulary.
    if missing := [key for key in report["missing_keys"] if "pooler" not in key]:
        raise EncoderError(f"it has no weights for {min(missing)}.")
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise EncoderError("its tokenizer files are missing.")
    return tokenizer, transformer


@lru_cache(maxsize=2)
def _load(name: str, _changed: int, _hardware: Hardware) -> Encoder:
    try:
        with _quiet_transformers():
            parts = None
            # What has been downloaded needs no word from the hub, which may be slow or out of reach.
            with suppress(Exception):
                parts = _read(name, offline=True)
            return Encoder(name, *(parts or _read(name, offline=False)))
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
        return _load(name, changed, hardware())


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
