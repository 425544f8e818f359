"""Figures and users' text as the pages, the metrics and `spanloop status` show them."""

import re

TOO_FEW = "too few to say"
# Control characters, halves of surrogate pairs, and the marks that reorder the text around them.
_UNSEEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def visible(text: str) -> str:
    return _UNSEEN.sub(lambda found: f"<U+{ord(found[0]):04X}>", text)


def points(share: float) -> str:
    return f"{100 * share:.1f}"


def percent(share: float | None) -> str:
    return TOO_FEW if share is None else f"{share:.0%}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours:,} h {minutes:02} min" if hours else f"{minutes} min"
