"""What reading or writing had to change or leave out, counted so that it is said once."""

import logging
from collections import Counter

logger = logging.getLogger(__name__)

_EXAMPLES = 5


class Notes:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._places: dict[str, list[str]] = {}
        # By relation, the triples that name something absent from their text. Scoring counts them as missed.
        self.unplaced: Counter[str] = Counter()

    def add(self, what: str, where: str = "", count: int = 1) -> None:
        """Count something, such as "nested spans left out", that happened at a place, such as "task 7"."""
        if count:
            self.counts[what] += count
            places = self._places.setdefault(what, [])
            if where and where not in places and len(places) <= _EXAMPLES:
                places.append(where)

    def update(self, other: "Notes") -> None:
        self.counts.update(other.counts)
        for what, places in other._places.items():
            self._places[what] = (self._places.get(what, []) + places)[: _EXAMPLES + 1]

    def lines(self) -> list[str]:
        lines = []
        for what, count in self.counts.items():
            places = self._places[what]
            shown = "; ".join(places[:_EXAMPLES] + ["..."] * (len(places) > _EXAMPLES))
            lines.append(f"{what}: {count:,}" + (f" ({shown})" if shown else ""))
        return lines

    def log(self) -> None:
        for line in self.lines():
            logger.warning("%s", line)
