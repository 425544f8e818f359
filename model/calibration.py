"""Judge a network on held-out documents, and fit its scores and thresholds to them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from spanloop.corpus import Document, Span
from spanloop.model.candidates import Candidates
from spanloop.model.decoding import Calibration, Scale, likely_triples, sigmoid, span_at
from spanloop.model.labels import Labels
from spanloop.model.units import Floats

# How strongly the default weights hold against the held-out labels. A few hundred labels outweigh them.
_PRIOR = np.float64(30)
_FEWEST_LABELS = 10


@dataclass(frozen=True)
class Trials:
    """Candidates that held-out labels can confirm or refute."""

    evidence: Floats  # [trials, features]
    correct: Floats  # [trials], 0 or 1
    labelled: int  # those that were no candidates too

    def _curve(self, scale: Scale) -> tuple[Floats, Floats]:
        ranked = self.correct[np.argsort(-scale(self.evidence), kind="stable")]
        return ranked, ranked.cumsum()

    def average_precision(self, scale: Scale) -> float:
        ranked, found = self._curve(scale)
        return float((ranked * found / np.arange(1, len(found) + 1)).sum() / max(1, self.labelled))

    def fit(self, default: Scale) -> Scale:
        if self.correct.sum() < _FEWEST_LABELS:
            return default
        design = np.column_stack([self.evidence, np.ones(len(self.correct))])
        start = np.array([*default.weights, default.bias])
        prior = np.array([*[_PRIOR] * len(default.weights), _PRIOR / 10])

        def cost(weights: Floats) -> float:
            logits = design @ weights
            return float(
                (np.logaddexp(0, logits) - self.correct * logits).sum() + prior @ (weights - start) ** 2 / 2
            )

        weights = start
        for _ in range(25):  # Newton's method, with the step halved while it overshoots
            fitted = sigmoid(design @ weights)
            gradient = design.T @ (fitted - self.correct) + prior * (weights - start)
            step = np.linalg.solve((design.T * fitted * (1 - fitted)) @ design + np.diag(prior), gradient)
            weights = min((weights - step / 2**halvings for halvings in range(6)), key=cost)
        scale = Scale(tuple(weights[:-1].tolist()), float(weights[-1]))
        # With calibrated scores, F1 peaks at a threshold of half that peak (Lipton, Elkan and
        # Naryanaswamy, 2014). This is far steadier than the place of the peak in a small sample.
        _, found = self._curve(scale)
        best_f1 = float((2 * found / (np.arange(1, len(found) + 1) + self.labelled)).max())
        return replace(scale, threshold=max(0.2, best_f1 / 2))


def _trials(rows: list[tuple[Floats, bool]], labelled: int, features: int) -> Trials:
    evidence = np.array([row for row, _ in rows], dtype=np.float32).reshape(-1, features)
    return Trials(evidence, np.array([correct for _, correct in rows], dtype=np.float32), labelled)


def entity_trials(documents: Sequence[Document], found: Sequence[Candidates], labels: Labels) -> Trials:
    rows, labelled, default = [], 0, Calibration().entities
    for document, candidates in zip(map(Document.entities_only, documents), found, strict=True):
        truth = {span.key for span in document.spans if document.touches_reviewed(*span.stretch)}
        labelled += len(truth)
        for index, label in np.argwhere(default(candidates.span_evidence) > 0.01).tolist():
            span = span_at(candidates, index, labels.schema.entities[label])
            if document.touches_reviewed(*span.stretch):
                rows.append((candidates.span_evidence[index, label], span.key in truth))
    return _trials(rows, labelled, len(default.weights))


def _triple_key(document: Document, head: Span, label: str, tail: Span) -> Hashable | None:
    """What makes two triples the same, or None if nobody checked this one."""
    if not document.is_pair_decided(head.stretch, tail.stretch):
        return None
    return (
        (document.name(head), label, document.name(tail)) if document.by_name else (head.key, label, tail.key)
    )


def triple_trials(
    documents: Sequence[Document], found: Sequence[Candidates], labels: Labels, entities: Scale
) -> Trials:
    rows, labelled, default = [], 0, Calibration().triples
    for document, candidates in zip(documents, found, strict=True):
        spans, names = document.spans, labels.schema.entities
        truth = {
            _triple_key(document, spans[link.head], link.label, spans[link.tail])
            for link in document.relations
        }
        labelled += len(truth - {None})
        triples = likely_triples(document.text, candidates, entities(candidates.span_evidence), labels)
        tried: set[Hashable | None] = {None}
        scores = default(triples.evidence)
        for index in np.argsort(-scores)[: (scores > 0.01).sum()]:
            (head, tail), (head_type, relation, tail_type) = triples.ends[index], triples.signatures[index]
            key = _triple_key(
                document,
                span_at(candidates, head, names[head_type]),
                labels.schema.relations[relation],
                span_at(candidates, tail, names[tail_type]),
            )
            if key not in tried:
                tried.add(key)
                rows.append((triples.evidence[index], key in truth))
    return _trials(rows, labelled, len(default.weights))


def calibrate(
    documents: Sequence[Document], found: Sequence[Candidates], labels: Labels
) -> tuple[Calibration, float]:
    """The fitted calibration, and the network's merit: its average precision, which needs no threshold."""
    default = Calibration()
    entities = entity_trials(documents, found, labels)
    entity_scale = entities.fit(default.entities)
    triples = triple_trials(documents, found, labels, entity_scale)
    calibration = Calibration(entity_scale, triples.fit(default.triples))
    merit = entities.average_precision(calibration.entities)
    if triples.labelled:
        merit = (merit + 2 * triples.average_precision(calibration.triples)) / 3
    return calibration, merit
