"""A term, its label, and the evidence for it."""

import re
from dataclasses import dataclass
from typing import Literal

from spanloop.corpus.errors import SpanloopError

Origin = Literal["learned", "own", "blocked"]

MAX_TERM_LENGTH = 200
# Half of a UTF-16 pair is damaged text, and cannot be stored.
_SURROGATE = re.compile("[\ud800-\udfff]")


class TermError(SpanloopError):
    """A term or its label cannot go into the dictionary."""


def is_term(text: str) -> bool:
    return bool(text.strip()) and len(text) <= MAX_TERM_LENGTH and not _SURROGATE.search(text)


def clean_term(typed: str) -> str:
    """A user's term without stray spaces, or the invisible marks that come with pasted text."""
    term = " ".join(typed.replace("\ufeff", "").replace("\u200b", "").split())
    if not is_term(term):
        raise TermError(
            f"{typed!r:.60} is no term; a term is 1 to {MAX_TERM_LENGTH} characters of valid text"
        )
    return term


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
