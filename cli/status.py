"""`spanloop status`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from spanloop.backend.wording import TOO_FEW, duration, percent, points, visible
from spanloop.cli.options import data_dir_option, project_option

_Line = tuple[str, object]
_PLAIN = ("title", "connected", "job", "rounds", "annotations", "queued_windows", "model", "model_folder")


def _scores(figures: dict[str, Any]) -> Iterator[_Line]:
    yield "held out", f"{figures['held_out_texts']} sentences"
    for part, name in (("entities", "entity F1"), ("triples", "triple F1")):
        if measure := (figures["held_out"] or {}).get(part):
            interval = " to ".join(map(points, measure["interval"] or ()))
            yield name, f"{points(measure['f1'])} (95%: {interval})" if interval else TOO_FEW
            for label, score in measure["per_label"].items():
                f1 = TOO_FEW if score["f1"] is None else points(score["f1"])
                yield "", f"{label}: {f1} ({score['gold']} held out)"
    advice = figures["advice"]
    yield "advice", f"{advice['verdict']}. {advice['reason']}"
    if gain := advice["gain"]:
        expected, low, high = (points(gain[key]) for key in ("expected", "low", "high"))
        yield "expected gain", f"+{expected} F1 from {advice['tasks']} more tasks (80%: {low} to {high})"
    if advice["changed"] is not None:
        yield "changing", f"{percent(advice['changed'])} of predictions a round"


def _people(figures: dict[str, Any]) -> Iterator[_Line]:
    if work := figures["work"]:
        yield "time spent", duration(work["seconds"]) if work["seconds"] else "not recorded"
        yield "accepted as is", percent(work["accepted_unchanged"])
        yield "exact on blind", percent(figures["exact_on_blind"])
    for one in figures["annotators"]:
        doubt = ", more than the model's record allows" if one["accepts_too_many"] else ""
        accepted = f"accepted as is: {percent(one['accepted_unchanged'])}{doubt}"
        confirmed = f", confirmed: {percent(one['confirmed_unchanged'])}" if one["confirm_tasks"] else ""
        yield "annotator", f"{one['name']}: {one['annotations']} annotations, {accepted}{confirmed}"
    for pair in figures["agreement"]:
        spans, triples = (
            TOO_FEW if pair[f1] is None else points(pair[f1]) for f1 in ("span_f1", "triple_f1")
        )
        yield "agreement", f"{pair['first']} and {pair['second']}: span F1 {spans}, triple F1 {triples}"
    yield "to review", figures["review"]["items"]


def _lines(figures: dict[str, Any]) -> Iterator[_Line]:
    yield from ((key.replace("_", " "), figures[key]) for key in (*_PLAIN, "encoder"))
    yield from ((key, figures[key]) for key in ("pinned", "companion") if figures[key])
    if figures["models"] and (latest := figures["models"][-1])["refused"]:
        yield "refused", f"{latest['version']}: {latest['refused']}"
    if run := figures["preannotation"]:
        yield "pre-annotated", f"{run['done']} of {run['total']} tasks, by {run['version']}"
    yield from _scores(figures)
    yield from _people(figures)
    yield from (("notes", note) for note in figures["notes"])
    yield "error", figures["error"]


@click.command()
@project_option
@data_dir_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def status(project_id: int, data_dir: Path | None, as_json: bool) -> None:
    """Show a project's score, advice, queue and last error."""
    from spanloop.backend.figures import project_figures
    from spanloop.backend.settings import load_settings
    from spanloop.backend.state import ProjectState

    figures = project_figures(ProjectState.find(load_settings(data_dir=data_dir).data_dir, project_id))
    if as_json:
        # Half a surrogate pair becomes JSON's own escape for it.
        click.echo(json.dumps(figures, ensure_ascii=False).encode(errors="backslashreplace"))
        return
    for name, value in _lines(figures):
        shown = "none" if value is None else " ".join(visible(str(value)).splitlines())
        click.echo(f"{name and name + ':':16}{shown}")


COMMANDS = (status,)
