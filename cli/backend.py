"""Commands that run the backend and tie it to projects."""

import json
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from spanloop.cli.options import data_dir_option, project_option

_ADOPTION_SECONDS = 60


@click.command()
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="The port to listen on.  [default: 9090]")
@data_dir_option
@click.option("--encoder", help="A hub id or a folder.  [default: by the language of the labelled text]")
def serve(host: str | None, port: int | None, data_dir: Path | None, encoder: str | None) -> None:
    """Run the ML backend."""
    from spanloop.backend import server
    from spanloop.backend.settings import load_settings

    server.serve(load_settings(host=host, port=port, data_dir=data_dir, encoder=encoder))


@click.command()
@data_dir_option
@click.option(
    "--shards-only",
    is_flag=True,
    help="Only help to encode and score. For other hosts than the server's: it opens no database.",
)
def worker(data_dir: Path | None, shards_only: bool) -> None:
    """Run the backend's jobs from the Redis at REDIS_URL."""
    from spanloop.backend.runners import log_with_time
    from spanloop.backend.settings import load_settings
    from spanloop.backend.worker import work

    log_with_time()
    work(load_settings(data_dir=data_dir), shards_only=shards_only)


@click.command()
@project_option
@click.option(
    "--backend-url", help="The backend's address as Label Studio reaches it.  [default: this machine]"
)
@click.option("--extra-params", metavar="JSON", help="The project's options, such as '{\"top_k\": 100}'.")
@click.option(
    "--companion",
    "companion_id",
    type=click.IntRange(min=1),
    metavar="N",
    help="An empty project that is to receive the confirm and relations tasks.",
)
def connect(
    project_id: int, backend_url: str | None, extra_params: str | None, companion_id: int | None
) -> None:
    """Connect a project to the running backend."""
    from spanloop.backend import companion, connection
    from spanloop.backend.labeling import parse_config
    from spanloop.backend.settings import load_settings, parse_options, read_extra_params
    from spanloop.backend.studio import Studio

    settings = load_settings()
    studio = Studio.configured(settings)
    project = studio.project(project_id)
    parse_config(project.label_config)
    backends = connection.our_backends(studio, project_id)
    companion.refuse_companion(project, backends)
    given = read_extra_params(backends[0].extra_params if backends and extra_params is None else extra_params)
    if companion_id:
        given["companion"] = companion_id
        extra_params = json.dumps(given)
    options = parse_options(given)
    if options.companion:
        companion.check(studio, project, options.companion)
    url = backend_url or f"http://127.0.0.1:{settings.port}"
    connection.add_backend(studio, project_id, url, settings, extra_params=extra_params)

    deadline = time.monotonic() + _ADOPTION_SECONDS
    project_ids = [project_id, options.companion] if options.companion else [project_id]
    while not all(connection.is_adopted(studio.project(one)) for one in project_ids):
        if time.monotonic() > deadline:
            raise click.ClickException(
                f"Project {project_id} is connected, but the backend has not set it up yet. "
                "See the backend's log; with REDIS_URL set, check that `spanloop worker` runs."
            )
        time.sleep(0.5)
    click.echo(f"Project {project_id} now serves tasks in ranked order, and has the hidden context control.")
    if options.companion:
        click.echo(
            f"So does its companion, {studio.url}/projects/{options.companion}, where links are judged."
        )
    click.echo(f'Open {studio.url}/projects/{project_id} and press "Label All Tasks".')


@click.command()
@project_option
@data_dir_option
def disconnect(project_id: int, data_dir: Path | None) -> None:
    """Undo what connecting changed in a project. Annotations stay."""
    from spanloop.backend.companion import disconnect_all
    from spanloop.backend.mirror import Mirror
    from spanloop.backend.settings import load_settings
    from spanloop.backend.state import ProjectState
    from spanloop.backend.studio import Studio

    settings = load_settings(data_dir=data_dir)
    studio = Studio.configured(settings)
    uid = studio.project(project_id).uid
    state = ProjectState(settings.data_dir, uid)
    with ExitStack() as stack:
        if state.registration() is None:  # The backend keeps its data elsewhere.
            state = ProjectState(Path(stack.enter_context(TemporaryDirectory())), uid)
            state.folder.mkdir(parents=True)
        if state.is_busy():
            click.echo("Waiting for the project's running job to end.", err=True)
        stack.enter_context(state.lock())
        status = state.status()
        stack.callback(state.save_status, status)
        mirror = stack.enter_context(Mirror(state.mirror_path))
        done = disconnect_all(studio, studio.project(project_id), status, mirror)
    click.echo("\n".join(done) or f"Project {project_id} is not connected to spanloop.")


COMMANDS = (serve, worker, connect, disconnect)
