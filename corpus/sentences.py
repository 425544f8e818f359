"""Where sentences end."""

import re

# A full stop counts only before a capital, and not after an initial or a title, as in "E. Coli".
SENTENCE_END = re.compile(
    r"""(?:[。！？]+[”’」』）]*|(?<!\b[A-Z])(?<!\b(?:Dr|Mr|Ms|St|vs))[.!?]["')\]]*(?=\s+[A-Z]))\s*"""
)


def sentence_ends(text: str) -> list[int]:
    """The offset after each sentence and its trailing spaces."""
    return [end.end() for end in SENTENCE_END.finditer(text)]
