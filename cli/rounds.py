"""Commands that steer a project's models."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from spanloop.cli.options import data_dir_option, project_option

if TYPE_CHECKING:
    from spanloop.backend.state import ModelRecord, ProjectState, Status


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


COMMANDS = (models,)
