"""Choosing a batch in which no pick repeats what an earlier one teaches."""

import heapq
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import islice


def lazy_greedy(size: int, gain: Callable[[int], float]) -> Iterator[int]:
    """Each index below `size`, always that with the largest gain now. Ties go to the lowest.

    Gains must only shrink as picks are made. A stale gain is then a bound, and few need a second look.
    """
    heap = [(-math.inf, index) for index in range(size)]
    while heap:
        _, index = heapq.heappop(heap)
        fresh = (-gain(index), index)
        if heap and fresh > heap[0]:
            heapq.heappush(heap, fresh)
        else:
            yield index


def cover(lessons: Sequence[Mapping[Hashable, float]], costs: Sequence[float], *, count: int) -> list[int]:
    """Up to `count` indices, each with the most worth for its cost in keys that no earlier pick has."""
    covered: set[Hashable] = set()

    def gain(index: int) -> float:
        return sum(worth for key, worth in lessons[index].items() if key not in covered) / costs[index]

    picks = []
    for index in islice(lazy_greedy(len(lessons), gain), count):
        picks.append(index)
        covered.update(lessons[index])
    return picks
