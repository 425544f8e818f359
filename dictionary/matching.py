"""The dictionary in service: which terms and facts it suggests, and where."""

import copy
from collections.abc import Container, Iterable, Iterator
from typing import Self

from spanloop.corpus.document import Document, Span
from spanloop.dictionary.entries import Entry, recurrence_precision
from spanloop.dictionary.facts import KnownFacts
from spanloop.dictionary.finding import Finder, fold
from spanloop.dictionary.merging import merge


class Dictionary:
    """Suggests the trusted entries that are not blocked. A term with several labels gets its best.

    The terms of `base` are suggested too, and keep their labels. A long list that seldom changes
    is thus built once, however often the learned entries do. Those among `entries` that have been
    dropped are taken out of it.
    """

    def __init__(
        self, entries: Iterable[Entry], *, base: "Dictionary | None" = None, facts: KnownFacts | None = None
    ) -> None:
        self._base = base
        self._taught: Container[str] = ()
        self.facts = facts or KnownFacts()
        entries = list(entries)
        prior = recurrence_precision(entries)
        blocked = {(fold(entry.term), entry.label) for entry in entries if entry.origin == "blocked"}
        self._dropped = {fold(entry.term) for entry in entries if entry.is_dropped}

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

    def beside_model(self, taught: Container[str]) -> Self:
        """The dictionary to merge with a model that was trained on these terms, as from `terms_of`."""
        beside = copy.copy(self)
        beside._taught = taught
        return beside

    def _find(self, text: str) -> Iterator[Span]:
        if self._base is not None:
            for span in self._base._find(text):
                if fold(text[span.start : span.end]) not in self._dropped:
                    yield span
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

    def merge(self, known: Document, predicted: Document | None) -> Document:
        """People's labels, then the model's, then matching terms, then known facts."""
        matches = self.match(known.text)
        return self.facts.add_to(merge(known, predicted, matches, self._taught), matches)
