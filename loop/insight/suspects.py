"""Likely label errors, likeliest first."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from spanloop.corpus import Document
from spanloop.corpus.document import overlap
from spanloop.dictionary import Dictionary
from spanloop.loop.insight.claims import Claim, Verdicts
from spanloop.loop.insight.opinions import Opinion
from spanloop.loop.insight.witnesses import (
    AnnotatorWitness,
    DictionaryWitness,
    DirectionWitness,
    Evidence,
    ModelWitness,
    PairWitness,
)

Fault = Literal["wrong", "missing", "mislabelled", "boundary", "reversed", "misdirected"]

# Log-odds against a label, from which it is worth a look: 4 to 1.
_WORTH_A_LOOK = 1.39
# The model has learned from the same labels that the other witnesses count.
_BESIDE_THE_MODEL = 0.5
# Where a name ends is often a matter of taste, and all agree that the entity is there.
_BOUNDARY = 0.5


@dataclass(frozen=True)
class Suspect:
    document: Document
    fault: Fault
    labelled: Claim | None  # None for what is missing
    proposed: Claim | None  # None for what should simply go
    strength: float
    evidence: tuple[Evidence, ...]

    @property
    def claim(self) -> Claim:
        claim = self.labelled or self.proposed
        assert claim is not None
        return claim


def _weigh(evidence: Sequence[Evidence]) -> float:
    counted = _BESIDE_THE_MODEL if any(one.source == "model" for one in evidence) else 1.0
    return sum(one.weight * (1.0 if one.source in ("model", "annotator") else counted) for one in evidence)


def _replaces(proposed: Claim, labelled: Claim) -> Fault | None:
    """The one slip that would have turned the proposed label into the present one."""
    if proposed.is_link != labelled.is_link:
        return None
    if proposed.stretches == labelled.stretches:
        return "mislabelled"
    if not labelled.is_link:
        return "boundary" if overlap(proposed.head, labelled.head) else None
    if proposed.stretches == labelled.stretches[::-1]:
        return "reversed" if proposed.label == labelled.label else "mislabelled"
    shares_an_end = proposed.head == labelled.head or proposed.tail == labelled.tail
    return "misdirected" if shares_an_end and proposed.label == labelled.label else None


def _suspects_in(document: Document, evidence: Iterable[Evidence]) -> Iterator[Suspect]:
    about: defaultdict[Claim, list[Evidence]] = defaultdict(list)
    for one in evidence:
        about[one.claim].append(one)
    verdicts = Verdicts(document)
    doubted: dict[Claim, float] = {}
    wanted: dict[Claim, float] = {}
    for claim, heard in about.items():
        weight = _weigh(heard)
        if weight < 0 and verdicts.on(claim):
            doubted[claim] = -weight
        elif weight > 0 and verdicts.on(claim) is False:
            wanted[claim] = weight

    for labelled, doubt in sorted(doubted.items(), key=lambda pair: -pair[1]):
        faults = {claim: slip for claim in wanted if (slip := _replaces(claim, labelled))}
        # Two links that share an end are often unrelated, so each must be suspect by itself.
        rivals = [
            claim
            for claim, slip in faults.items()
            if slip != "misdirected" or min(doubt, wanted[claim]) >= _WORTH_A_LOOK
        ]
        if rivals:
            proposed = max(rivals, key=lambda claim: (faults[claim] != "misdirected", wanted[claim]))
            weaker, stronger = sorted((doubt, wanted.pop(proposed)))
            fault, on_both = faults[proposed], (*about[labelled], *about[proposed])
            strength = (stronger + weaker / 2) * (_BOUNDARY if fault == "boundary" else 1)
            yield Suspect(document, fault, labelled, proposed, strength, on_both)
        else:
            yield Suspect(document, "wrong", labelled, None, doubt, tuple(about[labelled]))
    for claim, weight in wanted.items():
        # A term within or across a sound label is no error, unless a person drew it.
        if (
            claim.is_link
            or any(one.source == "annotator" for one in about[claim])
            or not any(overlap(claim.head, span.stretch) for span in document.spans)
        ):
            yield Suspect(document, "missing", None, claim, weight, tuple(about[claim]))


def find_suspects(
    documents: Sequence[Document],
    *,
    opinions: Mapping[str, Opinion] | None = None,
    dictionary: Dictionary | None = None,
    versions: Mapping[str, Mapping[str, Document]] | None = None,
    held_out: Sequence[Document] = (),
) -> list[Suspect]:
    """Rank the labels that other evidence contradicts, and those that it misses.

    `opinions` are from `cross_validate`. `dictionary` defaults to the one that the documents teach.
    `versions` holds, by text and then by name, each annotator's own labels. Only annotators are heard
    on `held_out` documents: mending just what the model disputes would flatter its score.
    """
    people = AnnotatorWitness(versions or {})
    model = ModelWitness(documents, opinions or {})
    others = (
        DictionaryWitness(documents, dictionary),
        DirectionWitness(documents),
        PairWitness(documents),
        people,
    )
    found: list[Suspect] = []
    for document in documents:
        heard = [one for witness in others for one in witness.evidence(document)]
        raised = (one.claim for one in heard if one.source == "pairs")
        found += _suspects_in(document, chain(model.evidence(document, raised), heard))
    for document in held_out:
        found += _suspects_in(document, people.evidence(document))
    return sorted((one for one in found if one.strength >= _WORTH_A_LOOK), key=lambda one: -one.strength)
