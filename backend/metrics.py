"""/metrics: every project's figures for Prometheus. One that is too few to say is left out."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path

from flask import Response, request
from prometheus_client import CollectorRegistry
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import choose_encoder

from spanloop.backend.figures import Figures, current_projects, project_figures
from spanloop.backend.wording import visible

_HELP = {
    "project_info": "The project's title and its model in service.",
    "connected": "Whether the project is connected.",
    "job_active": "Whether a job is running or waiting.",
    "error": "Whether the last job reported an error.",
    "rounds": "Batches of tasks that were published.",
    "annotations": "Submitted annotations.",
    "queued_tasks": "Tasks that wait in the queue.",
    "held_out_texts": "Answered sentences of the held-out set.",
    "model_trained_timestamp_seconds": "When the model in service was trained.",
    "models_refused": "Models that the gate kept out of service.",
    "f1": "F1 of the model in service on the held-out set, and the ends of its 95% interval.",
    "label_f1": "F1 of the model in service on one label.",
    "advice": "The present advice.",
    "expected_gain": "The F1 to expect from the next 500 tasks, and the ends of its 80% interval.",
    "predictions_changed_ratio": "The share of predictions that each of the last rounds changed.",
    "labelling_seconds": "Time spent on tasks, without idle tabs.",
    "accepted_unchanged_ratio": "The share of recent tasks that were submitted as suggested.",
    "confirmed_unchanged_ratio": "The share of recent confirm tasks whose relation was accepted.",
    "exact_on_blind_ratio": "The share of held-out sentences that the model gets exactly right.",
    "annotators_accepting_too_many": "Annotators who accept more than the model's record allows.",
    "lowest_agreement_f1": "F1 between the two annotators who agree least.",
    "review_items": "Items on the list of likely label errors.",
}
Sample = tuple[str, float | None, dict[str, str]]


def _score_samples(figures: Figures) -> Iterator[Sample]:
    for part in ("entities", "triples"):
        if measure := (figures["held_out"] or {}).get(part):
            values = measure["f1"], *(measure["interval"] or (None, None))
            for bound, value in zip(("estimate", "low", "high"), values, strict=True):
                yield "f1", value, {"of": part, "bound": bound}
            for label, score in measure["per_label"].items():
                yield "label_f1", score["f1"], {"of": part, "label": label}
    advice = figures["advice"]
    yield "advice", 1, {"verdict": advice["verdict"]}
    yield "predictions_changed_ratio", advice["changed"], {}
    for bound, value in (advice["gain"] or {}).items():
        yield "expected_gain", value, {"bound": bound.replace("expected", "estimate")}


def _samples(figures: Figures) -> Iterator[Sample]:
    work, models = figures["work"] or {}, figures["models"]
    trained = (one["trained_at"] for one in models if one["version"] == figures["model"])
    plain = {
        **{name: figures[name] for name in ("connected", "rounds", "annotations", "held_out_texts")},
        "job_active": figures["job"] != "none",
        "error": figures["error"] is not None,
        "queued_tasks": figures["queued_windows"],
        "model_trained_timestamp_seconds": next(
            (datetime.fromisoformat(t).timestamp() for t in trained), None
        ),
        "models_refused": sum(bool(one["refused"]) for one in models),
        "labelling_seconds": work.get("seconds"),
        "accepted_unchanged_ratio": work.get("accepted_unchanged"),
        "confirmed_unchanged_ratio": work.get("confirmed_unchanged"),
        "exact_on_blind_ratio": figures["exact_on_blind"],
        "annotators_accepting_too_many": sum(one["accepts_too_many"] for one in figures["annotators"]),
        "review_items": figures["review"]["items"],
    }
    yield "project_info", 1, {"title": figures["title"], "model": figures["model"] or ""}
    yield from ((name, value, {}) for name, value in plain.items())
    yield from _score_samples(figures)
    # Annotators' names stay out: metrics are kept for long, and seen by many.
    for part, key in (("entities", "span_f1"), ("triples", "triple_f1")):
        scores = (pair[key] for pair in figures["agreement"] if pair[key] is not None)
        yield "lowest_agreement_f1", min(scores, default=None), {"of": part}


class _Projects:
    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir

    def collect(self) -> Iterable[GaugeMetricFamily]:
        families = {name: GaugeMetricFamily(f"spanloop_{name}", text) for name, text in _HELP.items()}
        for state in current_projects(self._data_dir):
            for name, value, labels in _samples(project_figures(state)):
                if value is not None:
                    labels = {"project": str(state.project_id)} | {k: visible(v) for k, v in labels.items()}
                    families[name].add_sample(families[name].name, labels, float(value))
        return families.values()


def metrics(data_dir: Path) -> Response:
    registry = CollectorRegistry()
    registry.register(_Projects(data_dir))
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return Response(encode(registry), content_type=content_type)
