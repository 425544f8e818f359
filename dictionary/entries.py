"""A term, its label, and the evidence for it."""

import re
from collections.abc import Iterable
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
    def is_trusted(self) -> bool:
        """Whether the entry is worth suggesting: a user listed it, or most of its matches were right."""
        return self.confirmed > self.rejected if self.origin == "learned" else self.origin == "own"

    def score(self, prior: float) -> float:
        """The chance that the next match is right, where `prior` is that of a term with no record.

        The prior weighs as much as two matches. A user's word is taken as true.
        """
        if self.origin != "learned":
            return float(self.origin == "own")
        return (self.confirmed + 2 * prior) / (self.confirmed + self.rejected + 2)


def recurrence_precision(entries: Iterable[Entry]) -> float:
    """How often a labelled term got its label again when it recurred, starting from five times in ten.

    This is near 1 where people mark every mention, and far lower where they mark only some.
    """
    learned = [entry for entry in entries if entry.origin == "learned"]
    again = sum(max(entry.confirmed - 1, 0) for entry in learned)
    return (again + 5) / (again + sum(entry.rejected for entry in learned) + 10)
