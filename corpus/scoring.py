"""Strict precision, recall and F1 for entities and triples."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from spanloop.corpus.document import Document, Span
from spanloop.corpus.errors import SpanloopError

# A label, and whatever else must agree for two entities or two triples to be the same.
_Item = tuple[str, Hashable]


@dataclass(frozen=True, slots=True)
class Score:
    """Micro-averaged counts. The rates run from 0 to 1, and are 0 where there is nothing to divide by."""

    correct: int = 0
    predicted: int = 0
    gold: int = 0
    per_label: Mapping[str, "Score"] = field(default_factory=dict)

    @property
    def precision(self) -> float:
        return self.correct / self.predicted if self.predicted else 0.0

    @property
    def recall(self) -> float:
        return self.correct / self.gold if self.gold else 0.0

    @property
    def f1(self) -> float:
        return 2 * self.correct / (self.predicted + self.gold) if self.correct else 0.0

    def to_json(self) -> dict[str, Any]:
        names = ("precision", "recall", "f1", "correct", "predicted", "gold")
        record = {name: getattr(self, name) for name in names}
        if self.per_label:
            record["per_label"] = {label: score.to_json() for label, score in self.per_label.items()}
        return record


@dataclass(frozen=True, slots=True)
class Report:
    entities: Score
    triples: Score

    def to_json(self) -> dict[str, Any]:
        return {"entities": self.entities.to_json(), "triples": self.triples.to_json()}


class _Tally:
    def __init__(self) -> None:
        self.correct: Counter[str] = Counter()
        self.wrong: Counter[str] = Counter()
        self.gold: Counter[str] = Counter()

    def add(self, gold: set[_Item], predicted: set[_Item], checkable: set[_Item]) -> None:
        self.gold.update(label for label, _ in gold)
        self.correct.update(label for label, _ in predicted & gold)
        self.wrong.update(label for label, _ in checkable - gold)

    def score(self) -> Score:
        predicted = self.correct + self.wrong
        per_label = {
            label: Score(self.correct[label], predicted[label], self.gold[label])
            for label in sorted(self.gold | predicted)
        }
        return Score(self.correct.total(), predicted.total(), self.gold.total(), per_label)


def _entities(spans: Iterable[Span]) -> set[_Item]:
    return {(span.label, span.stretch) for span in spans}


def _triples(document: Document, *, by_name: bool, decided_in: Document | None = None) -> set[_Item]:
    triples: set[_Item] = set()
    for relation in document.relations:
        head, tail = document.spans[relation.head], document.spans[relation.tail]
        if decided_in is None or decided_in.is_pair_decided(head.stretch, tail.stretch):
            ends = (document.name(head), document.name(tail)) if by_name else (head.key, tail.key)
            triples.add((relation.label, ends))
    return triples


def evaluate(
    gold: Iterable[Document], predicted: Iterable[Document], *, unplaced: Mapping[str, int] | None = None
) -> Report:
    """Score documents, paired in order.

    Offsets and types must be exact, except that the triples of a `by_name` gold document compare as
    (head name, relation, tail name). A prediction that touches no reviewed text cannot be wrong.
    `unplaced` counts, by relation, the gold triples that name something absent from their text
    (see `Notes`): no document can hold them, and they count as missed.
    """
    entities, triples = _Tally(), _Tally()
    for number, (truth, guess) in enumerate(zip_longest(gold, predicted), 1):
        if truth is None or guess is None:
            raise SpanloopError(
                f"the {'gold' if truth is None else 'predicted'} documents end after {number - 1}, but the "
                "others go on; give one prediction for each gold document, in the same order"
            )
        if truth.text != guess.text:
            raise SpanloopError(
                f"document {number} has different text in the gold (id {truth.id}) and the predictions "
                f"(id {guess.id}); predict on the gold file itself, and keep its order"
            )
        truth = truth.without_suggestions()
        seen = truth.entities_only()
        checkable = (span for span in guess.spans if seen.touches_reviewed(span.start, span.end))
        entities.add(_entities(truth.spans), _entities(guess.spans), _entities(checkable))
        triples.add(
            _triples(truth, by_name=truth.by_name),
            _triples(guess, by_name=truth.by_name),
            _triples(guess, by_name=truth.by_name, decided_in=truth),
        )
    triples.gold.update(unplaced or {})
    return Report(entities.score(), triples.score())
