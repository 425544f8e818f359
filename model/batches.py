"""Examples as padded tensors on the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spanloop.model.device import on_device, pad, padded_length
from spanloop.model.examples import Example, Targets

Whole = TypeVar("Whole", Tensor, NDArray[np.int64])
_BASE = 1024  # more than the units of any chunk


def span_key(row: Whole | int, spans: Whole) -> Whole:
    return (spans[..., 0] + row * _BASE) * _BASE + spans[..., 1]


def pair_key(head_key: Whole, tail_key: Whole) -> Whole:
    return head_key * _BASE**2 + tail_key % _BASE**2


class Table:
    """Rows of numbers under keys, for the few of a batch's spans or pairs that have any."""

    def __init__(self, keys: NDArray[np.int64], rows: NDArray[np.float32]) -> None:
        distinct, slots = np.unique(keys, return_inverse=True)
        merged = np.zeros((len(distinct) + 1, rows.shape[1]), dtype=np.float32)
        np.add.at(merged, slots, rows)
        self._keys = on_device(np.append(distinct, np.iinfo(np.int64).max))
        self._rows = on_device(merged)

    def __getitem__(self, keys: Tensor) -> Tensor:
        slots = torch.searchsorted(self._keys, keys.contiguous())
        return self._rows[slots] * (self._keys[slots] == keys)[..., None]


@dataclass(frozen=True)
class Batch:
    lengths: Tensor  # [rows]
    surface: Tensor  # [rows, units, 2]
    unit_hints: Tensor  # [rows, units, 3 * hint width]: for the names that begin, run through and end here
    span_hints: Table
    pair_hints: Table


def make_batch(examples: Sequence[Example], relations: int, hinted: Sequence[bool] | None = None) -> Batch:
    """`hinted` says which examples keep their hints."""
    length = padded_length(max(len(example.chunk) for example in examples))
    width = examples[0].hints.span_values.shape[1]
    unit_hints = np.zeros((len(examples), length, 3, width), dtype=np.float32)
    span_keys, span_values, pair_keys, pair_values = [], [], [], []
    for row, example in enumerate(examples):
        hints, shown = example.hints, np.float32(hinted is None or hinted[row])
        values, keys = hints.span_values * shown, span_key(row, hints.spans)
        for (first, last), value in zip(hints.spans.tolist(), values, strict=True):
            for place in (
                unit_hints[row, first, 0],
                unit_hints[row, first : last + 1, 1],
                unit_hints[row, last, 2],
            ):
                np.maximum(place, value, out=place)
        span_keys.append(keys)
        span_values.append(values)
        pair_keys.append(pair_key(keys[hints.pairs[:, 0]], keys[hints.pairs[:, 1]]))
        pair_values.append((hints.pairs[:, 2:] == np.arange(relations)) * shown)
    return Batch(
        on_device(np.array([len(example.chunk) for example in examples])),
        pad([example.surface for example in examples], length),
        on_device(unit_hints).flatten(2),
        Table(np.concatenate(span_keys), np.concatenate(span_values)),
        Table(np.concatenate(pair_keys), np.concatenate(pair_values)),
    )


@dataclass(frozen=True)
class Answers:
    """`Targets`, with a first axis of rows."""

    tagged: Tensor
    reviewed: Tensor
    tags: Tensor
    role_tags: Tensor
    spans: Tensor
    types: Tensor
    settled: Tensor
    links: Tensor  # [links, 5]: row, head span, tail span, relation, bag
    bags: int
    checked: Tensor  # [pairs, 3]: row and two spans
    has_context: bool  # some row is reviewed in part


def make_answers(targets: Sequence[Targets]) -> Answers:
    length = padded_length(max(len(target.tags) for target in targets))
    links, bags = [], 0
    for row, target in enumerate(targets):
        links.append(np.insert(target.links, 0, row, axis=1) + np.array([0, 0, 0, 0, bags]))
        bags += len(set(target.links[:, 3].tolist()))
    return Answers(
        pad([target.tagged for target in targets], length),
        pad([target.reviewed for target in targets], length),
        pad([target.tags for target in targets], length),
        pad([target.role_tags for target in targets], length),
        pad([target.spans for target in targets]),
        pad([target.types for target in targets]),
        pad([target.settled for target in targets]),
        on_device(np.concatenate(links)),
        bags,
        on_device(
            np.concatenate([np.insert(one.checked, 0, row, axis=1) for row, one in enumerate(targets)])
        ),
        any(target.reviewed.any() and not target.tagged.all() for target in targets),
    )
