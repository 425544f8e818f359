"""Between text and the tokens of formats that have no offsets."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from spanloop.corpus.document import Document, Span, Stretch

# Han, kana, and their punctuation and full-width forms: text that is written without spaces.
_UNSPACED = "\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_WORD = re.compile(rf"[^\W{_UNSPACED}]+")
_TOKEN = re.compile(rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f])+|\S")


def split_tokens(document: Document) -> list[Stretch]:
    """Chinese text by character, spaces included; other text by word, and at the edges of spans."""
    text = document.text
    if 2 * len(_UNSPACED_CHARACTER.findall(text)) > len(_WORD.findall(text)):
        return list(pairwise(range(len(text) + 1)))
    edges = {edge for span in document.spans for edge in span.stretch}
    tokens: list[Stretch] = []
    for word in _TOKEN.finditer(text):
        start, end = word.span()
        tokens += pairwise([start, *(edge for edge in range(start + 1, end) if edge in edges), end])
    return tokens


def token_range(tokens: Sequence[Stretch], span: Span) -> tuple[int, int]:
    """The index of a span's first token, and the one after its last."""
    return bisect_left(tokens, (span.start,)), bisect_left(tokens, (span.end,))


def join_tokens(tokens: Sequence[str]) -> tuple[str, list[Stretch]]:
    """The text and each token's place in it. Words get a space between them, and Chinese characters none."""
    by_character = all(len(token) == 1 or not any(map(str.isalnum, token)) for token in tokens) and any(
        token.isspace() or _UNSPACED_CHARACTER.match(token) for token in tokens
    )
    parts: list[str] = []
    stretches: list[Stretch] = []
    end = 0
    for token in tokens:
        spaced = parts and not by_character and not _UNSPACED_CHARACTER.search(parts[-1][-1:] + token[:1])
        parts.append(" " + token if spaced else token)
        end += len(parts[-1])
        stretches.append((end - len(token), end))
    return "".join(parts), stretches
