"""From evidence to probabilities, and from probabilities to a document."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from spanloop.corpus import Document, Relation, Span
from spanloop.corpus.sentences import sentence_ends
from spanloop.model.analysis import Analysis
from spanloop.model.candidates import NEGLIGIBLE, Candidates
from spanloop.model.labels import Labels
from spanloop.model.units import Booleans, Floats, Integers, covering

_ANY_CHANCE = 0.02


def sigmoid(logits: Floats) -> Floats:
    probabilities: Floats = np.exp(-np.logaddexp(0, -logits))
    return probabilities


def _logit(probabilities: Floats) -> Floats:
    clipped = probabilities.clip(1e-6, 1 - 1e-6)
    logits: Floats = np.log(clipped / (1 - clipped))
    return logits


@dataclass(frozen=True)
class Scale:
    """A logistic regression from logits to a probability, and the probability worth suggesting."""

    weights: tuple[float, ...]
    bias: float = 0.0
    threshold: float = 0.5

    def __call__(self, evidence: Floats) -> Floats:
        return sigmoid(evidence @ np.array(self.weights, dtype=np.float32) + self.bias)


@dataclass(frozen=True)
class Calibration:
    """The defaults average the evidence, and serve where there are too few labels to fit any.

    So few labels make a model too sure that new things are wrong, hence the low thresholds.
    """

    entities: Scale = Scale((0.35, 0.35, 0.3), threshold=0.3)
    triples: Scale = Scale((0.5, 0.5), threshold=0.15)


@dataclass(frozen=True)
class Triples:
    ends: Integers  # [triples, 2] candidate spans
    signatures: Integers  # [triples, 3]: head type, relation, tail type
    evidence: Floats  # [triples, 2]
    steps: Floats  # [triples, 2]: the chance that both ends are entities, and that they are then linked


def _in_reach(text: str, candidates: Candidates, labels: Labels) -> Booleans:
    """[pairs, 1]: whether the two spans are near enough to be linked."""
    near = candidates.gaps() <= labels.reach
    if not labels.crosses_sentences:
        starts = candidates.offsets[candidates.spans[:, 0], 0]
        sentences = np.searchsorted(sentence_ends(text), starts, side="right")[candidates.pairs]  # [pairs, 2]
        near &= sentences[:, 0] == sentences[:, 1]
    return near[:, None]


def likely_triples(text: str, candidates: Candidates, entities: Floats, labels: Labels) -> Triples:
    """Each pair's plausible relations, with the likeliest types that the relation allows."""
    signatures = labels.signature_ids
    direct, conditional = candidates.pair_evidence.transpose(1, 0, 2)
    near = _in_reach(text, candidates, labels)
    pair, signature = np.nonzero(((direct > NEGLIGIBLE) & near)[:, signatures[:, 1]])
    (head, tail), (head_type, relation, tail_type) = candidates.pairs[pair].T, signatures[signature].T
    both = entities[head, head_type] * entities[tail, tail_type]
    order = np.argsort(-both, kind="stable")
    best = order[np.unique((pair * direct.shape[1] + relation)[order], return_index=True)[1]]
    # The direct logit knows nothing of types, so it pays where the allowed ones are not the likeliest.
    fit = both / (entities.max(1)[head] * entities.max(1)[tail]).clip(min=1e-12)
    at_once = _logit(fit * sigmoid(direct[pair, relation]))
    steps = np.stack([both, sigmoid(conditional[pair, relation])], axis=1)
    stepwise = _logit(steps.prod(1))
    evidence = np.stack([at_once, at_once if labels.decoder == "roles" else stepwise], axis=1)
    return Triples(candidates.pairs[pair[best]], signatures[signature[best]], evidence[best], steps[best])


def span_at(candidates: Candidates, index: int, label: str) -> Span:
    first, last = candidates.spans[index]
    return Span(int(candidates.offsets[first, 0]), int(candidates.offsets[last, 1]), label)


class _Layout:
    """The chosen spans. Two share text only if their types were seen to, and both are likelier than not."""

    def __init__(self, candidates: Candidates, entities: Floats, labels: Labels) -> None:
        self._candidates, self._entities, self._labels = candidates, entities, labels
        self.chosen: set[tuple[int, int]] = set()  # (candidate span, type)
        self._at_unit: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def _units(self, span: int) -> range:
        first, last = self._candidates.spans[span]
        return range(first, last + 1)

    def _compatible(self, one: tuple[int, int], other: tuple[int, int]) -> bool:
        names = self._labels.schema.entities
        likely = min(self._entities[one], self._entities[other]) > 0.5
        return one == other or bool(likely and self._labels.may_overlap(names[one[1]], names[other[1]]))

    def add(self, *entities: tuple[int, int]) -> bool:
        """Add all of them, or none."""
        new = [entity for entity in dict.fromkeys(entities) if entity not in self.chosen]
        for entity in new:
            units = self._units(entity[0])
            rivals = {other for unit in units for other in self._at_unit[unit]}
            rivals.update(other for other in new if self._units(other[0])[0] in units)
            if not all(self._compatible(entity, other) for other in rivals):
                return False
        for entity in new:
            self.chosen.add(entity)
            for unit in self._units(entity[0]):
                self._at_unit[unit].append(entity)
        return True


def decode(document: Document, candidates: Candidates, labels: Labels, calibration: Calibration) -> Analysis:
    """Fill an empty document. A likely triple brings its two spans along."""
    entities = calibration.entities(candidates.span_evidence)
    triples = likely_triples(document.text, candidates, entities, labels)
    scores = calibration.triples(triples.evidence)
    layout = _Layout(candidates, entities, labels)
    threshold = 0.0 if labels.decoder == "roles" else calibration.triples.threshold
    links = []
    for index in _ranked(scores, threshold):
        (head, tail), (head_type, relation, tail_type) = triples.ends[index], triples.signatures[index]
        if layout.add((head, head_type), (tail, tail_type)):
            links.append(((head, head_type), (tail, tail_type), relation, scores[index]))
    for index in _ranked(entities.ravel(), calibration.entities.threshold):
        layout.add(divmod(index, entities.shape[1]))

    chosen = sorted(layout.chosen, key=lambda entity: (*candidates.spans[entity[0]], entity[1]))
    position = {entity: index for index, entity in enumerate(chosen)}
    spans = (
        replace(
            span_at(candidates, span, labels.schema.entities[label]),
            score=float(entities[span, label]),
            source="model",
        )
        for span, label in chosen
    )
    relations = (
        Relation(position[head], position[tail], labels.schema.relations[relation], float(score))
        for head, tail, relation, score in links
    )
    likely = scores > _ANY_CHANCE
    places = candidates.offsets[candidates.spans, [0, 1]]  # [spans, 2] in characters
    return Analysis(
        replace(document, spans=tuple(spans), relations=_in_order(relations)),
        candidates.offsets,
        candidates.marginals,
        candidates.path_logs,
        np.column_stack([places[triples.ends[likely]].reshape(-1, 4), triples.signatures[likely, 1]]),
        np.column_stack([scores[likely], triples.steps[likely]]).astype(np.float32),
    )


def _ranked(scores: Floats, threshold: float) -> list[int]:
    above = np.flatnonzero(scores >= threshold)
    ranked: list[int] = above[np.argsort(-scores[above], kind="stable")].tolist()
    return ranked


def decode_links(document: Document, candidates: Candidates, labels: Labels, above: float) -> Document:
    """Replace a document's relations, given the candidates for its own spans."""
    at_place = defaultdict(list)
    for index, span in enumerate(document.spans):
        at_place[covering(candidates.offsets, *span.stretch)].append(index)
    members = [at_place[first, last] for first, last in candidates.spans.tolist()]
    signatures = set(labels.signatures)
    scores = sigmoid(candidates.pair_evidence[:, 1])
    relations = [
        Relation(head, tail, labels.schema.relations[relation], float(scores[pair, relation]))
        for pair, relation in np.argwhere(
            (scores > above) & _in_reach(document.text, candidates, labels)
        ).tolist()
        for head in members[candidates.pairs[pair, 0]]
        for tail in members[candidates.pairs[pair, 1]]
        if (document.spans[head].label, labels.schema.relations[relation], document.spans[tail].label)
        in signatures
    ]
    return replace(document, relations=_in_order(relations))


def _in_order(relations: Iterable[Relation]) -> tuple[Relation, ...]:
    return tuple(sorted(relations, key=lambda relation: (relation.head, relation.tail, relation.label)))
