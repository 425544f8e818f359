"""Start Label Studio and the backend on loopback, with a sample project. Run it with `make demo`."""

import json
import secrets
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import click
from filelock import FileLock, Timeout

from examples.local_studio import USER, environment, free_port, label_studio, running
from spanloop.backend.state import ProjectState
from spanloop.backend.studio import Studio
from spanloop.corpus import SpanloopError

EXAMPLES = Path(__file__).parent
SPANLOOP = str(Path(sys.executable).with_name("spanloop"))


def _secrets(folder: Path) -> dict[str, str]:
    path = folder / "login.json"
    if not path.exists():
        path.write_text(json.dumps({"password": secrets.token_hex(8), "token": secrets.token_hex(20)}))
    return dict(json.loads(path.read_text()))


def _project(studio: Studio, sample: str) -> int:
    title = f"spanloop demo ({sample.title()})"
    with studio.calling("create the demo's project"):
        found = next((project for project in studio.sdk.projects.list() if project.title == title), None)
        config = (EXAMPLES / f"{sample}.xml").read_text(encoding="utf-8")
        project_id = (found or studio.sdk.projects.create(title=title, label_config=config)).id
    assert project_id is not None
    return int(project_id)


def _spanloop(variables: dict[str, str], *arguments: object) -> None:
    command = [SPANLOOP, *map(str, arguments)]
    finished = subprocess.run(command, env=environment(variables), capture_output=True, text=True)
    if finished.returncode:
        raise SpanloopError(finished.stderr.strip().removeprefix("Error: "))


def _report(state: ProjectState, servers: list[subprocess.Popen[bytes]]) -> None:
    """Say what the backend does, for as long as both servers run."""
    said = ""
    while all(server.poll() is None for server in servers):
        status = state.status()
        if status.error:
            news = f"The backend will try again: {status.error}"
        elif status.model and status.queued_from:
            news = (
                f"Ready: round {status.rounds} is in the queue, from a model ({status.model.encoder}) "
                f"trained on {status.model.annotations} annotations."
            )
        else:
            news = said or "Training the first model. The first run also downloads the encoder (400-500 MB)."
        if news != said:
            click.echo(said := news)
        time.sleep(1)


def _run(sample: str, folder: Path, stack: ExitStack) -> None:
    login = _secrets(folder)
    studio_port, backend_port = free_port(8080), free_port(9090)
    url = f"http://127.0.0.1:{studio_port}"
    variables = {
        "LABEL_STUDIO_URL": url,
        "LABEL_STUDIO_API_KEY": login["token"],
        "SPANLOOP_DATA_DIR": str(folder / "spanloop"),
        "SPANLOOP_PORT": str(backend_port),
    }
    (folder / "env").write_text("".join(f"export {key}='{value}'\n" for key, value in variables.items()))

    click.echo("Starting Label Studio. Its first start takes about a minute.")
    servers = [
        stack.enter_context(label_studio(folder / "label-studio", port=studio_port, **login)),
        stack.enter_context(
            running(
                [SPANLOOP, "serve"], variables, folder / "backend.log", url=f"http://127.0.0.1:{backend_port}"
            )
        ),
    ]
    studio = Studio(url, login["token"])
    project_id = _project(studio, sample)
    imported = folder / f"{sample}-{project_id}.imported"
    if not imported.exists():
        _spanloop(variables, "import", EXAMPLES / f"{sample}.jsonl", "--project", project_id)
        imported.touch()
    _spanloop(variables, "connect", "--project", project_id)

    click.echo(f"""
  Open      {url}/projects/{project_id}  and press "Label All Tasks"
  Email     {USER}
  Password  {login["password"]}

  To export, in another terminal:
    . {folder / "env"} && {SPANLOOP} export --project {project_id} --to jsonl --out labels.jsonl

  Ctrl-C stops everything, and the next run resumes. The backend's log is {folder / "backend.log"}.
""")
    _report(ProjectState.find(folder / "spanloop", project_id), servers)
    raise SpanloopError(f"A server has stopped. The logs are in {folder}.")


@click.command()
@click.option("--sample", type=click.Choice(["chinese", "english"]), default="chinese")
@click.option("--folder", type=click.Path(file_okay=False, path_type=Path), default=".demo")
def main(sample: str, folder: Path) -> None:
    for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop_signal, signal.default_int_handler)
    folder = folder.absolute()
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    try:
        with FileLock(folder / "lock", timeout=0), suppress(KeyboardInterrupt), ExitStack() as stack:
            _run(sample, folder, stack)
    except Timeout:
        raise click.ClickException(f"A demo is already running in {folder}.") from None
    except SpanloopError as error:
        raise click.ClickException(str(error)) from None
    click.echo("\nStopped.")


if __name__ == "__main__":
    main()
