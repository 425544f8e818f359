"""The held-out set: which sentences are asked blind, and how they and their duplicates are kept apart."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice, pairwise

import numpy as np
from ahocorasick_rs import AhoCorasick

from spanloop.corpus import Document, Stretch
from spanloop.corpus.document import join_stretches, overlap
from spanloop.corpus.formats.labels import cut
from spanloop.corpus.sentences import sentence_ends
from spanloop.dictionary import fold
from spanloop.loop.asks import Ask
from spanloop.loop.pool import PoolText, gaps, open_texts

# A shorter sentence, such as "None.", recurs everywhere without being anyone's duplicate.
_FEWEST_LETTERS = 8
# One that is longer has no end that we recognise, and is too much to label unaided.
_LONGEST = 1000
# In UTF-8: 45 Latin letters, or 15 Chinese characters. A shorter one, such as the line "Hypertension.", may
# be a mere term in other sentences.
_BYTES_OF_A_DUPLICATE = 45
_BREAK = re.compile(r"[.!?;。！？；\n]")
_DRAWN_AT_ONCE = 500
_MOST_TEXTS = 5000  # to draw from
_LETTER, _NOT_LETTERS = re.compile(r"\w"), re.compile(r"\W+")


def letters_of(text: str) -> str:
    """What duplicates have in common, whatever their case, width, spaces and punctuation."""
    return _NOT_LETTERS.sub("", fold(text))


def _wordings(text: str) -> set[str]:
    """A short text is asked whole, and each of its sentences may recur by itself."""
    parts = [text, *(text[start:end] for start, end in pairwise([0, *sentence_ends(text), len(text)]))]
    return {letters for letters in map(letters_of, parts) if len(letters) >= _FEWEST_LETTERS}


def _find(finder: AhoCorasick, text: str, letters: str) -> list[tuple[int, Stretch]]:
    """Each wording that the text has, by its index, and where: with the punctuation that follows it."""
    matches = finder.find_matches_as_indexes(letters, overlapping=True)
    if not matches:
        return []
    offsets = [letter.start() for letter in _LETTER.finditer(fold(text))]
    edges = [0, *offsets[1:], len(text)]

    def is_break(place: int) -> bool:
        return place in (0, len(offsets)) or bool(_BREAK.search(text, offsets[place - 1], offsets[place]))

    return [
        (index, (edges[start], edges[end]))
        for index, start, end in matches
        if len(letters[start:end].encode()) >= _BYTES_OF_A_DUPLICATE or (is_break(start) and is_break(end))
    ]


class HeldOutText:
    """Finds held-out sentences, wherever they recur."""

    def __init__(self, sentences: Iterable[str]) -> None:
        self.sentences = sorted(set(sentences))
        self._wholes = set(map(letters_of, self.sentences))
        self._finder = AhoCorasick(
            sorted({one for sentence in self.sentences for one in _wordings(sentence)})
        )

    def stretches(self, text: str, letters: str | None = None) -> tuple[Stretch, ...]:
        """`letters` are the text's, for a caller that has kept them."""
        if not self.sentences:
            return ()
        letters = letters_of(text) if letters is None else letters
        if letters in self._wholes:
            return ((0, len(text)),)
        found = _find(self._finder, text, letters)
        return join_stretches(stretch for _, stretch in found) if found else ()

    def without_suggestions(self, document: Document) -> Document:
        if not (held := self.stretches(document.text)):
            return document
        inside = {index for index, span in enumerate(document.spans) if _touches(span.stretch, held)}
        links = (one for one in document.relations if one.score is None or not inside & {one.head, one.tail})
        spans = (span for index, span in enumerate(document.spans) if not span.source or index not in inside)
        return replace(document, relations=tuple(links)).with_spans(spans)


def _touches(stretch: Stretch, others: Iterable[Stretch]) -> bool:
    return any(overlap(stretch, other) for other in others)


def withhold(item: PoolText, held: Sequence[Stretch]) -> PoolText:
    """The text with nothing known, and nothing to ask, in its held-out stretches."""
    document = item.document
    # Where a span goes, the text under it must not read as having none.
    unknown = [*held, *(span.stretch for span in document.spans if _touches(span.stretch, held))]
    spans = [span for span in document.spans if not _touches(span.stretch, held)]
    document = replace(
        document.with_spans(spans),
        reviewed=tuple(gap for stretch in document.reviewed for gap in gaps(unknown, stretch)),
        tagged=tuple(gap for stretch in document.tagged for gap in gaps(unknown, stretch)),
        checked_pairs=tuple(
            pair for pair in document.checked_pairs if not any(_touches(end, held) for end in pair)
        ),
    )
    answered = tuple(window for window in item.answered if not _touches(window, unknown))
    return replace(item, document=document, declined=(*item.declined, *unknown), answered=answered)


def answers(document: Document, held: Sequence[Stretch]) -> Iterator[Document]:
    """The held-out sentences of a document that are labelled, each cut out as a document of its own."""
    for stretch in held:
        if stretch[0] < stretch[1] and document.within_reviewed(*stretch):
            crossing = [span.stretch for span in document.spans if overlap(span.stretch, stretch)]
            yield from cut(document, join_stretches([stretch, *crossing]))


def places(count: int, share: float, answered: int, answered_blind: int) -> list[int]:
    """Where blind tasks go among `count`, so that they are `share` of what people get to answer.

    A round often comes before a batch is done, so each batch goes on from what was answered. Arrears are
    made up one task a round, lest a project with no held-out set be given nothing else.
    """
    credit, found = min(share * answered - answered_blind, 1), []
    for place in range(count if share else 0):
        credit += share
        if round(credit, 6) >= 1:
            found.append(place)
            credit -= 1
    return found


def draw(pool: Sequence[PoolText], count: int, rng: np.random.Generator) -> list[Ask]:
    """Up to `count` random sentences, of which no part is labelled or waiting in any text of the pool."""
    items = open_texts(pool)
    if len(items) > _MOST_TEXTS:  # Each sentence keeps the same chance.
        items = [items[index] for index in rng.choice(len(items), _MOST_TEXTS, replace=False)]
    candidates = [(item.document, one) for item in items for one in item.open_sentences()]
    shuffled = (candidates[index] for index in rng.permutation(len(candidates)))
    touched = [
        (item.document.text, letters_of(item.document.text), stretches)
        for item in pool
        if (stretches := _touched(item))
    ]
    drawn: list[Ask] = []
    taken: set[str] = set()
    while len(drawn) < count and (batch := list(islice(shuffled, _DRAWN_AT_ONCE))):
        batch = [(one, stretch) for one, stretch in batch if _is_sentence(one.text, stretch)]
        wordings = [_wordings(document.text[start:end]) for document, (start, end) in batch]
        taken |= _found_in(touched, sorted(set().union(*wordings)))
        for (document, sentence), own in zip(batch, wordings, strict=True):
            if own and taken.isdisjoint(own) and len(drawn) < count:
                drawn.append(Ask(document.id, sentence, "blind"))
                taken |= own
    return drawn


def _is_sentence(text: str, stretch: Stretch) -> bool:
    """What is left open beside a window is a scrap, and not a whole sentence."""
    return stretch[1] - stretch[0] <= _LONGEST and all(
        edge in (0, len(text)) or text[edge - 1] == "\n" or edge in _ends(text) for edge in stretch
    )


@lru_cache(maxsize=1024)
def _ends(text: str) -> frozenset[int]:
    return frozenset(sentence_ends(text))


def _touched(item: PoolText) -> tuple[Stretch, ...]:
    document = item.document
    if not (document.is_labelled or item.declined or item.waiting):
        return ()
    pairs = (end for pair in document.checked_pairs for end in pair)
    spans = (span.stretch for span in document.spans)
    return join_stretches([*item.closed, *item.waiting, *document.tagged, *pairs, *spans])


def _found_in(touched: Sequence[tuple[str, str, Sequence[Stretch]]], wordings: Sequence[str]) -> set[str]:
    """The wordings that overlap a touched stretch somewhere."""
    finder = AhoCorasick(wordings)
    return {
        wordings[index]
        for text, letters, stretches in touched
        for index, stretch in _find(finder, text, letters)
        if _touches(stretch, stretches)
    }
