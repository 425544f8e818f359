"""What the timing benchmarks share: spanloop's command, its server, and a project in a real Label Studio."""

import json
import os
import re
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import click
import httpx

from examples.local_studio import environment, free_port, label_studio, running
from spanloop.backend.state import ProjectState, Status
from spanloop.corpus import Document
from spanloop.corpus.formats import jsonl

SPANLOOP = str(Path(sys.executable).with_name("spanloop"))
_PATIENCE_SECONDS = 3600

studio_option = click.option(
    "--running-studio",
    is_flag=True,
    help="Use the Label Studio that LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY (a legacy token) name. "
    "It must reach this machine's loopback. Projects are made there and deleted again.",
)


@dataclass(frozen=True)
class Run:
    output: str
    seconds: float
    cpu_seconds: float
    megabytes: float


def run(command: Iterable[object], variables: Mapping[str, str]) -> Run:
    arguments = list(map(str, command))
    with TemporaryFile() as output, TemporaryFile() as errors:
        started = time.perf_counter()
        with subprocess.Popen(arguments, env=environment(variables), stdout=output, stderr=errors) as process:
            _, failure, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        errors.seek(0)
        output.seek(0)
        if failure:
            raise click.ClickException(f"{' '.join(arguments)} failed: {errors.read().decode()[-2000:]}")
        megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Run(output.read().decode(), seconds, usage.ru_utime + usage.ru_stime, megabytes)


def write(path: Path, documents: Iterable[Document]) -> Path:
    path.write_text("".join(jsonl.write(documents)), encoding="utf-8")
    return path


def unlabelled(documents: Iterable[Document]) -> list[Document]:
    return [Document(document.id, document.text) for document in documents]


def wait_for(condition: Callable[[], object], what: str, pause: float = 0.1) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise click.ClickException(f"Gave up waiting for {what}.")
        time.sleep(pause)


def client(url: str, **options: Any) -> httpx.Client:
    return httpx.Client(base_url=url, timeout=600, trust_env=False, **options)


@contextmanager
def studio_login(folder: Path, *, is_running: bool) -> Iterator[dict[str, str]]:
    """The variables that name a Label Studio. Unless one is running, a private one starts."""
    names = ("LABEL_STUDIO_URL", "LABEL_STUDIO_API_KEY")
    if is_running:
        if not all(map(os.environ.get, names)):
            raise click.UsageError(f"--running-studio needs {' and '.join(names)}.")
        yield {name: os.environ[name] for name in names}
        return
    port, token = free_port(), secrets.token_hex(20)
    with label_studio(folder / "studio", port=port, password=token, token=token):
        yield dict(zip(names, (f"http://127.0.0.1:{port}", token), strict=True))


class Project:
    """A project with a backend of its own, driven as Label Studio and a user would drive it."""

    def __init__(self, folder: Path, variables: Mapping[str, str]) -> None:
        self.folder, self.port = folder, free_port()
        self.variables = {
            **variables,
            "SPANLOOP_DATA_DIR": str(folder / "data"),
            "SPANLOOP_PORT": str(self.port),
        }
        self.backend = client(f"http://127.0.0.1:{self.port}")
        login = {"Authorization": f"Token {variables['LABEL_STUDIO_API_KEY']}"}
        self._studio = client(variables["LABEL_STUDIO_URL"].rstrip("/") + "/api", headers=login)
        self.id = 0
        self._facts: dict[str, Any] = {}

    def spanloop(self, *arguments: object) -> Run:
        return run([SPANLOOP, *arguments], self.variables)

    def api(self, method: str, path: str, **options: Any) -> Any:
        response = self._studio.request(method, path, **options).raise_for_status()
        return response.json() if response.content else None

    @contextmanager
    def imported(self, documents: Iterable[Document]) -> Iterator[Run]:
        title = f"benchmark {secrets.token_hex(4)}"
        done = self.spanloop("import", write(self.folder / "project.jsonl", documents), "--create", title)
        self.id = int(re.findall(r"/projects/(\d+)", done.output)[0])
        try:
            yield done
        finally:
            self.api("DELETE", f"/projects/{self.id}/")

    @contextmanager
    def serving(self) -> Iterator[subprocess.Popen[bytes]]:
        """The block begins when the port opens, before the server has had any request."""
        log = self.folder / "backend.log"

        def listens() -> bool:
            if server.poll() is not None:
                raise click.ClickException(f"The backend did not start. See {log}.")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        with running([SPANLOOP, "serve"], self.variables, log) as server:
            wait_for(listens, "the backend", pause=0.01)
            yield server

    def connect(self) -> Run:
        done = self.spanloop("connect", "--project", self.id)
        self._facts = self.api("GET", f"/projects/{self.id}/")
        return done

    def status(self) -> dict[str, Any]:
        status: dict[str, Any] = json.loads(self.spanloop("status", "--project", self.id, "--json").output)
        if status["error"]:
            raise click.ClickException(f"The backend reports: {status['error']}")
        return status

    def until(self, condition: Callable[[Status], object], what: str) -> Status:
        """It reads the stored status, since a command for each look would take a core from the backend."""
        state = ProjectState.find(self.folder / "data", self.id)

        def is_met() -> bool:
            if (status := state.status()).error:
                raise click.ClickException(f"The backend reports: {status.error}")
            return bool(condition(status))

        wait_for(is_met, what)
        return state.status()

    def settled(self) -> dict[str, Any]:
        state = ProjectState.find(self.folder / "data", self.id)
        self.until(lambda _: not state.has_work(), "the jobs to end")
        return self.status()

    def wait_for_queue(self, before: Mapping[str, Any] | None = None) -> None:
        """Until there has been a training, and then a new queue, since the status `before`."""
        rounds, trainings = (before["rounds"], len(before["models"])) if before else (0, 0)

        def is_queued(status: Status) -> bool:
            nonlocal rounds
            if len(status.history) == trainings:
                rounds = status.rounds  # A refill by the old model does not count.
            return status.rounds > rounds

        self.until(is_queued, "a new queue")

    def body(self, route: str, tasks: Iterable[Mapping[str, Any]] = ()) -> dict[str, Any] | None:
        """What Label Studio sends to a route."""
        created, config = self._facts["created_at"], self._facts["label_config"]
        uid = f"{self.id}.{int(datetime.fromisoformat(created).timestamp())}"
        bodies: dict[str, dict[str, Any]] = {
            "/setup": {"project": uid, "schema": config},
            "/predict": {"project": uid, "label_config": config, "tasks": list(tasks)},
            "/webhook": {"action": "ANNOTATION_UPDATED", "project": {"id": self.id, "created_at": created}},
            "/train": {"project": uid},
        }
        return bodies.get(route)

    def call(
        self, route: str, tasks: Iterable[Mapping[str, Any]] = (), to: httpx.Client | None = None
    ) -> Any:
        body = self.body(route, tasks)
        response = (to or self.backend).request("POST" if body else "GET", route, json=body)
        return response.raise_for_status().json()

    def next_answer(self) -> Callable[[], object]:
        """Open the next task. Calling the result submits its suggestions as they are."""
        task = self.api("GET", f"/projects/{self.id}/next/")
        result = max((one["result"] for one in task["predictions"]), key=len, default=[])
        return lambda: self.api("POST", f"/tasks/{task['id']}/annotations/", json={"result": result})

    def queued_windows(self, count: int) -> list[dict[str, Any]]:
        query = {"project": self.id, "page_size": count, "query": json.dumps({"ordering": ["-tasks:id"]})}
        tasks = self.api("GET", "/tasks/", params=query)["tasks"]
        asked = (task for task in tasks if "ask" in task["data"] and "spanloop_question" not in task["data"])
        waiting = (task for task in asked if not task["total_annotations"])
        return [{"id": task["id"], "data": task["data"]} for task in waiting]


def as_tasks(documents: Iterable[Document]) -> list[dict[str, Any]]:
    """Tasks that the project has never had."""
    return [{"id": 10**9 + number, "data": {"text": one.text}} for number, one in enumerate(documents)]
