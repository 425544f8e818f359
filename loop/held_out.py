"""The honest score: how a model does on held-out sentences, and whether it is clearly worse than another."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from spanloop.corpus import Document
from spanloop.corpus.scoring import Score, evaluate
from spanloop.loop.insight.claims import claims_of

# With fewer sentences, or fewer true entities or triples, a bootstrap's interval is itself unreliable.
FEWEST_TEXTS = 20
FEWEST_LABELS = 20
_RESAMPLES = 2000
_TAILS = (0.025, 0.975)
_PARTS = ("entities", "triples")


class Measure(BaseModel):
    """Entities or triples, counted."""

    correct: int
    predicted: int
    gold: int
    per_label: dict[str, tuple[int, int, int]] = {}  # correct, predicted, gold
    # F1's 95% interval. None: too few to say.
    interval: tuple[float, float] | None = None

    @property
    def score(self) -> Score:
        per_label = {label: Score(*counts) for label, counts in self.per_label.items()}
        return Score(self.correct, self.predicted, self.gold, per_label)

    def __str__(self) -> str:
        if self.interval is None:
            return "too few to say"
        return f"{100 * self.score.f1:.1f} ({100 * self.interval[0]:.1f}-{100 * self.interval[1]:.1f})"


class HeldOutScore(BaseModel):
    texts: int
    exact: int  # the texts whose prediction would have needed no edit
    entities: Measure
    triples: Measure


def _counts(score: Score) -> tuple[int, int, int]:
    return score.correct, score.predicted, score.gold


def _tally(gold: Sequence[Document], predicted: Sequence[Document]) -> NDArray[np.int64]:
    """[entities and triples, texts, 3]: correct, predicted and gold."""
    reports = (evaluate([truth], [guess]) for truth, guess in zip(gold, predicted, strict=True))
    rows = [(_counts(report.entities), _counts(report.triples)) for report in reports]
    return np.array(rows, dtype=np.int64).reshape(len(gold), 2, 3).swapaxes(0, 1)


def _resampled_f1(counts: NDArray[np.int64]) -> NDArray[np.float64] | None:
    """[resamples], from [texts, 3]. Whole texts are drawn, and the same ones for every model."""
    texts = len(counts)
    if texts < FEWEST_TEXTS or counts[:, 2].sum() < FEWEST_LABELS:
        return None
    times_drawn = np.random.default_rng(0).multinomial(texts, np.full(texts, 1 / texts), _RESAMPLES)
    correct, predicted, gold = (times_drawn @ counts).T
    f1: NDArray[np.float64] = 2 * correct / np.maximum(predicted + gold, 1)
    return f1


def _measure(score: Score, counts: NDArray[np.int64]) -> Measure:
    resampled = _resampled_f1(counts)
    return Measure(
        correct=score.correct,
        predicted=score.predicted,
        gold=score.gold,
        per_label={label: _counts(one) for label, one in score.per_label.items()},
        interval=None if resampled is None else tuple(np.quantile(resampled, _TAILS).tolist()),
    )


def score_held_out(gold: Sequence[Document], predicted: Sequence[Document]) -> HeldOutScore:
    report, tally = evaluate(gold, predicted), _tally(gold, predicted)
    return HeldOutScore(
        texts=len(gold),
        exact=int((tally == tally[..., :1]).all(axis=(0, 2)).sum()),
        entities=_measure(report.entities, tally[0]),
        triples=_measure(report.triples, tally[1]),
    )


def clearly_worse(
    gold: Sequence[Document], candidate: Sequence[Document], incumbent: Sequence[Document]
) -> str | None:
    """Why the candidate's predictions are worse beyond chance, by a paired bootstrap; else None."""
    for part, new, old in zip(_PARTS, _tally(gold, candidate), _tally(gold, incumbent), strict=True):
        new_f1s, old_f1s = _resampled_f1(new), _resampled_f1(old)
        if new_f1s is not None and old_f1s is not None and np.quantile(new_f1s - old_f1s, _TAILS[1]) < 0:
            new_f1, old_f1 = (100 * Score(*counts.sum(axis=0).tolist()).f1 for counts in (new, old))
            return f"F1 on {part} fell from {old_f1:.1f} to {new_f1:.1f} on {len(gold)} held-out sentences"
    return None


def _claims(documents: Sequence[Document]) -> set[Hashable]:
    return {(index, claim) for index, document in enumerate(documents) for claim in claims_of(document)}


def prediction_change(before: Sequence[Document], after: Sequence[Document]) -> float | None:
    """Of the entities and triples that either model predicts, the share that only one does."""
    old, new = _claims(before), _claims(after)
    return len(old ^ new) / len(old | new) if old or new else None
