"""The sources that speak for or against a label. Each gives log-odds, so that their evidence adds up."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import log, tanh
from typing import Literal, NamedTuple

from spanloop.corpus import Document
from spanloop.corpus.document import Pair
from spanloop.dictionary import Dictionary, fold, learn
from spanloop.dictionary.entries import recurrence_precision
from spanloop.loop.insight.claims import Claim, Verdicts, claims_of
from spanloop.loop.insight.opinions import Opinion

Source = Literal["model", "dictionary", "direction", "pairs", "annotator"]

# The most that one person, or a count of other labels, can weigh: odds of 20 to 1.
_STRONGEST = 3.0
# A network is hardly more often right at 99.9% than at 99%, so its log-odds level off here.
_SUREST_MODEL = 5.0
# A user's list says what a word can be, and not that it is so in every sentence.
_OWN_TERM = 0.85
# Each entity is paired with so many of those that follow it, so that a long text costs no more for each.
_NEIGHBOURS = 4


class Evidence(NamedTuple):
    claim: Claim
    source: Source
    weight: float  # above 0 for the claim, below 0 against it
    remark: str


def _logit(chance: float) -> float:
    chance = min(max(chance, 1e-3), 1 - 1e-3)
    return log(chance / (1 - chance))


def _capped(weight: float) -> float:
    return min(max(weight, -_STRONGEST), _STRONGEST)


class ModelWitness:
    """Believed on each label as far as it has proved right there: a model doubts all that it cannot learn."""

    def __init__(self, documents: Sequence[Document], opinions: Mapping[str, Opinion]) -> None:
        self._opinions = opinions
        self._counts: Counter[tuple[str, bool, bool, bool]] = Counter()  # label, link, labelled, predicted
        for document in documents:
            verdicts = Verdicts(document)
            for claim, chance in opinions.get(document.text, {}).items():
                if (verdict := verdicts.on(claim)) is not None:
                    self._counts[claim.label, claim.is_link, verdict, chance > 0.5] += 1

    def _trust(self, claim: Claim, *, predicted: bool) -> float:
        """Its precision when it speaks for a claim, and its recall when it speaks against one."""
        hits = self._counts[claim.label, claim.is_link, True, True]
        misses = self._counts[claim.label, claim.is_link, not predicted, predicted]
        return hits / (hits + misses + 2)

    def evidence(self, document: Document, raised: Iterable[Claim] = ()) -> Iterator[Evidence]:
        """`raised` are the claims of other witnesses. An opinion leaves out the links that it rules out."""
        opinion = self._opinions.get(document.text, {})
        seen = {claim.head for claim in opinion if not claim.is_link}
        ruled_out = {claim: 0.0 for claim in raised if claim.is_link and seen.issuperset(claim.stretches)}
        for claim, chance in (ruled_out | opinion).items():
            weight = _SUREST_MODEL * tanh(_logit(chance) / _SUREST_MODEL)
            weight *= self._trust(claim, predicted=chance > 0.5)
            share = "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"
            yield Evidence(claim, "model", weight, f"the model gives it {share}")


class DictionaryWitness:
    """How a term was labelled in its other places, and what users listed it as."""

    def __init__(self, documents: Sequence[Document], dictionary: Dictionary | None) -> None:
        entries = learn(documents)
        self._entries = {(fold(entry.term), entry.label): entry for entry in entries}
        self._prior = recurrence_precision(entries)
        self._dictionary = dictionary or Dictionary(entries)

    def _from_counts(self, claim: Claim, name: str, *, labelled: bool) -> Evidence | None:
        entry = self._entries.get((fold(name.strip()), claim.label))
        if entry is None:
            return None
        # The place in question is no witness for itself.
        confirmed = entry.confirmed - labelled
        places = confirmed + max(0, entry.rejected - (not labelled))
        weight = _capped(_logit((confirmed + 2 * self._prior) / (places + 2)))
        remark = f"labelled so in {confirmed:,} of its {places:,} other places"
        return Evidence(claim, "dictionary", weight, remark) if places else None

    def evidence(self, document: Document) -> Iterator[Evidence]:
        labelled = {Claim(span.label, span.stretch): document.name(span) for span in document.spans}
        found = {claim: self._from_counts(claim, name, labelled=True) for claim, name in labelled.items()}
        labels_at = {claim.head: claim for claim in labelled}
        for match in self._dictionary.match(document.text):
            claim = Claim(match.label, match.stretch)
            if claim in labelled:
                continue
            if match.score != 1:
                found[claim] = self._from_counts(claim, document.name(match), labelled=False)
                continue
            found[claim] = Evidence(claim, "dictionary", _logit(_OWN_TERM), "it is in your own term list")
            if rival := labels_at.get(match.stretch):
                remark = "your own term list has another label"
                found[rival] = found[rival] or Evidence(rival, "dictionary", -_logit(_OWN_TERM), remark)
        return filter(None, found.values())


class DirectionWitness:
    """Which way each relation usually runs between two types of entity."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self._counts = Counter(
            (document.spans[link.head].label, link.label, document.spans[link.tail].label)
            for document in documents
            for link in document.relations
        )

    def evidence(self, document: Document) -> Iterator[Evidence]:
        for link in document.relations:
            head, tail = document.spans[link.head], document.spans[link.tail]
            along = self._counts[head.label, link.label, tail.label]
            against = self._counts[tail.label, link.label, head.label]
            if against > along:
                weight = _capped(log(against / along))
                remark = f"{against:,} of {against + along:,} such links run"
                drawn = Claim(link.label, head.stretch, tail.stretch)
                turned = Claim(link.label, tail.stretch, head.stretch)
                yield Evidence(drawn, "direction", -weight, f"{remark} the other way")
                yield Evidence(turned, "direction", weight, f"{remark} this way")


class _Setting(NamedTuple):
    """Two entities' types, and whether each takes part in a link with a third."""

    head: str
    tail: str
    is_head_linked: bool
    is_tail_linked: bool


def _judged_pairs(document: Document) -> Iterator[tuple[Pair, _Setting, set[str]]]:
    """Neighbouring entities, each way round, with the relations that people gave them."""
    spans = document.spans
    labels: defaultdict[tuple[int, int], set[str]] = defaultdict(set)
    partners: defaultdict[int, set[int]] = defaultdict(set)
    for link in document.relations:
        labels[link.head, link.tail].add(link.label)
        partners[link.head].add(link.tail)
        partners[link.tail].add(link.head)
    in_order = sorted(range(len(spans)), key=lambda index: spans[index].key)
    for position, first in enumerate(in_order, 1):
        for second in in_order[position : position + _NEIGHBOURS]:
            if not document.is_pair_decided(spans[first].stretch, spans[second].stretch):
                continue
            for head, tail in (first, second), (second, first):
                is_linked = (len(partners[end]) > (tail in partners[head]) for end in (head, tail))
                setting = _Setting(spans[head].label, spans[tail].label, *is_linked)
                yield (spans[head].stretch, spans[tail].stretch), setting, labels[head, tail]


class PairWitness:
    """Where such pairs nearly always have a relation, one that has none was probably forgotten."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self._pairs: Counter[_Setting] = Counter()
        self._links: defaultdict[_Setting, Counter[str]] = defaultdict(Counter)
        for document in documents:
            for _, setting, labels in _judged_pairs(document):
                self._pairs[setting] += 1
                self._links[setting].update(labels)

    def evidence(self, document: Document) -> Iterator[Evidence]:
        for pair, setting, labels in _judged_pairs(document):
            for label, linked in () if labels else self._links[setting].most_common(1):
                others = self._pairs[setting] - 1
                if (weight := _capped(_logit((linked + 1) / (others + 3)))) > 0:
                    remark = f"{linked:,} of {others:,} such pairs are linked so"
                    yield Evidence(Claim(label, *pair), "pairs", weight, remark)


class AnnotatorWitness:
    """What each person who saw a text said of it, on the claims where they differ."""

    def __init__(self, versions: Mapping[str, Mapping[str, Document]]) -> None:
        self._versions = versions

    def evidence(self, document: Document) -> Iterator[Evidence]:
        people = {name: Verdicts(own) for name, own in self._versions.get(document.text, {}).items()}
        if len(people) < 2:
            return
        current = claims_of(document)
        for claim in {claim: None for verdicts in people.values() for claim in verdicts.claims}:
            votes = {name: verdicts.on(claim) for name, verdicts in people.items()}
            ayes = [name for name, vote in votes.items() if vote]
            noes = [name for name, vote in votes.items() if vote is False]
            # One vote is that of the label's own author.
            lead = len(ayes) - len(noes) + (-1 if claim in current else 1)
            if noes or len(ayes) > 1:
                remark = f"marked by {', '.join(ayes)}" + (f", not by {', '.join(noes)}" if noes else "")
                yield Evidence(claim, "annotator", _STRONGEST * lead, remark)
