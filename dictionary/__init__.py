"""Terms: learning them from labels, finding them in text, and merging them into suggestions."""

from spanloop.dictionary.entries import Entry, Origin
from spanloop.dictionary.learning import learn
from spanloop.dictionary.matching import Dictionary, fold
from spanloop.dictionary.merging import merge

__all__ = ["Dictionary", "Entry", "Origin", "fold", "learn", "merge"]
