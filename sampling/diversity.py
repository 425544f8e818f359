"""A first batch, chosen with no model: the texts that cover most of the pool's recurring wording."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise

import numpy as np

from spanloop.sampling.coverage import lazy_greedy

# One Chinese or Japanese character, or one word of another script. Numbers and punctuation say
# nothing of a text's subject.
_CHARACTERS = "\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_UNIT = re.compile(rf"[{_CHARACTERS}]|[^\W\d_{_CHARACTERS}]+")
# A random sample of this size shows a larger pool's common wording just as well.
_SAMPLE = 10_000


def diverse_order(
    texts: Sequence[str], *, count: int, rng: np.random.Generator, seen: Sequence[str] = ()
) -> list[int]:
    """The indices of `count` texts (or of all, if there are fewer), best first.

    Each pick adds the most wording that is common in the pool and still rare among the picks and
    `seen`, for its length. Wording found in one text alone is worth nothing, which keeps outliers
    away. Repeated and blank texts come last.
    """
    known = {text.strip() for text in seen} | {""}
    candidates: list[int] = []
    repeats: list[int] = []
    for index in rng.permutation(len(texts)).tolist():
        if len(candidates) >= max(_SAMPLE, 2 * count):
            break
        text = texts[index].strip()
        (repeats if text in known else candidates).append(index)
        known.add(text)
    picks = _cover([texts[index] for index in candidates], count, seen) if candidates else []
    return ([candidates[pick] for pick in picks] + repeats)[: max(count, 0)]


def _wording(text: str) -> tuple[list[str], int]:
    """A text's distinct words and pairs of neighbours, and its length in words or characters."""
    units = _UNIT.findall(text.casefold())
    return list(dict.fromkeys([*units, *map(" ".join, pairwise(units))])), len(units)


def _cover(texts: Sequence[str], count: int, seen: Sequence[str]) -> list[int]:
    ids: dict[str, int] = {}
    features, lengths = [], []
    for text in texts:
        wording, length = _wording(text)
        features.append(np.array([ids.setdefault(item, len(ids)) for item in wording], dtype=np.intp))
        lengths.append(length)
    worth = np.log(np.bincount(np.concatenate(features)))
    times_seen = Counter(item for text in seen for item in _wording(text)[0])
    covered = np.array([times_seen[item] for item in ids], dtype=np.float64)
    # Every task has a fixed cost too, or fragments of two common words would win.
    overhead = float(np.median(lengths)) / 4 + 1

    def gain(index: int) -> float:
        own = features[index]
        return float((worth[own] / (1 + covered[own]) ** 3).sum()) / (lengths[index] + overhead)

    picks = []
    for index in islice(lazy_greedy(len(texts), gain), max(count, 0)):
        picks.append(index)
        covered[features[index]] += 1
    return picks
