"""Greedy selection of the most uncertain windows in a pool."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spanloop.corpus.errors import SpanloopError

# Uncertainties are summed as integers, in this many steps up to the largest. Exact sums make equal
# means tie wherever they lie in the pool, and leave room for two billion tokens.
_STEPS = 2**32
# Tokens scored at once: the temporary arrays then stay in the processor's cache.
_BLOCK = 2**15


@dataclass(frozen=True, slots=True, eq=False)
class TokenScores:
    """One text of n tokens.

    `free` [n] is false on tokens that must not be asked. `edges` [n + 1] says before which tokens a
    window may begin or end; None allows all, and the ends of a free run always qualify.

    A window's score is its summed uncertainty over its cost: the `overhead` plus the sum of its tokens'
    `costs` [n]. With neither, that is the mean. No window is one of the `barred` [start, end).
    """

    uncertainty: NDArray[np.floating[Any]]
    free: NDArray[np.bool_]
    edges: NDArray[np.bool_] | None = None
    costs: NDArray[np.floating[Any]] | None = None
    overhead: float = 0.0
    barred: Sequence[tuple[int, int]] = ()

    def score(self, start: int, end: int) -> float:
        cost = end - start if self.costs is None else float(self.costs[start:end].sum())
        return float(self.uncertainty[start:end].sum(dtype=np.float64)) / (cost + self.overhead)

    def __post_init__(self) -> None:
        length = len(self.uncertainty)
        if len(self.free) != length:
            raise ValueError(f"expected {length} values in free, got {len(self.free)}")
        if self.edges is not None and len(self.edges) != length + 1:
            raise ValueError(f"expected {length + 1} values in edges, got {len(self.edges)}")


@dataclass(frozen=True, slots=True)
class Window:
    """Tokens [start, end) of a sequence, and their score."""

    sequence: int
    start: int
    end: int
    score: float


def select_windows(
    sequences: Sequence[TokenScores], *, count: int, min_length: int, max_length: int
) -> list[Window]:
    """Pick up to `count` disjoint windows of free tokens, each the best of those that remain.

    Ties go to the earlier sequence, then the earlier start, then the longer window. When no window
    remains, the minimum length drops by one. After length 1 the same is done again without `edges`,
    so the result is short only if every free token is in it or barred.
    """
    if not 1 <= min_length <= max_length:
        raise SpanloopError(
            f"window lengths {min_length} to {max_length} are impossible; "
            "the minimum must be at least 1 and at most the maximum"
        )
    if count <= 0 or not sequences:
        return []
    pool = _Pool(sequences)
    max_length = min(max_length, max(len(scores.free) for scores in sequences))
    min_length = min(min_length, max_length)
    # Once a length is used up it stays so, and each relaxed step need only look at its own.
    steps = [(min_length, max_length), *((length, length) for length in range(min_length - 1, 0, -1))]
    windows: list[Window] = []
    for _ in ("on edges", "anywhere"):
        for shortest, longest in steps:
            if len(windows) == count or not pool.free.any():
                return windows
            for start, end in pool.take(count - len(windows), shortest, longest):
                index = int(pool.offsets.searchsorted(start, side="right")) - 1
                offset = int(pool.offsets[index])
                first, stop = start - offset, end - offset
                windows.append(Window(index, first, stop, sequences[index].score(first, stop)))
        pool.edges[:] = True
    return windows


class _Pool:
    """All sequences end to end, each followed by one token that is not free."""

    def __init__(self, sequences: Sequence[TokenScores]) -> None:
        self.offsets = np.cumsum([0, *(len(scores.free) + 1 for scores in sequences)])
        size = int(self.offsets[-1])
        uncertainty = np.zeros(size)
        self.free = np.zeros(size, dtype=np.bool_)
        self.edges = np.ones(size, dtype=np.bool_)
        self._spent = np.ones(size)
        self._overheads = np.array([scores.overhead for scores in sequences])
        barred: dict[int, list[int]] = {}
        for offset, scores in zip(self.offsets[:-1].tolist(), sequences, strict=True):
            end = offset + len(scores.free)
            uncertainty[offset:end] = scores.uncertainty
            self.free[offset:end] = scores.free
            if scores.edges is not None:
                self.edges[offset : end + 1] = scores.edges
            if scores.costs is not None:
                self._spent[offset + 1 : end + 1] = scores.costs
            for start, stop in scores.barred:
                barred.setdefault(stop - start, []).append(offset + start)
        np.cumsum(self._spent, out=self._spent)  # differences give the cost of a run of tokens
        self._barred = {length: np.unique(starts) for length, starts in barred.items()}
        self.edges[0] = True
        self.edges[1:] |= self.free[1:] != self.free[:-1]

        uncertainty[~self.free] = 0
        if not np.isfinite(uncertainty).all():
            raise ValueError("expected finite uncertainties on free tokens, got NaN or infinity")
        uncertainty /= max(uncertainty.max(), -uncertainty.min()) or 1
        uncertainty *= _STEPS
        self.sums = np.zeros(size, dtype=np.int64)  # of the tokens before each position
        self.sums[1:] = np.rint(uncertainty, out=uncertainty)[:-1]
        np.cumsum(self.sums, out=self.sums)

    def _overhead(self, starts: NDArray[np.intp]) -> NDArray[np.float64]:
        overheads: NDArray[np.float64] = self._overheads[self.offsets.searchsorted(starts, side="right") - 1]
        return overheads

    def _scores(
        self, starts: NDArray[np.intp], room: NDArray[np.intp], shortest: int, longest: int
    ) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """The score and end of each start's best window within its room; -inf if it has none."""
        before, paid = self.sums[starts], self._spent[starts] - self._overhead(starts)
        scores = np.full(len(starts), -np.inf)
        ends = np.zeros_like(starts)
        for length in range(shortest, min(longest, room.max(initial=0)) + 1):
            end = starts + length
            cost = self._spent.take(end, mode="clip") - paid
            score = (self.sums.take(end, mode="clip") - before) / cost
            better = (score >= scores) & (room >= length) & self.edges.take(end, mode="clip")
            if (barred := self._barred.get(length)) is not None:
                better &= barred.take(barred.searchsorted(starts), mode="clip") != starts
            scores, ends = np.where(better, score, scores), np.where(better, end, ends)
        return scores, ends

    def take(self, count: int, shortest: int, longest: int) -> Iterator[tuple[int, int]]:
        """Yield the best windows in turn, marking each as no longer free."""
        # A pick spoils fewer than 2 * longest starts, so the rest can never come to the top.
        heap = self._best_starts(count * 2 * longest, shortest, longest)
        heapq.heapify(heap)
        while heap and count:
            _, start, end = heapq.heappop(heap)
            if not self.free[start]:
                continue
            room = int(self.free[start:end].argmin())  # 0 if all are free
            if not room:
                self.free[start:end] = False
                count -= 1
                yield start, end
            elif room >= shortest:
                # An earlier pick cut this window short.
                (score,), (end,) = self._scores(np.array([start]), np.array([room]), shortest, longest)
                if score > -np.inf:
                    heapq.heappush(heap, (-float(score), start, int(end)))

    def _best_starts(self, limit: int, shortest: int, longest: int) -> list[tuple[float, int, int]]:
        """(-score, start, end) of each start's best window, for the `limit` best starts."""
        barriers = np.flatnonzero(~self.free)
        found = []
        for block in range(0, len(self.free), _BLOCK):
            part = slice(block, block + _BLOCK)
            starts = block + np.flatnonzero(self.free[part] & self.edges[part])
            room = barriers[barriers.searchsorted(starts)] - starts
            starts, room = starts[room >= shortest], room[room >= shortest]
            scores, ends = self._scores(starts, room, shortest, longest)
            kept = _top(scores, limit)
            found.append((scores[kept], starts[kept], ends[kept]))
        scores, starts, ends = (np.concatenate(column) for column in zip(*found, strict=True))
        kept = _top(scores, limit)
        return list(zip((-scores[kept]).tolist(), starts[kept].tolist(), ends[kept].tolist(), strict=True))


def _top(values: NDArray[np.float64], limit: int) -> NDArray[np.bool_]:
    """A mask of the `limit` largest finite values, the earliest among equals."""
    kept = np.isfinite(values)
    if np.count_nonzero(kept) > limit:
        threshold = np.partition(values, -limit)[-limit]
        kept = values > threshold
        kept[np.flatnonzero(values == threshold)[: limit - np.count_nonzero(kept)]] = True
    return kept
