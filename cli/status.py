"""`spanloop status`."""

from pathlib import Path

import click

from spanloop.cli.options import data_dir_option, project_option


@click.command()
@project_option
@data_dir_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def status(project_id: int, data_dir: Path | None, as_json: bool) -> None:
    """Show a project's model, queue and last error."""
    import json

    from spanloop.backend.settings import load_settings
    from spanloop.backend.state import ProjectState

    state = ProjectState.find(load_settings(data_dir=data_dir).data_dir, project_id)
    found = state.status()
    facts = {
        "title": found.title,
        "connected": found.rank_tag is not None,
        "job": found.activity if state.is_busy() else "waiting" if state.has_work() else "none",
        "rounds": found.rounds,
        "annotations": found.annotations,
        "queued_windows": found.waiting,
        "model": found.model and found.model.version,
        "model_folder": found.model and str(state.model_path(found.model.version)),
        "encoder": found.model and found.model.encoder,
        "notes": [f"{count} {note}" for note, count in found.notes.items()],
        "error": found.error,
    }
    if as_json:
        click.echo(json.dumps(facts, ensure_ascii=False))
        return
    for name, value in facts.items():
        for line in value if isinstance(value, list) else ["none" if value is None else value]:
            click.echo(f"{name.replace('_', ' ') + ':':16}{line}")


COMMANDS = (status,)
