"""Drive Label Studio over plain HTTP and spanloop through its command, sharing no code with the product."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from examples.local_studio import environment, free_port, running
from spanloop.backend.state import ProjectState
from spanloop.corpus.formats.jsonl import from_json
from tests import clinic

SPANLOOP = str(Path(sys.executable).with_name("spanloop"))
PASSWORD = "only-for-these-tests"
TOKEN = "0123456789abcdef0123456789abcdef01234567"


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return outcome


class Site:
    def __init__(self, url, token=TOKEN, password=PASSWORD):
        self.url, self.token, self.password = url, token, password
        self.http = httpx.Client(
            base_url=url, headers={"Authorization": f"Token {token}"}, timeout=120, trust_env=False
        )

    def call(self, method, path, body=None, **params):
        response = self.http.request(method, f"/api/{path}", json=body, params=params)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text[:500]}"
        return response.json() if response.content else None

    def new_project(self, unlabelled=(), *, labelled=(), config=clinic.CONFIG):
        project_id = self.call("POST", "projects/", {"title": "clinic", "label_config": config})["id"]
        tasks = [
            {"data": {"body": one.text}, "annotations": [{"result": clinic.answer(one)}]} for one in labelled
        ]
        tasks += [{"data": {"body": one.text}} for one in unlabelled]
        if tasks:
            self.call("POST", f"projects/{project_id}/import", tasks)
        return project_id

    def tasks(self, project_id):
        return self.call("GET", "tasks/", project=project_id, fields="all", page_size=10_000)["tasks"]

    def join(self, email, password=PASSWORD):
        """Sign up by the invitation link, as a colleague would. Returns the site as that user."""
        invitation = self.call("GET", "invite")["token"]
        colleague = Site(self.url)
        del colleague.http.headers["Authorization"]
        address = f"/user/signup/?token={invitation}"
        colleague.http.get(address)
        form = {"email": email, "password": password, "how_find_us": "Other", "elaborate": "tests"}
        form["csrfmiddlewaretoken"] = colleague.http.cookies["csrftoken"]
        assert colleague.http.post(address, data=form).is_redirect
        # The first request of any login writes the organisation's session policy. Two at once would fail.
        colleague.call("GET", "current-user/whoami")
        return colleague

    def next_task(self, project_id):
        """What "Label All Tasks" shows, or None at the end of the queue."""
        response = self.http.get(f"/api/projects/{project_id}/next/")
        assert response.status_code in (200, 404), response.text[:500]
        return response.json() if response.is_success else None

    def submit(self, task, result, **extra):
        return self.call("POST", f"tasks/{task['id']}/annotations/", {"result": result, **extra})

    def answer(self, task, gold, **extra):
        """Submit the true labels of a window or of a whole task."""
        document = next(one for one in gold if one.text == task["data"]["body"])
        return self.submit(task, clinic.answer(document, window_of(task)), **extra)


def window_of(task):
    data = task["data"]
    return (data["window_start"], data["window_end"]) if "source_task" in data else None


def kind_of(task):
    """As `ask`, which calls a blind task a window."""
    return task["data"].get("spanloop_question", {}).get("kind") or task["data"].get("ask")


class Pause:
    """Freezes, at a chosen stage, the jobs of a process that has these `variables`. See pause/."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.variables = {"PYTHONPATH": str(Path(__file__).parent / "pause"), "PAUSE_FOLDER": str(folder)}

    def at(self, stage):
        (self.folder / "paused").unlink(missing_ok=True)
        (self.folder / "stage").write_text(stage)

    def reached(self):
        paused = self.folder / "paused"
        self.job = int(wait_for(lambda: paused.exists() and paused.read_text(), "the job to freeze"))

    def send(self, number):
        with suppress(ProcessLookupError):  # The system ends a frozen orphan by itself.
            os.kill(self.job, number)

    def go_on(self):
        # The job says that it freezes a moment before it does.
        stat = Path(f"/proc/{self.job}/stat")
        wait_for(lambda: not stat.exists() or stat.read_text().rpartition(")")[2][1] in "TZ", "the freeze")
        self.send(signal.SIGCONT)


class Backend:
    def __init__(self, site, encoder, folder):
        self.site, self.folder, self.data_dir = site, folder, folder / "data"
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.variables = {
            "LABEL_STUDIO_URL": site.url,
            "LABEL_STUDIO_API_KEY": site.token,
            "SPANLOOP_DATA_DIR": str(self.data_dir),
            "SPANLOOP_ENCODER": str(encoder),
            "SPANLOOP_PORT": str(port),
            "OMP_NUM_THREADS": "1",
        }
        self.stack = ExitStack()

    def start(self, command=(SPANLOOP, "serve")):
        self.server = self.stack.enter_context(
            running(command, self.variables, self.folder / "log", url=self.url)
        )
        return self

    def start_worker(self, *options, **variables):
        command = [SPANLOOP, "worker", *options]
        return self.stack.enter_context(running(command, self.variables | variables, self.folder / "log"))

    def stop(self):
        self.stack.close()

    def log(self):
        return (self.folder / "log").read_text() if (self.folder / "log").exists() else ""

    def run(self, *arguments, fails=False):
        command = [SPANLOOP, *map(str, arguments)]
        done = subprocess.run(command, env=environment(self.variables), capture_output=True, text=True)
        assert bool(done.returncode) == fails, done.stderr
        self.messages = done.stderr
        return done.stderr if fails else done.stdout

    def connect(self, project_id, **options):
        form = {"project": project_id, "url": self.url, "title": "mine", "extra_params": json.dumps(options)}
        return self.site.call("POST", "ml/", form)["id"]

    def state(self, project_id):
        return ProjectState.find(self.data_dir, project_id)

    def settled(self, project_id):
        """The project's status, once no job is running or asked for."""
        state = self.state(project_id)
        wait_for(lambda: not state.has_work(), "the jobs to end")
        return state.status()

    def export(self, project_id):
        self.run("export", "--project", project_id, "--to", "jsonl", "--out", self.folder / "export.jsonl")
        lines = (self.folder / "export.jsonl").read_text(encoding="utf-8").splitlines()
        return {document.text: document for document in (from_json(json.loads(line)) for line in lines)}
