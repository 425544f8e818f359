"""Which part of a large pool a round looks at: the best candidates so far, and the next of the rest."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import nlargest, nsmallest
from typing import TYPE_CHECKING

import numpy as np

from spanloop.loop.pool import PoolText, open_texts
from spanloop.loop.windows import Recipe
from spanloop.sampling import token_uncertainty

if TYPE_CHECKING:
    from spanloop.model import Analysis

_PLACES = 2**32


def place_of(text: str) -> int:
    """Texts stand on a circle, in an order that has nothing to do with that of their import."""
    return zlib.crc32(text.encode(errors="replace"))


def promise(analysis: "Analysis", tokens: int) -> float:
    """Roughly what a text's best window is worth: the doubt in its triples and its most doubtful tokens."""
    tags = np.sort(token_uncertainty(analysis.marginals, "least-confidence"))[-tokens:].sum()
    return float(tags) + Recipe.relation_weight * sum(link.doubt for link in analysis.likely_links())


@dataclass(frozen=True)
class Rotation:
    """Rounds go round the circle, so every text has its turn before any has a second."""

    position: int = 0
    best: Mapping[int, float] = field(default_factory=dict)  # the promise of texts, by place

    def part(self, items: Sequence[PoolText], size: int) -> tuple[list[PoolText], int]:
        """At most `size` of the open texts, the most urgent first, and the position that follows them."""
        if len(items) <= size:
            return sorted(items, key=lambda item: not item.waiting), self.position
        places = [place_of(item.document.text) for item in items]
        known = (index for index, item in enumerate(items) if item.waiting or places[index] in self.best)
        kept = nlargest(size // 2, known, key=lambda i: (bool(items[i].waiting), self.best.get(places[i], 0)))
        rest = set(range(len(items))).difference(kept)
        *drawn, following = nsmallest(
            size - len(kept) + 1, rest, key=lambda i: ((places[i] - self.position) % _PLACES, i)
        )
        return [items[index] for index in kept + drawn], places[following]

    def after(self, promises: Mapping[int, float], position: int, size: int) -> "Rotation":
        """Take in what a round has found. A text that it did not look at keeps its old promise."""
        known = {**self.best, **promises}
        return Rotation(position, dict(nlargest(size // 2, known.items(), key=lambda one: one[1])))


def within_reach(
    part: Sequence[PoolText], is_ready: Callable[[str], bool], characters: int
) -> tuple[list[PoolText], list[str]]:
    """What can be scored without encoding more than about so many characters, and the texts left out.

    Where that is not all, and the texts that are ready give choice enough, nothing is encoded.
    """
    missing = [item for item in part if not is_ready(item.document.text)]
    missing.sort(key=lambda item: (not item.waiting, place_of(item.document.text)))
    lengths = [len(item.document.text) for item in missing]
    if sum(lengths) <= characters:
        return list(part), []
    room = characters - sum(len(item.document.text) for item in part) + sum(lengths)
    taken = int(np.searchsorted(np.cumsum(lengths), room)) + 1 if room > 0 else 0
    left_out = dict.fromkeys(item.document.text for item in missing[taken:])
    return [item for item in part if item.document.text not in left_out], list(left_out)


def sample_pool(pool: Sequence[PoolText], size: int, rng: np.random.Generator) -> list[PoolText]:
    """For a caller that remembers nothing between rounds: a part that starts anywhere."""
    items = open_texts(pool)
    return Rotation(int(rng.integers(_PLACES)) if len(items) > size else 0).part(items, size)[0]
