"""Learning terms from people's labels."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from spanloop.corpus.document import Document, Stretch
from spanloop.dictionary.entries import Entry, is_term
from spanloop.dictionary.finding import Finder, fold


def terms_of(documents: Iterable[Document]) -> frozenset[str]:
    """The folded terms that people labelled."""
    names = (one.name(span) for one in documents for span in one.spans if span.score is None)
    return frozenset(fold(name.strip()) for name in names if is_term(name))


def learn(documents: Iterable[Document], listed: Iterable[tuple[str, str]] = ()) -> list[Entry]:
    """One entry for each term and label that people used, with the evidence for it, sorted by term.

    Each labelled mention confirms its entry. Every other match counts against the entry if the
    answer there is known: it lies in reviewed text, or has another label. A match inside a longer
    labelled term is excused if that term is trusted, because the dictionary would not suggest it.

    `listed` holds users' own (term, label) pairs. They are judged in the same way, and get an entry
    once they have been, even if nobody ever confirmed them.
    """
    spellings: dict[str, str] = {}
    confirmed: defaultdict[str, Counter[str]] = defaultdict(Counter)
    labelled = []
    for document in map(Document.entities_only, documents):
        mentions: defaultdict[Stretch, set[str]] = defaultdict(set)
        for span in document.spans:
            name = document.name(span)
            if span.score is None and is_term(name):
                # A drag of the mouse often takes a space along.
                start = span.end - len(name.lstrip())
                mentions[start, start + len(name.strip())].add(span.label)
        for (start, end), labels in mentions.items():
            name = document.text[start:end]
            term = fold(name)
            spellings[term] = min(name, spellings.get(term, name))
            confirmed[term].update(labels)
        if mentions or document.reviewed:
            labelled.append((document, mentions))

    for name, label in listed:
        spellings.setdefault(fold(name), name)
        confirmed[fold(name)].setdefault(label, 0)
    terms = list(confirmed)
    finder = Finder(terms)
    # For each term, its judged matches, counted by the longer labelled terms that surround them.
    judged: defaultdict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for document, mentions in labelled:
        covering: defaultdict[int, list[Stretch]] = defaultdict(list)
        for start, end in mentions:
            for position in range(start, end):
                covering[position].append((start, end))
        for index, start, end in finder.find(document.text):
            if (start, end) not in mentions and document.within_reviewed(start, end):
                around = (fold(document.text[a:b]) for a, b in covering.get(start, ()) if end <= b)
                judged[terms[index]][tuple(around)] += 1
        for start, end in mentions:
            judged[fold(document.text[start:end])][()] += 1

    entries = []
    trusted: set[str] = set()
    for term in sorted(terms, key=len, reverse=True):
        matches = sum(times for around, times in judged[term].items() if trusted.isdisjoint(around))
        for label, times in confirmed[term].items() if matches else ():
            entries.append(Entry(spellings[term], label, times, matches - times))
            if entries[-1].is_trusted:
                trusted.add(term)
    return sorted(entries, key=lambda entry: (entry.term, entry.label))
