"""Cut work into portions by the length of its texts."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def portions(items: Iterable[Item], length: Callable[[Item], int], size: int) -> Iterator[list[Item]]:
    """In order. A portion ends with the item that fills it."""
    portion, room = [], size
    for item in items:
        portion.append(item)
        room -= length(item)
        if room <= 0:
            yield portion
            portion, room = [], size
    if portion:
        yield portion
