"""Commands that steer a project's models, and put them to work."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spanloop.cli.options import data_dir_option, project_option

if TYPE_CHECKING:
    from spanloop.backend.state import ModelRecord, ProjectState, Status

_IDLE_SECONDS = 60


def _state(project_id: int, data_dir: Path | None) -> "ProjectState":
    from spanloop.backend.settings import load_settings
    from spanloop.backend.state import ProjectState

    return ProjectState.find(load_settings(data_dir=data_dir).data_dir, project_id)


def _row(record: "ModelRecord", status: "Status") -> tuple[str, ...]:
    score = record.held_out
    figures = (str(score.entities), str(score.triples)) if score else ("too few to say",) * 2
    remarks = [
        "in service" * bool(status.model and status.model.version == record.version),
        "pinned" * (status.pinned == record.version),
        f"refused: {record.refused}" * bool(record.refused),
    ]
    return record.version, str(record.annotations), *figures, ", ".join(filter(None, remarks))


@click.group()
def models() -> None:
    """List a project's models, pin one, or roll back."""


@models.command("list")
@project_option
@data_dir_option
def list_(project_id: int, data_dir: Path | None) -> None:
    """Show the models that are kept, with their held-out F1 and its 95% interval."""
    from spanloop.backend import versions

    state = _state(project_id, data_dir)
    status, kept = state.status(), versions.kept(state)
    if not kept:
        click.echo(f"Project {project_id} has no model yet.")
        return
    table: list[tuple[str, ...]] = [("version", "annotations", "entity F1", "triple F1", "")]
    table += (_row(record, status) for record in status.history if record.version in kept)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def _say_pinned(record: "ModelRecord", project_id: int) -> None:
    click.echo(f"{record.version} serves until you run `spanloop models unpin --project {project_id}`.")


@models.command()
@click.argument("version")
@project_option
@data_dir_option
def pin(version: str, project_id: int, data_dir: Path | None) -> None:
    """Serve this version, even one that the gate refused. Training goes on."""
    from spanloop.backend import versions

    _say_pinned(versions.pin(_state(project_id, data_dir), version), project_id)


@models.command()
@project_option
@data_dir_option
def rollback(project_id: int, data_dir: Path | None) -> None:
    """Pin the model before the one in service."""
    from spanloop.backend import versions

    _say_pinned(versions.roll_back(_state(project_id, data_dir)), project_id)


@models.command()
@project_option
@data_dir_option
def unpin(project_id: int, data_dir: Path | None) -> None:
    """Serve the latest model that passed the gate."""
    from spanloop.backend import versions

    record = versions.unpin(_state(project_id, data_dir))
    click.echo(f"Nothing is pinned. In service: {record.version if record else 'no model yet'}.")


def _follow(state: "ProjectState") -> None:
    """Show the progress until no order is left."""
    from tqdm import tqdm

    from spanloop.backend import preannotation
    from spanloop.backend.figures import job_figures

    idle_since, said = time.monotonic(), state.status().error
    with tqdm(desc="Pre-annotating", unit=" tasks", disable=None) as bar:
        while preannotation.is_ordered(state):
            status = state.status()
            job = job_figures(state, status)
            if job["progress"] and job["progress"]["stage"] == preannotation.STAGE:
                bar.total = job["progress"]["total"]
                bar.update(max(0, job["progress"]["done"] - bar.n))
            if status.rank_tag is None:
                raise click.ClickException(status.error or f"Project {state.project_id} was disconnected.")
            if status.error not in (None, said):
                bar.write(said := status.error, file=sys.stderr)
            if job["job"] not in ("waiting", "none"):
                idle_since = time.monotonic()
            elif time.monotonic() > idle_since + _IDLE_SECONDS:
                cause = status.error or "No job has started. Is `spanloop serve` running, and a worker free?"
                raise click.ClickException(f"{cause} The order stands, and the backend will work it off.")
            time.sleep(0.2)
        bar.update((bar.total or 0) - bar.n)


@click.command()
@project_option
@data_dir_option
@click.option("--no-wait", is_flag=True, help="Return at once. `spanloop status` shows the progress.")
@click.option("--stop", is_flag=True, help="Cancel what is left.")
def preannotate(project_id: int, data_dir: Path | None, no_wait: bool, stop: bool) -> None:
    """Have the backend store a prediction for each unanswered text. It goes on after Ctrl-C."""
    from spanloop.backend import preannotation

    state = _state(project_id, data_dir)
    if stop:
        click.echo("Stopped." if preannotation.is_ordered(state) else "Nothing is being pre-annotated.")
        preannotation.cancel(state)
        return
    preannotation.order(state)
    if no_wait:
        click.echo(f"The backend will pre-annotate project {project_id}.")
        return
    _follow(state)
    run = state.status().preannotation
    if run is None or run.done < run.total:
        raise click.ClickException("Someone has stopped the pre-annotation.")
    click.echo(
        f"Added predictions to {run.added} tasks; {run.done - run.added - run.refused} had them already."
    )
    if run.refused:
        raise click.ClickException(
            f"Label Studio refused {run.refused} predictions. See its log, and run this again."
        )


COMMANDS = (models, preannotate)
