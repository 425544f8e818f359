"""Terms: learning them from labels, finding them in text, and merging them into suggestions."""

from spanloop.dictionary.entries import Entry, Origin
from spanloop.dictionary.facts import Fact, KnownFacts
from spanloop.dictionary.finding import fold
from spanloop.dictionary.learning import learn, terms_of
from spanloop.dictionary.matching import Dictionary
from spanloop.dictionary.merging import merge

__all__ = ["Dictionary", "Entry", "Fact", "KnownFacts", "Origin", "fold", "learn", "merge", "terms_of"]
