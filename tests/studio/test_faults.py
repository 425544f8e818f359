"""Faults against a real Label Studio and a real Redis. `make faults` also runs those marked `thorough`."""

import json
import os
import random
import shutil
import signal
import subprocess
import threading
import time
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests import clinic
from tests.studio.harness import wait_for, window_of
from tests.studio.proxy import HANG_UP, Proxy

thorough = pytest.mark.thorough
GOLD = clinic.sentences(40)


class Running:
    """A connected project, reached through a proxy, with what a test needs to disturb and check it."""

    def __init__(self, site, backend, proxy):
        self.site, self.backend, self.proxy = site, backend, proxy

    def start(self, *, labelled=12, **options):
        self.id = self.site.new_project(GOLD[labelled:], labelled=GOLD[:labelled])
        self.backend_id = self.backend.start().connect(self.id, **{"top_k": 8} | options)
        self.state = self.backend.state(self.id)
        return self.settled()

    def settled(self):
        return self.backend.settled(self.id)

    def answer_next(self):
        return self.site.answer(self.site.next_task(self.id), GOLD)

    def start_training(self):
        self.site.call("POST", f"ml/{self.backend_id}/train", {})

    def error(self):
        return wait_for(lambda: self.state.status().error, "an error in the status")

    def predict(self):
        """Ask about a text that no round has seen. Returns the prediction's version."""
        task = {"data": {"body": GOLD[0].text + "。"}}
        body = {"project": self.state.uid, "label_config": clinic.CONFIG, "tasks": [task]}
        response = httpx.post(f"{self.backend.url}/predict", json=body, timeout=100, trust_env=False)
        (prediction,) = response.raise_for_status().json()["results"]
        assert prediction["result"]
        return prediction["model_version"]

    def check_recovered(self, annotations=12):
        """The queue is ranked by a model that has seen every label, and no window is doubled."""
        wait_for(lambda: self.settled().model and not self.settled().error, "a round to succeed")
        status = self.settled()
        assert status.model.annotations == annotations
        tasks = self.site.tasks(self.id)
        windows = Counter(
            (task["data"]["source_task"], task["data"]["ask"], window_of(task))
            for task in tasks
            if window_of(task)
        )
        assert set(windows.values()) == {1}
        assert sum(task["data"].get("ask") == "stop" for task in tasks) == 1
        served = self.site.next_task(self.id)
        assert served["id"] == status.ranked[0]
        assert served["predictions"][0]["model_version"] == status.model.version
        return status


@pytest.fixture
def project(site, backend):
    proxy = Proxy(site.url)
    backend.variables["LABEL_STUDIO_URL"] = proxy.url
    yield Running(site, backend, proxy)
    backend.stop()
    proxy.close()
    # Whatever went wrong, the backend destroyed nothing and logged no secret.
    assert not [call for call in proxy.calls if call.method == "DELETE" or "/dm/actions" in call.path]
    assert not [call for call in proxy.calls if call.method != "GET" and "annotations" in call.path]
    secrets = [backend.variables["LABEL_STUDIO_API_KEY"], *clinic.DRUGS, *clinic.SYMPTOMS]
    assert not [secret for secret in secrets if secret in backend.log()]


def is_import(call):
    return call.path.partition("?")[0].endswith("/import")


QUICK_KILLS = {("job", "saving"), ("worker", "publishing")}
KILLS = [
    pytest.param(victim, stage, marks=() if (victim, stage) in QUICK_KILLS else thorough)
    for victim in ("job", "server", "worker")
    for stage in ("reading", "training", "saving", "publishing")
]


@pytest.mark.parametrize(("victim", "stage"), KILLS)
def test_a_killed_round_is_redone(project, backend, victim, stage, request, tmp_path):
    backend.variables |= {"PYTHONPATH": str(Path(__file__).parent / "pause"), "PAUSE_FOLDER": str(tmp_path)}
    if victim == "worker":
        backend.variables["REDIS_URL"] = request.getfixturevalue("redis_server").url
        worker = backend.start_worker()
    good = project.start().model.version
    project.answer_next()
    project.settled()

    if stage == "publishing":
        # The worst moment: the windows have landed, and the job has not heard so.
        def land_unheard(call):
            if is_import(call):
                project.proxy.fault = lambda call: None
                project.proxy.forward(call)
                (tmp_path / "paused").write_text((tmp_path / "job").read_text())
                wait_for(lambda: not (tmp_path / "paused").exists(), "the kill")
                return HANG_UP
            return None

        project.proxy.fault = land_unheard
    else:
        (tmp_path / "stage").write_text(stage)
    project.start_training()
    job = int(wait_for(lambda: (tmp_path / "paused").exists() and (tmp_path / "paused").read_text(), stage))
    serving = project.state.status().model.version
    assert (serving == good) == (stage != "publishing")

    if victim == "server":
        backend.server.kill()
        with suppress(ProcessLookupError):  # The system ends a frozen orphan by itself.
            os.kill(job, signal.SIGCONT)
        wait_for(lambda: not project.state.is_busy(), "the job to follow its server")
        backend.start()
    elif victim == "worker":
        worker.kill()
        os.kill(job, signal.SIGKILL)
        assert project.predict() == serving
        backend.start_worker()
    else:
        assert project.predict() == serving
        os.kill(job, signal.SIGKILL)
    (tmp_path / "paused").unlink()
    assert "was cut short" in project.error()
    status = project.check_recovered(annotations=13)
    assert {path.name for path in (project.state.folder / "models").iterdir()} == {good, status.model.version}


def test_the_queue_is_refilled_while_a_round_trains(project, backend, tmp_path):
    backend.variables |= {"PYTHONPATH": str(Path(__file__).parent / "pause"), "PAUSE_FOLDER": str(tmp_path)}
    project.start(top_k=4)
    (tmp_path / "stage").write_text("training")
    project.start_training()
    job = int(
        wait_for(lambda: (tmp_path / "paused").exists() and (tmp_path / "paused").read_text(), "training")
    )
    for _ in range(4):
        project.answer_next()
    assert project.site.next_task(project.id) is None
    time.sleep(5)  # A training job looks up this often.
    (tmp_path / "stage").write_text("saving")
    os.kill(job, signal.SIGCONT)
    wait_for(lambda: not (tmp_path / "stage").exists(), "the end of training")
    assert window_of(project.site.next_task(project.id))
    os.kill(job, signal.SIGCONT)


@pytest.mark.parametrize(
    "failure", [500, *(pytest.param(failure, marks=thorough) for failure in (429, 504, "down"))]
)
def test_label_studio_failing_is_reported_and_outlasted(project, failure):
    good = project.start().model.version
    refusal = HANG_UP if failure == "down" else httpx.Response(failure, json={"detail": GOLD[0].text})
    project.proxy.fault = lambda call: refusal
    project.answer_next()
    project.start_training()
    assert ("did not answer" if failure == "down" else f"answered {failure}") in project.error()
    assert project.predict() == good
    project.proxy.fault = lambda call: None
    project.check_recovered(annotations=13)


@thorough
def test_a_slow_label_studio_only_slows_the_round(project):
    project.proxy.fault = lambda call: time.sleep(2)
    project.start()
    project.check_recovered()


def test_an_import_that_times_out_and_lands_later_is_not_sent_again(project):
    def time_out(call):
        if is_import(call):
            project.proxy.fault = lambda call: None
            threading.Timer(15, project.proxy.forward, [call]).start()
            return httpx.Response(504)
        return None

    project.proxy.fault = time_out
    project.start()
    project.check_recovered()
    assert sum(map(is_import, project.proxy.calls)) == 1


def test_the_token_follows_neither_a_redirect_nor_a_proxy_setting(project):
    elsewhere = Proxy(project.site.url)
    elsewhere.fault = lambda call: HANG_UP
    project.backend.variables |= {"http_proxy": elsewhere.url, "no_proxy": "", "NO_PROXY": ""}
    project.proxy.fault = lambda call: httpx.Response(307, headers={"Location": elsewhere.url + call.path})
    project.id = project.site.new_project(GOLD)
    project.backend.start().connect(project.id)
    project.state = project.backend.state(project.id)
    assert "no redirect" in project.error()
    elsewhere.close()
    assert elsewhere.calls == []


@thorough
def test_a_token_that_expires_in_the_middle_of_a_job(project, site, request):
    site.call("POST", "jwt/settings", {"api_tokens_enabled": True, "legacy_api_tokens_enabled": True})
    personal = project.backend.variables["LABEL_STUDIO_API_KEY"] = site.call("POST", "token/", {})["token"]
    request.addfinalizer(lambda: site.call("POST", "token/blacklist/", {"refresh": personal}))
    expired = []

    def expire_at_the_import(call):
        if is_import(call) and not expired:
            expired.append(call.headers["Authorization"])
        return httpx.Response(401, json={}) if call.headers.get("Authorization") in expired else None

    project.proxy.fault = expire_at_the_import
    project.start()
    assert "answered 401" in project.backend.log()
    project.check_recovered()


@pytest.mark.parametrize("fault", ["restarted", pytest.param("flushed", marks=thorough)])
def test_redis_loses_its_jobs(project, backend, redis_server, fault):
    backend.variables["REDIS_URL"] = redis_server.url
    worker = backend.start_worker()
    good = project.start().model.version
    worker.send_signal(signal.SIGSTOP)
    try:
        redis_server.client.client_kill_filter(_type="normal", skipme=True)
        project.answer_next()
        project.start_training()
        wait_for(lambda: redis_server.client.llen("rq:queue:spanloop"), "a job in Redis")
        stored = b"".join(redis_server.client.dump(key) or b"" for key in redis_server.client.scan_iter())
        assert project.site.token.encode() not in stored
        (job,) = redis_server.client.lrange("rq:queue:spanloop", 0, -1)
        data = json.loads(zlib.decompress(redis_server.client.hget(b"rq:job:" + job, "data")))
        assert data == ["spanloop.backend.jobs.tend", None, [project.state.uid], {}]
        if fault == "flushed":
            redis_server.client.flushall()
        else:
            redis_server.stop()
            wait_for(lambda: "Jobs cannot be started" in backend.log(), "the server to notice")
            assert project.predict() == good
            redis_server.start()
    finally:
        worker.send_signal(signal.SIGCONT)
    project.check_recovered(annotations=13)


@thorough
def test_a_full_disk(project, backend, request):
    backend.data_dir.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=100m", "tmpfs", backend.data_dir]).returncode:
        pytest.skip("mounting a small disk needs root")
    request.addfinalizer(lambda: subprocess.run(["umount", "--lazy", backend.data_dir], check=True))
    project.start()
    with pytest.raises(OSError, match="No space"):
        (backend.data_dir / "filler").write_bytes(bytes(100 * 2**20))
    project.answer_next()
    project.start_training()
    assert "full" in project.error()
    project.predict()
    (backend.data_dir / "filler").unlink()
    project.check_recovered(annotations=13)


def test_damaged_files_and_a_deleted_data_folder_are_rebuilt(project, backend):
    good = project.start().model.version
    backend.stop()
    folder = project.state.folder
    damaged = [
        *folder.glob("models/*/*"),
        *backend.data_dir.glob("vectors/**/*"),
        folder / "suggestions.json",
    ]
    for path in filter(Path.is_file, [*damaged, folder / "tasks.sqlite", folder / "trained-on.json"]):
        path.write_bytes(random.Random(0).randbytes(path.stat().st_size // 2 + 200))
    backend.start()
    assert project.predict() != good
    wait_for(lambda: project.settled().model.version != good, "a new model")
    project.check_recovered()

    shutil.rmtree(backend.data_dir)
    project.answer_next()
    wait_for(project.state.registration, "the project to be known again")
    project.check_recovered(annotations=13)


def test_lost_repeated_and_late_webhooks_change_nothing(project, site, backend):
    backend.variables["SPANLOOP_POLL_SECONDS"] = "5"
    project.start(labelled=0, retrain_every=2, top_k=20)
    (webhook,) = site.call("GET", "webhooks/", project=project.id)
    site.call("DELETE", f"webhooks/{webhook['id']}/")
    annotations = [project.answer_next(), project.answer_next()]
    version = wait_for(lambda: project.state.status().model, "a poll").version

    about = site.call("GET", f"projects/{project.id}")
    for action in ["ANNOTATIONS_DELETED", "ANNOTATION_UPDATED", "ANNOTATION_CREATED"] * 5:
        event = {"action": action, "project": about, "annotation": annotations[0] | {"result": []}}
        httpx.post(f"{backend.url}/webhook", json=event, trust_env=False).raise_for_status()
    assert project.check_recovered(annotations=2).model.version == version


@thorough
def test_a_project_changes_under_the_backend(project, site, backend):
    good = project.start().model.version

    # A relation is renamed: its old labels stay in the export, and leave the suggestions.
    config = site.call("GET", f"projects/{project.id}")["label_config"]
    site.call("PATCH", f"projects/{project.id}", {"label_config": config.replace('"引起"', '"导致"')})
    status = project.check_recovered()
    assert status.model.version != good and "config lacks" in "".join(status.notes)
    assert "引起" not in json.dumps(site.next_task(project.id)["predictions"], ensure_ascii=False)
    assert {one.label for document in backend.export(project.id).values() for one in document.relations} == {
        "治疗",
        "引起",
    }

    # One source is edited and one deleted, each with a window answered.
    answered = []
    for _ in range(2):
        answered.append(site.next_task(project.id))
        site.answer(answered[-1], GOLD)
    waiting = [task for task in site.tasks(project.id) if task["id"] in project.settled().ranked[2:]]
    edited, deleted = ({task["data"]["source_task"] for task in (answered[n], waiting[n])} for n in (0, 1))
    for task_id in edited - deleted:
        site.call("PATCH", f"tasks/{task_id}/", {"data": {"body": f"改写过的第{task_id}句"}})
    for task_id in deleted:
        site.call("DELETE", f"tasks/{task_id}/")
    project.start_training()
    project.check_recovered(annotations=14)
    exported = backend.export(project.id)
    assert all(exported[task["data"]["body"]].within_reviewed(*window_of(task)) for task in answered)
    assert not any(site.call("GET", f"tasks/{task['id']}/")["overlap"] for task in waiting[:2])

    # The backend is renamed, and the project asks for two annotations a task.
    site.call(
        "PATCH", f"ml/{project.backend_id}", {"title": "renamed", "url": backend.url, "project": project.id}
    )
    site.call("PATCH", f"projects/{project.id}", {"maximum_annotations": 2})
    wait_for(
        lambda: project.settled().rank_tag == "renamed" and project.settled().overlap == 2, "the new title"
    )
    assert site.call("GET", f"projects/{project.id}")["model_version"] == "renamed"
    assert [task["overlap"] for task in site.tasks(project.id) if task["data"].get("ask") == "stop"] == [0]

    # Another Label Studio has a project with the same id: it gets none of this one's labels.
    twin = {"project": f"{project.id}.1", "schema": clinic.CONFIG}
    assert (
        httpx.post(f"{backend.url}/setup", json=twin)
        .json()["model_version"]
        .startswith("spanloop-dictionary")
    )
    wait_for(lambda: "does not have this project" in backend.log(), "the twin to be turned away")
    assert backend.state(project.id).uid == project.state.uid

    site.call("DELETE", f"projects/{project.id}")
    project.state.request("check")
    assert "Was it deleted?" in project.error()
    assert project.state.status().rank_tag is None


@pytest.mark.parametrize("submissions", [60, pytest.param(1000, marks=thorough)])
def test_five_annotators_lose_nothing_while_rounds_publish(project, site, backend, submissions):
    gold = clinic.sentences(min(3 * submissions, 800))  # Enough text that the pool never runs out.
    project_id = site.new_project(gold)
    backend.start().connect(project_id, top_k=max(20, submissions // 10), min_window=6, max_window=12)
    backend.settled(project_id)
    submitted = []

    def annotate(number):
        colleague, rng = site.join(f"annotator-{project_id}-{number}@example.com"), random.Random(number)
        for _ in range(submissions // 5):
            task = wait_for(lambda: colleague.next_task(project_id), "a task")
            time.sleep(rng.random())
            cited = task["predictions"][0]["id"] if task["predictions"] else None
            submitted.append((task, colleague.answer(task, gold, parent_prediction=cited)))

    with ThreadPoolExecutor(5) as annotators:
        list(annotators.map(annotate, range(5)))
    status = backend.settled(project_id)
    print(f"{len(submitted)} submissions during {status.rounds} rounds")
    assert status.annotations == submissions and status.rounds >= 3

    stored = {one["id"]: one["result"] for task in site.tasks(project_id) for one in task["annotations"]}
    assert stored == {annotation["id"]: annotation["result"] for _, annotation in submitted}
    exported, truths = backend.export(project_id), {one.text: one for one in gold}
    for task, annotation in submitted:
        document = exported[task["data"]["body"]]
        assert document.within_reviewed(*window_of(task) or (0, len(document.text)))
        if annotation["result"]:
            assert clinic.triples(document) == clinic.triples(truths[document.text])
