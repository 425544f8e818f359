"""A project's figures, for its page, `spanloop status` and /metrics. Only small stored records are read."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spanloop.backend import preannotation
from spanloop.backend.records import Dismissed, Review, Tally, Work
from spanloop.backend.state import ModelRecord, ProjectState, Status
from spanloop.corpus.scoring import Score
from spanloop.loop.held_out import FEWEST_LABELS, FEWEST_TEXTS, HeldOutScore, Measure
from spanloop.loop.insight.advice import HORIZON, Point, advise
from spanloop.loop.insight.people import Rate, accepts_too_many

# Plain JSON. Rates run from 0 to 1, and are None where there are too few cases to say.
Figures = dict[str, Any]

_FEWEST_OF_A_LABEL = 10
_PROGRESS = re.compile(r"(?P<stage>.*) (?P<done>[0-9]+)/(?P<total>[0-9]+)")


def _score(score: Score, *, is_enough: bool) -> Figures:
    rates = {name: getattr(score, name) if is_enough else None for name in ("f1", "precision", "recall")}
    return rates | {"correct": score.correct, "predicted": score.predicted, "gold": score.gold}


def _measure(measure: Measure) -> Figures:
    return _score(measure.score, is_enough=measure.interval is not None) | {"interval": measure.interval}


def _held_out(score: HeldOutScore | None, parts: Sequence[str], *, per_label: bool = False) -> Figures | None:
    if score is None:
        return None
    figures: Figures = {"texts": score.texts, "entities": None, "triples": None}
    for part in parts:
        measure: Measure = getattr(score, part)
        figures[part] = _measure(measure)
        if per_label:
            figures[part]["per_label"] = {
                label: _score(one, is_enough=one.gold >= _FEWEST_OF_A_LABEL)
                for label, one in measure.score.per_label.items()
            }
    return figures


def _model(record: ModelRecord, parts: Sequence[str]) -> Figures:
    return {
        **record.model_dump(include={"version", "annotations", "tasks", "characters", "changed", "refused"}),
        "trained_at": record.trained_at.isoformat(),
        "held_out": _held_out(record.held_out, parts),
    }


def _advice(history: Sequence[ModelRecord], part: str) -> Figures:
    curve = []
    for record in history:
        if record.held_out and (measure := getattr(record.held_out, part)).interval:
            low, high = measure.interval
            curve.append(Point(record.tasks, measure.score.f1, record.changed, (high - low) / (2 * 1.96)))
    advice = advise(curve)
    unscored = f"A score needs {FEWEST_TEXTS} answered blind tasks, with {FEWEST_LABELS} {part} among them."
    return {
        "verdict": advice.verdict,
        "reason": advice.reason if curve else unscored,
        "measure": part,
        "tasks": HORIZON,
        "gain": advice.gain and advice.gain._asdict(),
        "changed": advice.changed,
    }


def _work(work: Work, score: HeldOutScore | None) -> Figures:
    exact = Rate(score.exact, score.texts) if score else Rate()
    precision = Rate(score.entities.correct, score.entities.predicted) if score else Rate()

    def tally(one: Tally) -> Figures:
        return {
            **one.model_dump(exclude={"accepted", "confirmed"}),
            "accepted_unchanged": one.accepted.value,
            "tasks_with_suggestions": one.accepted.cases,
            "confirmed_unchanged": one.confirmed.value,
            "confirm_tasks": one.confirmed.cases,
            "accepts_too_many": accepts_too_many(one.accepted, exact, precision),
        }

    return {
        "work": work.total and tally(work.total),
        "annotators": list(map(tally, work.annotators)),
        "kinds": list(map(tally, work.kinds)),
        "exact_on_blind": exact.value,
        "agreement": [
            one.model_dump(exclude={"spans", "triples"})
            | {"span_f1": one.spans.value, "triple_f1": one.triples.value}
            for one in work.agreement
        ],
    }


def job_figures(state: ProjectState, status: Status) -> Figures:
    is_busy = state.is_busy()
    found = _PROGRESS.fullmatch(status.activity) if is_busy else None
    return {
        "job": status.activity if is_busy else "waiting" if state.has_work() else "none",
        "progress": found and {"stage": found[1], "done": int(found[2]), "total": int(found[3])},
    }


def project_figures(state: ProjectState) -> Figures:
    status, work, review = state.status(), Work.read(state), Review.read(state)
    parts = ("entities", "triples") if state.config().relations else ("entities",)
    model = status.model
    score = model.held_out if model else None
    return {
        "project": state.project_id,
        "title": status.title,
        "connected": status.rank_tag is not None,
        "companion": status.companion and status.companion.project_id,
        **job_figures(state, status),
        "rounds": status.rounds,
        "annotations": status.annotations,
        "queued_windows": status.waiting,
        "preannotating": preannotation.is_ordered(state),
        "preannotation": status.preannotation
        and status.preannotation.model_dump(exclude={"order", "last_task"}),
        "held_out_texts": status.held_out_texts,
        "model": model and model.version,
        "model_folder": model and str(state.model_path(model.version)),
        "encoder": model and model.encoder,
        "pinned": status.pinned,
        "held_out": _held_out(score, parts, per_label=True),
        "advice": _advice(status.passed, parts[-1]),
        "models": [_model(record, parts) for record in status.history],
        **_work(work, score),
        "review": {
            "items": len(review.open_items(Dismissed.read(state))) + review.more,
            "labelled_texts": work.labelled_texts,
            "cross_validated_texts": work.cross_validated_texts,
            "cross_validated_at": work.cross_validated_at and work.cross_validated_at.isoformat(),
        },
        "notes": [f"{count} {note}" for note, count in status.notes.items()],
        "error": status.error,
    }


def current_projects(data_dir: Path) -> list[ProjectState]:
    """One for each id: the one that its address names."""
    ids = sorted({state.project_id for state in ProjectState.all(data_dir)})
    states = (ProjectState.find(data_dir, project_id) for project_id in ids)
    return [state for state in states if state.registration()]
