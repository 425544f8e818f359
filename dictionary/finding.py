"""Finding terms in text, whatever their case and width."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from ahocorasick_rs import AhoCorasick, Implementation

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


def name_key(name: str) -> str:
    """What all spellings of a name share, however many spaces came along."""
    return " ".join(fold(name).split())


def may_occur_in(texts: Iterable[str]) -> Callable[[str], bool]:
    """A quick test that every folded term in the texts passes, and most others fail.

    Sifting a million terms with it takes a fraction of the time and memory of a `Finder` for them.
    """
    pieces = {text[start : start + 3] for text in map(fold, texts) for start in range(len(text))}
    pieces |= {piece[:length] for piece in pieces for length in (1, 2)}
    return lambda term: term[:3] in pieces and term[-3:] in pieces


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
