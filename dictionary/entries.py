"""A term, its label, and the evidence for it."""

from dataclasses import dataclass
from typing import Literal

Origin = Literal["learned", "own", "blocked"]


@dataclass(frozen=True, slots=True)
class Entry:
    """A term that was learned from labels, listed by a user (own), or blocked by one.

    `confirmed` counts the term's matches that people gave this label, and `rejected` those in
    reviewed text that they did not. A blocked entry with an empty label blocks every label.
    """

    term: str
    label: str
    confirmed: int = 0
    rejected: int = 0
    origin: Origin = "learned"

    @property
    def score(self) -> float:
        """The chance that the next match is right, by Laplace's rule. A user's word is taken as true."""
        if self.origin != "learned":
            return float(self.origin == "own")
        return (self.confirmed + 1) / (self.confirmed + self.rejected + 2)

    @property
    def is_trusted(self) -> bool:
        """Whether a match is more likely right than wrong, and so worth suggesting."""
        return self.score > 0.5
