"""A term, its label, and the evidence for it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from spanloop.corpus.errors import SpanloopError

Origin = Literal["learned", "own", "blocked"]

MAX_TERM_LENGTH = 200
# How many more rejections than confirmations it takes to outweigh a user's list.
PATIENCE = 3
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
    An own entry that is `insisted` on is suggested whatever its record.
    """

    term: str
    label: str
    confirmed: int = 0
    rejected: int = 0
    origin: Origin = "learned"
    insisted: bool = False

    @property
    def precision(self) -> float | None:
        judged = self.confirmed + self.rejected
        return self.confirmed / judged if judged else None

    @property
    def is_dropped(self) -> bool:
        """Whether a user listed the entry, but people kept rejecting it."""
        return self.origin == "own" and not self.insisted and self.rejected - self.confirmed >= PATIENCE

    @property
    def is_trusted(self) -> bool:
        """Whether the entry is worth suggesting: a user listed it, or most of its matches were right."""
        if self.origin == "learned":
            return self.confirmed > self.rejected
        return self.origin == "own" and not self.is_dropped

    @property
    def standing(self) -> str:
        if self.is_trusted:
            return "always suggested" if self.insisted else "suggested"
        if self.is_dropped:
            return "dropped: often rejected"
        return "blocked" if self.origin == "blocked" else "not suggested: too often rejected"

    def score(self, prior: float) -> float:
        """The chance that the next match is right, where `prior` is that of a term with no record.

        The prior weighs as much as two matches. A user's word is taken as true until it is dropped.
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
