"""Processes that are killed, a Redis that forgets, and a data folder that fails."""

import json
import random
import shutil
import signal
import subprocess
import time
import zlib
from pathlib import Path

import pytest

from tests.studio.faults.conftest import is_import
from tests.studio.harness import Pause, wait_for, window_of
from tests.studio.proxy import HANG_UP

thorough = pytest.mark.thorough


QUICK_KILLS = {("job", "saving"), ("worker", "publishing")}
KILLS = [
    pytest.param(victim, stage, marks=() if (victim, stage) in QUICK_KILLS else thorough)
    for victim in ("job", "server", "worker", "a worker's job")
    for stage in ("reading", "training", "saving", "publishing")
]


@pytest.mark.parametrize(("victim", "stage"), KILLS)
def test_a_killed_round_is_redone(project, backend, victim, stage, request, tmp_path):
    pause = Pause(tmp_path)
    backend.variables |= pause.variables
    if "worker" in victim:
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
        pause.at(stage)
    project.start_training()
    pause.reached()
    serving = project.state.status().model.version
    assert (serving == good) == (stage != "publishing")

    if victim == "server":
        backend.server.kill()
        pause.send(signal.SIGCONT)
        wait_for(lambda: not project.state.is_busy(), "the job to follow its server")
        backend.start()
    elif victim == "worker":
        worker.kill()
        pause.send(signal.SIGKILL)
        assert project.predict() == serving
        backend.start_worker()
    else:
        assert project.predict() == serving
        pause.send(signal.SIGKILL)
    (tmp_path / "paused").unlink()
    assert "was cut short" in project.error()
    status = project.check_recovered(annotations=13)
    assert {path.name for path in (project.state.folder / "models").iterdir()} == {good, status.model.version}


def test_the_queue_is_refilled_while_a_round_trains(project, backend, tmp_path):
    pause = Pause(tmp_path)
    backend.variables |= pause.variables
    project.start(top_k=4)
    pause.at("training")
    project.start_training()
    pause.reached()
    for _ in range(4):
        project.answer_next()
    assert project.site.next_task(project.id) is None
    time.sleep(5)  # A training job looks up this often.
    pause.at("saving")
    pause.go_on()
    pause.reached()
    assert window_of(project.site.next_task(project.id))
    pause.go_on()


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
