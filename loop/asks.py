"""Which stretches of text to ask about: uncertain windows, or diverse sentences before there is a model."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from spanloop.corpus import Document, Stretch
from spanloop.corpus.document import join_stretches, overlap
from spanloop.corpus.sentences import SENTENCE_END
from spanloop.loop.settings import RoundSettings
from spanloop.sampling import TokenScores, diverse_order, select_windows, token_uncertainty

if TYPE_CHECKING:
    from spanloop.model import Analysis

# A text up to this long is asked whole; a longer one, by sentence.
_SENTENCE_LENGTH = 300
_SENTENCE_END = re.compile(rf"{SENTENCE_END.pattern}|\n\s*")
# Words and numbers of the scripts that separate them with spaces, all of which lie below U+0E00.
_WORD = re.compile(r"(?:[0-9]+[.,](?=[0-9])|[^\W\u0e00-\U0010ffff])+")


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

    @property
    def closed(self) -> tuple[Stretch, ...]:
        return join_stretches(self.document.reviewed + self.declined)

    def open_stretches(self, *, besides: tuple[Stretch, ...] = ()) -> list[Stretch]:
        """What can still be asked, leaving out stretches of mere spaces and punctuation."""
        text = self.document.text if self.askable else ""
        edges = [
            0,
            *(edge for stretch in join_stretches(self.closed + besides) for edge in stretch),
            len(text),
        ]
        gaps = zip(edges[::2], edges[1::2], strict=True)
        return [(start, end) for start, end in gaps if any(map(str.isalnum, text[start:end]))]


@dataclass(frozen=True)
class Ask:
    document_id: str
    window: Stretch


def _sentences(text: str, stretch: Stretch) -> Iterator[Stretch]:
    start, end = stretch
    ends = (
        [] if end - start <= _SENTENCE_LENGTH else [m.end() for m in _SENTENCE_END.finditer(text, start, end)]
    )
    return (pair for pair in pairwise([start, *ends, end]) if any(map(str.isalnum, text[pair[0] : pair[1]])))


def diverse_asks(
    pool: Sequence[PoolText], labelled: Sequence[Document], count: int, rng: np.random.Generator
) -> list[Ask]:
    """Keep what is waiting, and fill up with sentences unlike it and unlike what is labelled."""
    asks = [Ask(item.document.id, window) for item in pool for window in item.waiting][:count]
    seen = [item.document.text[start:end] for item in pool for start, end in item.waiting]
    seen += [document.text[start:end] for document in labelled for start, end in document.reviewed]
    candidates = {
        item.document.text[start:end]: Ask(item.document.id, (start, end))
        for item in pool
        for stretch in item.open_stretches(besides=item.waiting)
        for start, end in _sentences(item.document.text, stretch)
    }
    sentences = list(candidates)
    chosen = diverse_order(sentences, count=count - len(asks), rng=rng, seen=seen)
    return asks + [candidates[sentences[index]] for index in chosen]


def _token_scores(item: PoolText, analysis: "Analysis", settings: RoundSettings) -> TokenScores:
    text = item.document.text
    starts, ends = analysis.offsets.T  # [tokens] each

    free = np.zeros(len(starts), dtype=bool)
    for start, end in item.open_stretches():
        free[np.searchsorted(starts, start) : np.searchsorted(ends, end, side="right")] = True

    # A window that cuts a word or a likely entity in two is hard to read and to label.
    inside = np.zeros(len(text) + 1, dtype=bool)  # [characters + 1]: may not cut before this character
    spans = (span.stretch for span in (*analysis.document.spans, *item.document.spans))
    for start, end in (*spans, *(word.span() for word in _WORD.finditer(text))):
        inside[start + 1 : end] = True
    closing = [unicodedata.category(text[start]) in ("Po", "Pe", "Pf") for start in starts.tolist()]
    edges = np.append(~inside[starts] & ~np.array(closing, dtype=bool), True)  # [tokens + 1]
    return TokenScores(token_uncertainty(analysis.marginals, settings.strategy), free, edges)


def _characters(item: PoolText, offsets: NDArray[np.integer], first: int, stop: int) -> Stretch:
    """A window takes the spaces that follow it, so that neighbouring windows leave no gap."""
    start = int(offsets[first, 0]) if first else 0
    end = int(offsets[stop, 0]) if stop < len(offsets) else len(item.document.text)
    low, high = next(gap for gap in item.open_stretches() if gap[0] <= offsets[first, 0] < gap[1])
    return max(start, low), min(end, high)


def _mostly_shared(first: Stretch, second: Stretch) -> bool:
    shared = min(first[1], second[1]) - max(first[0], second[0])
    return 2 * shared > max(first[1], second[1]) - min(first[0], second[0])


def uncertain_asks(
    pool: Sequence[PoolText], analyses: Iterable["Analysis"], settings: RoundSettings
) -> list[Ask]:
    """The top K windows, most uncertain first."""
    scores, offsets = [], []
    for item, analysis in zip(pool, analyses, strict=True):
        scores.append(_token_scores(item, analysis, settings))
        offsets.append(analysis.offsets)
    windows = select_windows(
        scores, count=settings.top_k, min_length=settings.min_window, max_length=settings.max_window
    )
    chosen: dict[int, dict[int, Stretch]] = {}  # index in the pool -> rank -> window
    for rank, window in enumerate(windows):
        stretch = _characters(pool[window.sequence], offsets[window.sequence], window.start, window.end)
        chosen.setdefault(window.sequence, {})[rank] = stretch

    asks: dict[int, Ask] = {}
    for index, stretches in chosen.items():
        for rank, stretch in stretches.items():
            # Someone may have a waiting window open, so it stands in for a pick that is nearly the same.
            others = [other for other_rank, other in stretches.items() if other_rank != rank]
            for waiting in pool[index].waiting:
                if _mostly_shared(waiting, stretch) and not any(overlap(waiting, other) for other in others):
                    stretches[rank] = waiting
            asks[rank] = Ask(pool[index].document.id, stretches[rank])
    return [asks[rank] for rank in sorted(asks)]
