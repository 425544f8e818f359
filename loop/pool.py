"""The texts that can be asked about, and what has become of each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from spanloop.corpus import Document, Stretch
from spanloop.corpus.document import join_stretches
from spanloop.corpus.sentences import SENTENCE_END
from spanloop.loop.settings import MAX_TEXT_LENGTH

# A text up to this long is asked whole; a longer one, by sentence.
_SENTENCE_LENGTH = 300
_SENTENCE_END = re.compile(rf"{SENTENCE_END.pattern}|\n\s*")


@dataclass(frozen=True)
class PoolText:
    """A document with what has become of its text."""

    document: Document
    # Stretches that must not be asked, although nobody labelled them: skips.
    declined: tuple[Stretch, ...] = ()
    # Windows that are in the queue and not yet answered.
    waiting: tuple[Stretch, ...] = ()
    # False for a text that is only learned from, because it has left the project.
    askable: bool = True
    # Each answered window by itself, oldest first. The document joins those that touch.
    answered: tuple[Stretch, ...] = ()

    @property
    def closed(self) -> tuple[Stretch, ...]:
        return join_stretches(self.document.reviewed + self.declined)

    def open_stretches(self, *, besides: tuple[Stretch, ...] = ()) -> list[Stretch]:
        """What can still be asked, leaving out stretches of mere spaces and punctuation."""
        text = self.document.text if self.askable else ""
        return [gap for gap in gaps(self.closed + besides, (0, len(text))) if _has_words(text, gap)]

    @cached_property
    def is_open(self) -> bool:
        return len(self.document.text) <= MAX_TEXT_LENGTH and bool(self.open_stretches())

    def open_sentences(self, *, besides: tuple[Stretch, ...] = ()) -> Iterator[Stretch]:
        text = self.document.text
        for start, end in self.open_stretches(besides=besides):
            is_short = end - start <= _SENTENCE_LENGTH
            ends = [] if is_short else [found.end() for found in _SENTENCE_END.finditer(text, start, end)]
            yield from (sentence for sentence in pairwise([start, *ends, end]) if _has_words(text, sentence))


def _has_words(text: str, stretch: Stretch) -> bool:
    return any(map(str.isalnum, text[stretch[0] : stretch[1]]))


def gaps(taken: Sequence[Stretch], within: Stretch) -> list[Stretch]:
    """The parts of `within` that no taken stretch covers."""
    low, high = within
    edges = [low, *(min(max(edge, low), high) for stretch in join_stretches(taken) for edge in stretch), high]
    return [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end]


def open_texts(pool: Sequence[PoolText]) -> list[PoolText]:
    """The texts with something left to ask. What was labelled or skipped in one copy is closed in all."""
    copies_of: dict[str, list[PoolText]] = {}
    for item in pool:
        copies_of.setdefault(item.document.text, []).append(item)
    items = []
    for copies in copies_of.values():
        item = copies[0]
        if len(copies) > 1:
            # The same copy every round, so that a text's labels end up in one document.
            item = max(copies, key=lambda copy: (copy.askable, copy.document.is_labelled, bool(copy.waiting)))
            item = replace(item, declined=tuple(stretch for copy in copies for stretch in copy.closed))
        if item.is_open:
            items.append(item)
    return items
