"""`spanloop doctor` and `spanloop tidy`."""

import json
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spanloop.cli.models import prepare_for_torch
from spanloop.cli.options import data_dir_option, project_option
from spanloop.cli.reading import counted
from spanloop.corpus import SpanloopError

if TYPE_CHECKING:
    from spanloop.backend.checkup import Finding
    from spanloop.backend.tidying import Litter

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red", "not checked": None}
_IDS_SHOWN = 20


def _show(finding: "Finding") -> None:
    outcome = click.style(f"{finding.outcome:13}", fg=_COLOURS[finding.outcome])
    click.echo(f"{outcome}{finding.check}: {finding.message}")
    if finding.fix:
        click.echo(f"{'':13}Fix: {finding.fix}")


@click.command()
@click.option(
    "--project", "project_id", type=click.IntRange(min=1), metavar="N", help="Check this project too."
)
@click.option(
    "--backend-url", help="The backend's address from here.  [default: SPANLOOP_HOST and SPANLOOP_PORT]"
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON list.")
@data_dir_option
def doctor(project_id: int | None, backend_url: str | None, as_json: bool, data_dir: Path | None) -> None:
    """Check each link between Label Studio and spanloop, and name the fix.

    Run it where the backend runs, with the same variables. It changes nothing, and exits with 1 on a fault.
    """
    prepare_for_torch()
    from spanloop.backend.doctor import examine

    findings = examine(project_id, data_dir, backend_url, (lambda _: None) if as_json else _show)
    faults = [finding.check for finding in findings if finding.outcome == "fault"]
    if as_json:
        click.echo(json.dumps([finding._asdict() for finding in findings], ensure_ascii=False))
    else:
        click.echo(f"\nTo mend, in this order: {', '.join(faults)}." if faults else "\nNo fault found.")
    if faults:
        raise SystemExit(1)


def _amount(litter: "Litter") -> str:
    tasks = counted(len(litter.windows), "unanswered task")
    return f"{tasks} and {counted(litter.prediction_count, 'old prediction')}"


def _describe(litter: "Litter", *, every_id: bool) -> None:
    click.echo(f"Project {litter.project_id}: {_amount(litter)} can go.")
    for name, ids in (
        ("Tasks", sorted(litter.windows)),
        ("Only old predictions of tasks", sorted(litter.predictions)),
    ):
        shown = ids if every_id else ids[:_IDS_SHOWN]
        if ids:
            more = f" and {len(ids) - len(shown):,} more, which --dry-run lists" if shown != ids else ""
            click.echo(f"  {name}: {', '.join(map(str, shown))}{more}")
    if litter.kept:
        click.echo(
            f"  Unanswered tasks that stay: {', '.join(f'{n:,} {why}' for why, n in litter.kept.items())}"
        )


@click.command()
@project_option
@click.option("--dry-run", is_flag=True, help="Only show what would be removed.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@click.option(
    "--idle-hours",
    type=click.IntRange(0, 100_000),
    default=24,
    show_default=True,
    help="How long a task that someone opened must have lain still. Give 0 only while nobody is labelling.",
)
@data_dir_option
def tidy(project_id: int, dry_run: bool, yes: bool, idle_hours: int, data_dir: Path | None) -> None:
    """Remove stale unanswered windows and old predictions.

    Your own tasks stay, and so do the queue and predictions that are not spanloop's. A task with an
    annotation or a draft is never touched.
    """
    from tqdm import tqdm

    from spanloop.backend.settings import load_settings
    from spanloop.backend.state import ProjectState
    from spanloop.backend.studio import Studio
    from spanloop.backend.tidying import Tidier

    settings = load_settings(data_dir=data_dir)
    studio, state = Studio.configured(settings), ProjectState.find(settings.data_dir, project_id)
    # The folder says which tasks are in the queue, so it must be this very project's.
    if studio.project(project_id).uid != state.uid:
        raise SpanloopError(
            f"Project {project_id} at {studio.url} is not the one in {settings.data_dir}. "
            "Give the backend's LABEL_STUDIO_URL and --data-dir."
        )
    tidier = Tidier(studio, state, timedelta(hours=idle_hours))
    found = tidier.survey()
    for litter in found:
        _describe(litter, every_id=dry_run)
    found = [litter for litter in found if litter.windows or litter.predictions]
    if dry_run or not found:
        click.echo("Nothing was removed.")
        return
    if not yes:
        click.confirm("Remove them?", abort=True)
    for planned in found:
        if state.is_busy():
            click.echo("Waiting for the project's running job to end.", err=True)
        total = len(planned.windows) + len(planned.predictions)
        with tqdm(desc="Removing", total=total, unit=" tasks", delay=1, leave=False, disable=None) as bar:
            removed = tidier.remove(planned, bar.update)
        spared = len(planned.windows) - len(removed.windows)
        changed = f" Kept {spared:,} that changed meanwhile." if spared else ""
        click.echo(f"Project {planned.project_id}: removed {_amount(removed)}.{changed}")


COMMANDS = (doctor, tidy)
