"""Asking for windows: those that promise most for what they cost."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from spanloop.corpus import Stretch
from spanloop.corpus.document import Pair, overlap
from spanloop.loop.asks import Ask
from spanloop.loop.cost import NEAR, Cost
from spanloop.loop.pool import PoolText
from spanloop.loop.recurrences import Recurrences
from spanloop.loop.sentences import tokens_in
from spanloop.loop.settings import RoundSettings
from spanloop.sampling import TokenScores, Window, cover, select_windows, token_uncertainty

if TYPE_CHECKING:
    from spanloop.model import Analysis

# Words and numbers of the scripts that separate them with spaces, all of which lie below U+0E00.
_WORD = re.compile(r"(?:[0-9]+[.,](?=[0-9])|[^\W\u0e00-\U0010ffff])+")
_CANDIDATES_PER_PICK = 3


@dataclass(frozen=True)
class Recipe:
    """What spanloop adds to the paper's windows, each of which can be left out to measure it."""

    keeps_words_whole: bool = True
    # The worth of a triple at even odds, against that of a token whose uncertainty is 1.
    relation_weight: float = 10.0
    prefers_common: bool = True
    counts_cost: bool = True
    avoids_repeats: bool = True
    random_share: float = 0.05

    @classmethod
    def of(cls, settings: RoundSettings) -> Self:
        if settings.method != "spanloop":
            return cls.bare(keeps_words_whole=False)
        return cls.bare(keeps_words_whole=True) if settings.is_random else cls()

    @classmethod
    def bare(cls, *, keeps_words_whole: bool) -> Self:
        return cls(keeps_words_whole, 0.0, False, False, False, 0.0)


@dataclass(frozen=True)
class _Text:
    """What the model doubts in one text."""

    item: PoolText
    offsets: NDArray[np.int64]  # [tokens, 2]
    tags: NDArray[np.float32]  # [tokens] uncertainty
    triples: list[tuple[Pair, int, float]]  # the ends, the relation and the worth of each undecided triple
    scores: TokenScores

    def claims(self) -> list[tuple[int, str]]:
        """The relation and the tail's name of each triple."""
        text = self.item.document.text
        return [(relation, text[slice(*tail)]) for (_, tail), relation, _ in self.triples]

    def valuing_triples(self, weights: Iterable[float]) -> Self:
        """Weigh each triple, and add its worth to both of its ends, since a window on either settles it."""
        weighted = zip(self.triples, weights, strict=True)
        triples = [(ends, relation, doubt * weight) for (ends, relation, doubt), weight in weighted]
        doubt_at: dict[Stretch, float] = {}
        for ends, _, doubt in triples:
            for end in ends:
                doubt_at[end] = doubt_at.get(end, 0) + doubt
        worth = self.tags.copy()
        for end, doubt in doubt_at.items():
            tokens = tokens_in(self.offsets, end)
            worth[tokens] += doubt / (tokens.stop - tokens.start)
        return replace(self, triples=triples, scores=replace(self.scores, uncertainty=worth))

    def characters(self, window: Window) -> Stretch:
        """A window takes the spaces that follow it, so that neighbouring windows leave no gap."""
        starts = self.offsets[:, 0]
        start = int(starts[window.start]) if window.start else 0
        end = int(starts[window.end]) if window.end < len(starts) else len(self.item.document.text)
        low, high = next(gap for gap in self.item.open_stretches() if gap[0] <= starts[window.start] < gap[1])
        return max(start, low), min(end, high)

    def lessons(self, window: Window) -> dict[Hashable, float]:
        """What an answer would teach, keyed by wording, so that another window can teach the same."""
        text, offsets = self.item.document.text, self.offsets
        worth: dict[Hashable, float] = {}
        for token in range(window.start, window.end):
            around = text[offsets[max(token - 1, 0), 0] : offsets[min(token + 1, len(offsets) - 1), 1]]
            worth[around] = max(worth.get(around, 0), float(self.tags[token]))
        stretch = int(offsets[window.start, 0]), int(offsets[window.end - 1, 1])
        for (head, tail), relation, doubt in self.triples:
            if overlap(head, stretch) or overlap(tail, stretch):
                key = text[slice(*head)], relation, text[slice(*tail)]
                worth[key] = max(worth.get(key, 0), doubt)
        return worth


def _edges(item: PoolText, analysis: "Analysis") -> NDArray[np.bool_]:
    """[tokens + 1]. A window that cuts a word or a likely entity in two is hard to read and to label."""
    text, starts = item.document.text, analysis.offsets[:, 0]
    inside = np.zeros(len(text) + 1, dtype=bool)  # [characters + 1]: may not cut before this character
    spans = (span.stretch for span in (*analysis.document.spans, *item.document.spans))
    for start, end in (*spans, *(word.span() for word in _WORD.finditer(text))):
        inside[start + 1 : end] = True
    closing = [unicodedata.category(text[start]) in ("Po", "Pe", "Pf") for start in starts.tolist()]
    return np.append(~inside[starts] & ~np.array(closing, dtype=bool), True)


def _weigh(
    item: PoolText,
    analysis: "Analysis",
    tags: NDArray[np.float32],
    recipe: Recipe,
    cost: Cost,
    barred: Iterable[Stretch],
) -> _Text:
    offsets, length = analysis.offsets, len(item.document.text)
    free = np.zeros(len(offsets), dtype=bool)
    for stretch in item.open_stretches():
        free[tokens_in(offsets, stretch)] = True

    triples = [
        ((link.head, link.tail), link.relation, recipe.relation_weight * link.doubt)
        for link in (analysis.likely_links() if recipe.relation_weight else ())
        if not item.document.is_pair_decided(link.head, link.tail)
    ]
    scores = TokenScores(
        tags,
        free,
        _edges(item, analysis) if recipe.keeps_words_whole else None,
        barred=[(tokens.start, tokens.stop) for tokens in (tokens_in(offsets, one) for one in barred)],
    )
    if recipe.counts_cost:
        # In a short text, a character that the window takes is one less of context.
        widths = np.diff(offsets[:, 0], append=length) * (1 - cost.context * (length <= 2 * NEAR))
        scores = replace(scores, costs=widths, overhead=cost.task + cost.context * min(length, 2 * NEAR))
    return _Text(item, offsets, tags, triples, scores)


def _with_triples(texts: Sequence[_Text], recipe: Recipe) -> list[_Text]:
    """An answer is worth more where many texts raise the same doubt."""
    claims = [text.claims() for text in texts]
    counts = Counter(claim for own in claims for claim in set(own))
    return [
        text.valuing_triples(math.sqrt(counts[claim]) if recipe.prefers_common else 1 for claim in own)
        for text, own in zip(texts, claims, strict=True)
    ]


def _select(
    scores: Sequence[TokenScores], count: int, settings: RoundSettings, *, by_cost: bool
) -> list[Window]:
    # Without the cost of a task, nearly all windows would shrink to the least length.
    shortest = settings.min_window if by_cost else settings.usual_window
    return select_windows(scores, count=count, min_length=shortest, max_length=settings.max_window)


def _distinct(texts: Sequence[_Text], count: int, settings: RoundSettings, cost: Cost | None) -> list[Window]:
    """Of several times as many candidates, those that teach most that the picks before them do not."""
    windows = _select(
        [text.scores for text in texts], _CANDIDATES_PER_PICK * count, settings, by_cost=cost is not None
    )
    lessons, costs = [], []
    for window in windows:
        text = texts[window.sequence]
        ask = Ask(text.item.document.id, text.characters(window))
        lessons.append(text.lessons(window))
        # A scrap between two reviewed stretches is not made a bargain by its size.
        size = max(window.end - window.start, settings.usual_window)
        costs.append(cost.of(ask, len(text.item.document.text)) if cost else size)
    return [windows[index] for index in cover(lessons, costs, count=count)]


def _at_random(
    texts: Sequence[_Text],
    taken: Sequence[Window],
    count: int,
    settings: RoundSettings,
    rng: np.random.Generator,
) -> list[Window]:
    """They find what the model is sure of and wrong about."""
    if not count:
        return []
    free = [text.scores.free.copy() for text in texts]
    for window in taken:
        free[window.sequence][window.start : window.end] = False
    scores = [
        TokenScores(rng.random(len(own)), own, text.scores.edges)
        for text, own in zip(texts, free, strict=True)
    ]
    return _select(scores, count, settings, by_cost=False)


def _mostly_shared(first: Stretch, second: Stretch) -> bool:
    shared = min(first[1], second[1]) - max(first[0], second[0])
    return 2 * shared > max(first[1], second[1]) - min(first[0], second[0])


def _as_asks(texts: Sequence[_Text], windows: Sequence[Window]) -> list[Ask]:
    chosen: dict[int, dict[int, Stretch]] = {}  # index of the text -> rank -> window
    for rank, window in enumerate(windows):
        chosen.setdefault(window.sequence, {})[rank] = texts[window.sequence].characters(window)
    asks: dict[int, Ask] = {}
    for index, stretches in chosen.items():
        item = texts[index].item
        for rank, stretch in stretches.items():
            # Someone may have a waiting window open, so it stands in for a pick that is nearly the same.
            others = [other for other_rank, other in stretches.items() if other_rank != rank]
            for waiting in item.waiting:
                if _mostly_shared(waiting, stretch) and not any(overlap(waiting, other) for other in others):
                    stretches[rank] = waiting
            asks[rank] = Ask(item.document.id, stretches[rank])
    return [asks[rank] for rank in sorted(asks)]


def window_asks(
    analysed: Iterable[tuple[PoolText, "Analysis"]],
    settings: RoundSettings,
    recipe: Recipe,
    cost: Cost,
    barred: Recurrences,
    rng: np.random.Generator,
) -> list[Ask]:
    """The top K windows, best first. No window is one of the `barred` stretches."""
    texts = []
    for item, analysis in analysed:
        if settings.strategy == "random":
            tags = rng.random(len(analysis.offsets), dtype=np.float32)
        else:
            tags = token_uncertainty(analysis.marginals, settings.strategy)
        texts.append(_weigh(item, analysis, tags, recipe, cost, barred.get(item.document.id, ())))
    texts = _with_triples(texts, recipe)

    random_count = int(recipe.random_share * settings.top_k)
    count = settings.top_k - random_count
    if recipe.avoids_repeats:
        windows = _distinct(texts, count, settings, cost if recipe.counts_cost else None)
    else:
        windows = _select([text.scores for text in texts], count, settings, by_cost=recipe.counts_cost)
    # Spread through the batch, since a round often comes before its end is reached.
    for number, window in enumerate(_at_random(texts, windows, random_count, settings, rng), 1):
        windows.insert(number * settings.top_k // random_count - 1, window)
    return _as_asks(texts, windows)
