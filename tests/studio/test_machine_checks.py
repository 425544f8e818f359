"""The doctor's checks that need no Label Studio, each with its link broken."""

import os
import shutil
import socket
import threading
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest
import torch
from huggingface_hub import constants

from examples.local_studio import free_port, running
from spanloop.backend import checkup, machine_checks
from spanloop.backend.checkup import Checkup
from spanloop.backend.settings import load_settings
from spanloop.model import device
from tests.studio.by_hand import command, set_variables
from tests.studio.harness import SPANLOOP, wait_for
from tests.studio.proxy import Proxy


@pytest.fixture(autouse=True)
def variables(monkeypatch, tmp_path):
    set_variables(monkeypatch, {"SPANLOOP_DATA_DIR": tmp_path / "data", "SPANLOOP_PORT": free_port()})


def outcome(check, *arguments):
    found = []
    Checkup(found.append).run("it", lambda: check(*arguments))
    return f"{found[0].outcome}: {found[0].message} {found[0].fix}"


def test_a_check_that_hangs_is_cut_off_and_a_strange_error_quotes_nothing(monkeypatch):
    monkeypatch.setattr(checkup, "CHECK_SECONDS", 0.2)
    never = threading.Event()
    assert outcome(never.wait).startswith("fault: No answer")
    never.set()
    assert outcome(int, "a-secret").startswith("fault") and "a-secret" not in outcome(int, "a-secret")


def test_bad_or_missing_settings_and_a_mute_redis(monkeypatch, clinic_encoder):
    monkeypatch.setenv("SPANLOOP_ENCODER", str(clinic_encoder))
    monkeypatch.setattr(machine_checks, "_NETWORK_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        monkeypatch.setenv("REDIS_URL", f"redis://:hunter2@127.0.0.1:{mute.getsockname()[1]}")
        printed = command("doctor", status=1).output
    assert "LABEL_STUDIO_URL is not set" in printed and "Redis cannot be used" in printed
    assert 'worker: It depends on "Redis"' in printed and "hunter2" not in printed
    monkeypatch.setenv("SPANLOOP_PORT", "http")
    assert "SPANLOOP_PORT" in command("doctor", status=1).output


def test_redis_and_its_worker(redis_server, monkeypatch, tmp_path):
    monkeypatch.setenv("REDIS_URL", redis_server.url)
    settings = load_settings()
    assert outcome(machine_checks.redis, settings).startswith("ok")
    assert outcome(machine_checks.worker, settings).startswith("fault: No worker")
    variables = {name: os.environ[name] for name in ("REDIS_URL", "SPANLOOP_DATA_DIR")}
    with running([SPANLOOP, "worker"], variables, tmp_path / "log") as worker:
        wait_for(lambda: outcome(machine_checks.worker, settings).startswith("ok"), "the worker", 120)
        worker.kill()
        wait_for(lambda: outcome(machine_checks.worker, settings).startswith("fault"), "its end", 20)
    assert redis_server.client.smembers("rq:workers"), "RQ itself still counts it"
    redis_server.client.config_set("requirepass", "another")
    assert "refuses the password" in outcome(machine_checks.redis, settings)
    redis_server.stop()
    assert outcome(machine_checks.redis, settings).startswith("fault: Redis cannot be used")


def test_the_disk(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    assert outcome(machine_checks.disk, tmp_path / "file/data").startswith("fault: Cannot write")
    for free, expected in (10**8, "fault: Only 0.1 GB"), (10**10, "ok: 10.0 GB"):
        monkeypatch.setattr(shutil, "disk_usage", lambda _, free=free: SimpleNamespace(free=free))
        assert outcome(machine_checks.disk, tmp_path / "data").startswith(expected)


def test_an_encoder_in_a_folder(clinic_encoder, tmp_path):
    folder = shutil.copytree(clinic_encoder, tmp_path / "copy")
    assert outcome(machine_checks.encoder, str(folder), []).startswith("ok")
    (folder / "model.safetensors").write_bytes(b"cut short")
    assert outcome(machine_checks.encoder, str(folder), []).startswith("fault: cannot load")
    assert "does not exist" in outcome(machine_checks.encoder, str(tmp_path / "gone"), [])


def test_an_encoder_on_a_hub(monkeypatch, tmp_path):
    def answer(call):
        headers = {"X-Repo-Commit": "0" * 40}
        return httpx.Response(200 if "bert-base-chinese" in call.path else 404, headers=headers)

    with closing(Proxy(f"http://127.0.0.1:{free_port()}")) as hub:
        hub.fault = answer
        handler = hub.server.RequestHandlerClass
        handler.do_HEAD = handler.do_GET
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        assert outcome(machine_checks.encoder, None, ["患者头痛"]).startswith(
            "ok: google-bert/bert-base-chinese"
        )
        assert "has no model FacebookAI" in outcome(machine_checks.encoder, None, ["a headache"])
        assert outcome(machine_checks.encoder, None, []).startswith("warning")
    assert "HF_ENDPOINT" in outcome(machine_checks.encoder, "some/model", [])

    cached = tmp_path / "models--some--model"
    for path, content in {"refs/main": "abc", "snapshots/abc/model.safetensors": ""}.items():
        (cached / path).parent.mkdir(parents=True)
        (cached / path).write_text(content)
    assert outcome(machine_checks.encoder, "some/model", []).startswith("ok: some/model has been downloaded")


def test_a_gpu_that_torch_cannot_use_or_that_fails(monkeypatch, tmp_path):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(device, "hardware", lambda: device.Hardware(torch.device("cpu"), torch.float32))
    for path, expected in (tmp_path / "no card", "ok"), (tmp_path, "warning"):
        monkeypatch.setattr(machine_checks, "_NVIDIA_DEVICE", path)
        assert outcome(machine_checks.gpu).startswith(expected)

    def fail(_):
        raise RuntimeError("CUDA error: no kernel image is available\nmore")

    monkeypatch.setattr(device, "hardware", lambda: device.Hardware(torch.device("cuda"), torch.float32))
    monkeypatch.setattr(device, "on_device", fail)
    assert outcome(machine_checks.gpu).startswith("fault: The GPU fails: CUDA error: no kernel image")
