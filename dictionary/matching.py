"""Finding terms in text."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from ahocorasick_rs import AhoCorasick, Implementation

from spanloop.corpus.document import Span
from spanloop.dictionary.entries import Entry, recurrence_precision

# Scripts in which a term may touch its neighbours. Korean has spaces, but joins particles to nouns.
_UNSPACED = re.compile(
    "CJK|IDEOGRAPHIC|HIRAGANA|KATAKANA|BOPOMOFO|HANGUL|THAI|LAO|KHMER|MYANMAR|TIBETAN|VARIATION"
)


class _Folding(dict[int, str]):
    """A table for str.translate that fills as characters are met."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if character.isspace():
            folded = " "
        elif unicodedata.category(character) == "Cs":
            folded = "\ufffd"  # the matcher takes only what UTF-8 can hold
        elif (plain := unicodedata.normalize("NFKC", character)) != character and len(plain) == 1:
            folded = self[ord(plain)]
        else:
            folded = character.casefold() if len(character.casefold()) == 1 else character.lower()[0]
        self[code] = folded
        return folded


# Word processors change apostrophes and hyphens as people type.
_FOLDING = _Folding(dict.fromkeys(map(ord, "‘’"), "'") | dict.fromkeys(map(ord, "‐‑–−"), "-"))


def fold(text: str) -> str:
    """The text without differences of case, width or kind of space, one character for each."""
    return text.translate(_FOLDING)


@cache
def _is_word_part(character: str) -> bool:
    is_letter = character.isalnum() or unicodedata.category(character).startswith("M")
    return is_letter and not _UNSPACED.search(unicodedata.name(character, "CJK"))


def _splits_word(text: str, position: int) -> bool:
    return 0 < position < len(text) and _is_word_part(text[position - 1]) and _is_word_part(text[position])


class Finder:
    """Finds every occurrence of some folded terms, nested ones too, that splits no word."""

    def __init__(self, terms: Sequence[str]) -> None:
        # The library's default for short lists, a DFA, is slow to build.
        self._automaton = AhoCorasick(
            terms, store_patterns=False, implementation=Implementation.ContiguousNFA
        )

    def find(self, text: str) -> Iterator[tuple[int, int, int]]:
        """Yield (term's index, start, end)."""
        for index, start, end in self._automaton.find_matches_as_indexes(fold(text), overlapping=True):
            if not _splits_word(text, start) and not _splits_word(text, end):
                yield index, start, end


class Dictionary:
    """Suggests the trusted entries that are not blocked. A term with several labels gets its best.

    The terms of `base` are suggested too, and keep their labels. A long list that seldom changes
    is thus built once, however often the learned entries do.
    """

    def __init__(self, entries: Iterable[Entry], *, base: "Dictionary | None" = None) -> None:
        self._base = base
        entries = list(entries)
        prior = recurrence_precision(entries)
        blocked = {(fold(entry.term), entry.label) for entry in entries if entry.origin == "blocked"}

        def rank(entry: Entry) -> tuple[float, str]:
            return -entry.score(prior), entry.label

        best: dict[str, Entry] = {}
        for entry in entries:
            term = fold(entry.term)
            if not entry.is_trusted or not term.strip():
                continue
            if (term, "") in blocked or (term, entry.label) in blocked:
                continue
            rival = best.get(term)
            if rival is None or rank(entry) < rank(rival):
                best[term] = entry
        self._labels = [entry.label for entry in best.values()]
        self._scores = [entry.score(prior) for entry in best.values()]
        self._finder = Finder(list(best))

    def _find(self, text: str) -> Iterator[Span]:
        if self._base is not None:
            yield from self._base._find(text)
        for index, start, end in self._finder.find(text):
            yield Span(start, end, self._labels[index], self._scores[index], "dictionary")

    def match(self, text: str) -> tuple[Span, ...]:
        """Disjoint matches in text order. Of two that overlap, the longer wins, then the earlier."""
        taken = bytearray(len(text))
        spans = []
        for span in sorted(self._find(text), key=lambda span: (span.start - span.end, span.start)):
            # Longer matches came first, so none can lie strictly inside this one.
            if not taken[span.start] and not taken[span.end - 1]:
                taken[span.start : span.end] = b"\1" * (span.end - span.start)
                spans.append(span)
        return tuple(sorted(spans, key=lambda span: span.start))
