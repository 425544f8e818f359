"""Units, the pieces of text that get a tag, and chunks, the runs of units that fit an encoder.

Units are cut from the text alone, and each takes the mean vector of the encoder's tokens that overlap it.
So offsets never depend on a tokenizer, which may cut "5mg" into "5m" and "g", spread an emoji over four
byte tokens, or hold three Han characters in one.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import regex
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float32]
Booleans = NDArray[np.bool_]

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_UNIT = regex.compile(
    rf"""(?: \p{{Latin}}\p{{M}}* ){{1,40}}
       | (?: [\p{{L}}--[\p{{Latin}}{_UNSPACED}]]\p{{M}}* ){{1,40}}
       | (?: \p{{Nd}}\p{{M}}* ){{1,40}}
       | (?![\s\p{{Cc}}\p{{Cf}}]) \X""",
    regex.VERBOSE | regex.VERSION1,
)


def find_units(text: str) -> Integers:
    """[units, 2] offsets of words, numbers and single characters. White space belongs to no unit."""
    return np.array([match.span() for match in _UNIT.finditer(text)], dtype=np.int64).reshape(-1, 2)


def encodable(text: str) -> str:
    """A lone surrogate is valid in JSON and in Python, but native libraries refuse it. Offsets stay."""
    return text.encode(errors="replace").decode()


@lru_cache(maxsize=1 << 16)
def form_of(unit: str) -> str:
    """The spelling of a unit, without differences of case or width."""
    return "".join(unicodedata.normalize("NFKC", encodable(unit)).casefold().split())


def covering(offsets: Integers, start: int, end: int) -> tuple[int, int]:
    """The first and last unit that a stretch touches. The last is the smaller if there is none."""
    first = int(np.searchsorted(offsets[:, 1], start, side="right"))
    return first, int(np.searchsorted(offsets[:, 0], end)) - 1


@dataclass(frozen=True)
class Chunk:
    """A run of a text's units, with the tokens that the encoder reads for it."""

    text: str  # the whole text
    first_unit: int
    offsets: Integers  # [units, 2] in the whole text
    token_ids: Integers  # [tokens], special tokens included
    token_ranges: Integers  # [units, 2] half-open in token_ids; empty where the tokenizer drops a unit

    def __len__(self) -> int:
        return len(self.offsets)

    def units(self) -> list[str]:
        return [self.text[start:end] for start, end in self.offsets.tolist()]


def cut_chunks(
    text: str,
    token_ids: Integers,
    token_offsets: Integers,
    *,
    limit: int,
    prefix: Sequence[int],
    suffix: Sequence[int],
) -> Iterator[Chunk]:
    """Cover a text with chunks of at most `limit` tokens and `limit` units, which overlap by a third."""
    offsets = find_units(text)
    starts = np.searchsorted(np.maximum.accumulate(token_offsets[:, 1]), offsets[:, 0], side="right")
    ends = np.maximum(starts, np.searchsorted(np.maximum.accumulate(token_offsets[:, 0]), offsets[:, 1]))
    first = 0
    while first < len(offsets):
        base = starts[first]
        fitting = int(np.searchsorted(ends, base + limit, side="right"))
        stop = max(first + 1, min(fitting, first + limit))
        ids = token_ids[base : min(ends[stop - 1], base + limit)]
        ranges = np.stack([starts[first:stop], ends[first:stop]], axis=1) - base
        yield Chunk(
            text,
            first,
            offsets[first:stop],
            np.array([*prefix, *ids.tolist(), *suffix], dtype=np.int64),
            ranges.clip(max=len(ids)) + len(prefix),
        )
        first = stop if stop == len(offsets) else stop - (stop - first) // 3
