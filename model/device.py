"""Getting batches onto the device: in which precision, how padded, and what if they do not fit."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spanloop.model.errors import ModelError

Item = TypeVar("Item")
Result = TypeVar("Result")

PRECISIONS = ("auto", "bfloat16", "float32", "int8")
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype  # of the large matrix products
    int8: bool = False  # but those of a frozen encoder run in 8 bits

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)


@cache
def hardware() -> Hardware:
    """CUDA if there is one, else the CPU. Never called on import: a process that asked cannot fork."""
    precision = os.environ.get("SPANLOOP_PRECISION") or "auto"
    if precision not in PRECISIONS:
        raise ModelError(f"SPANLOOP_PRECISION is {precision!r}; use one of {', '.join(PRECISIONS)}")
    gpu = precision != "int8" and torch.cuda.is_available()
    if precision == "auto" and gpu:
        precision = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    elif precision == "auto":
        # Without these instructions bfloat16 is emulated, and slower than float32.
        precision = "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "int8"
    if precision == "int8":
        return Hardware(torch.device("cpu"), torch.float32, int8=True)
    return Hardware(torch.device("cuda" if gpu else "cpu"), getattr(torch, precision))


def release_memory() -> None:
    """Batches of ever new shapes leave gigabytes of holes in glibc's heap. Give them back to the system."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def pack(lengths: Sequence[int], *, tokens: int, size: int | None = None) -> list[list[int]]:
    """Group indices by similar length into batches of at most `tokens`, padding included."""
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batches and len(batches[-1]) != size and (len(batches[-1]) + 1) * lengths[index] <= tokens:
            batches[-1].append(index)
        else:
            batches.append([index])
    return batches


def padded_length(length: int) -> int:
    """Kernels are compiled and kept for each shape, so few shapes save both time and memory."""
    return -(-length // 8) * 8


def on_device(array: NDArray[Any]) -> Tensor:
    return torch.from_numpy(array).to(hardware().device)


def pad(arrays: Sequence[NDArray[Any]], length: int | None = None) -> Tensor:
    """[arrays, length, ...], filled with zeros."""
    length = max(map(len, arrays)) if length is None else length
    padded = np.zeros((len(arrays), length, *arrays[0].shape[1:]), dtype=arrays[0].dtype)
    for row, array in enumerate(arrays):
        padded[row, : len(array)] = array
    return on_device(padded)


def pad_vectors(vectors: Sequence[Tensor]) -> Tensor:
    padded = vectors[0].new_zeros(len(vectors), padded_length(max(map(len, vectors))), vectors[0].shape[1])
    for row, matrix in enumerate(vectors):
        padded[row, : len(matrix)] = matrix
    return padded.to(hardware().device)


def split(items: Sequence[Item], parts: int) -> Iterator[Sequence[Item]]:
    size = -(-len(items) // parts)
    return (items[start : start + size] for start in range(0, len(items), size))


def shrinking(attempt: Callable[[int], Result], most: int) -> Result:
    """Call `attempt(parts)` with 1, 2, 4... parts, up to `most`, until the device has room."""
    parts = 1
    while parts < most:
        try:
            return attempt(parts)
        except torch.OutOfMemoryError:
            parts *= 2
        # Only here, outside the handler, has the traceback let go of the attempt's tensors.
        torch.cuda.empty_cache()
    return attempt(most)


def map_batches(
    function: Callable[[Sequence[Item]], list[Result]],
    items: Sequence[Item],
    lengths: Sequence[int],
    *,
    alike: bool = False,
) -> list[Result]:
    """Apply a function that takes batches, and return its results in the order of `items`.

    With `alike`, an item is padded as it would be alone. Sums then run in the same order in any company.
    """

    def run(batch: list[Item]) -> list[Result]:
        return shrinking(
            lambda parts: [result for part in split(batch, parts) for result in function(part)], len(batch)
        )

    results: dict[int, Result] = {}
    groups: dict[int, list[int]] = {}
    for index, length in enumerate(lengths):
        groups.setdefault(padded_length(length) if alike else 0, []).append(index)
    for group in groups.values():
        for places in pack([lengths[index] for index in group], tokens=16384 if hardware().is_gpu else 1024):
            indices = [group[place] for place in places]
            results.update(zip(indices, run([items[index] for index in indices]), strict=True))
    return [results[index] for index in range(len(items))]
