"""Fine-tune an encoder's upper layers. The frozen layers below them run once, and not in every epoch."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import torch
from torch import Tensor, nn

from spanloop.model.cache import VectorSpool
from spanloop.model.device import hardware, map_batches, pad_vectors, release_memory
from spanloop.model.encoder import Encoder
from spanloop.model.units import Chunk

_BLOCK = 256
# In one pass. What the backward pass keeps of each token is most of a process's memory.
_CPU_TOKENS = 2048
_PASSES_BETWEEN_RELEASES = 8


class Tuning:
    """A trainable copy of an encoder, for a fixed list of chunks."""

    def __init__(self, pretrained: Encoder, chunks: Sequence[Chunk], spool: VectorSpool) -> None:
        self.encoder = pretrained.fork()
        self._chunks, self._spool, self._passes = chunks, spool, 0
        self.upper = self.encoder.layers[self.encoder.tuned_from :]
        for start in range(0, len(chunks), _BLOCK):
            block = chunks[start : start + _BLOCK]
            for states in map_batches(self._lower_states, block, [len(chunk.token_ids) for chunk in block]):
                spool.append(states)
        # Small steps would vanish in 16-bit weights.
        self.weights = list(self.upper.float().requires_grad_().parameters())

    @torch.no_grad()
    def _lower_states(self, chunks: Sequence[Chunk]) -> list[Tensor]:
        padded = self.encoder.lower_states(chunks).cpu()
        return [rows[: len(chunk.token_ids)] for rows, chunk in zip(padded, chunks, strict=True)]

    def forward(self, indices: Sequence[int]) -> Tensor:
        """As `Encoder.forward`, for the chunks at these indices."""
        tokens = len(indices) * max(len(self._chunks[index].token_ids) for index in indices)
        if tokens > _CPU_TOKENS and not hardware().is_gpu:
            # A CPU never says so itself. The trainer then takes the same step in parts, as on a full GPU.
            raise torch.OutOfMemoryError(f"{tokens} tokens at once")
        self._passes += 1
        if self._passes % _PASSES_BETWEEN_RELEASES == 0:
            release_memory()
        lower = pad_vectors([self._spool[index] for index in indices]).to(hardware().dtype)
        for module in self.upper.modules():
            if isinstance(module, nn.Dropout):  # attention stays in evaluation mode, for its fused kernel
                module.train(torch.is_grad_enabled())
        with hardware().autocast():
            return self.encoder.forward([self._chunks[index] for index in indices], lower)

    @torch.no_grad()
    def vectors(self, indices: Sequence[int]) -> list[Tensor]:
        """As `Encoder.vectors`, for the chunks at these indices."""

        def encode(batch: Sequence[int]) -> list[Tensor]:
            padded = self.forward(batch).cpu()
            return [rows[: len(self._chunks[index])] for rows, index in zip(padded, batch, strict=True)]

        return map_batches(encode, indices, [len(self._chunks[index].token_ids) for index in indices])


@contextmanager
def tuning(pretrained: Encoder, chunks: Sequence[Chunk]) -> Iterator[Tuning]:
    """Afterwards, the tuned encoder is frozen and ready to serve."""
    with closing(VectorSpool()) as spool:
        run = Tuning(pretrained, chunks, spool)
        yield run
    run.upper.zero_grad()
    run.upper.eval().requires_grad_(False).to(hardware().dtype)
    release_memory()
