"""Each link to Label Studio, broken in a real one. A proxy gives what only another set-up would."""

import json
from contextlib import closing, contextmanager

import httpx
import pytest

from examples import local_studio
from examples.local_studio import free_port
from spanloop.backend import doctor
from tests import clinic
from tests.studio.by_hand import LOGIN, backend_by_hand, command
from tests.studio.harness import PASSWORD, TOKEN, Site
from tests.studio.proxy import Proxy

# What Label Studio 1.23.2 answers with its defaults. The thorough test below gets them from a real one.
PRIVATE_ADDRESS = 403, "URL resolves to a reserved network address (block: 127.0.0.0/8)"
LEGACY_TOKEN = (
    401,
    "Authentication token no longer valid: legacy token authentication has been disabled "
    "for this organization",
)
SWITCHES = {"ML_BLOCK_LOCAL_IP": "/api/ml/", "SSRF_PROTECTION_ENABLED": "/api/webhooks/"}


@pytest.fixture(scope="module")
def backend(site, clinic_encoder, tmp_path_factory):
    with backend_by_hand(site, clinic_encoder, tmp_path_factory.mktemp("data")) as backend:
        backend.project = site.new_project(clinic.sentences(4))
        backend.connect(backend.project, top_k=2)
        yield backend


@pytest.fixture
def proxy(site, backend, monkeypatch):
    with closing(Proxy(site.url)) as proxy:
        monkeypatch.setenv("LABEL_STUDIO_URL", proxy.url)
        yield proxy


@pytest.fixture(autouse=True)
def outside_any_container(monkeypatch):
    monkeypatch.setattr(doctor, "_in_container", lambda: False)


def examine(project=None, backend_url=None):
    return {finding.check: finding for finding in doctor.examine(project, None, backend_url, lambda _: None)}


def faults(project=None, backend_url=None):
    found = examine(project, backend_url).values()
    return {one.check: f"{one.message} {one.fix}" for one in found if one.outcome == "fault"}


def only_fault(check, project=None, backend_url=None):
    found = faults(project, backend_url)
    assert list(found) == [check], found
    return found[check]


@contextmanager
def changed(site, path, **change):
    before = site.call("GET", path)
    site.call("PATCH", path, change)
    try:
        yield
    finally:
        site.call("PATCH", path, {key: before[key] for key in change})


def webhook(site, project):
    return site.call("GET", "webhooks/", project=project)[0]


def test_a_sound_set_up_passes_unchanged_and_shows_no_secret(site, backend):
    def settings():
        project = site.call("GET", f"projects/{backend.project}")
        backends = [one["id"] for one in site.call("GET", "ml/", project=backend.project)]
        return project, backends, site.call("GET", "webhooks/", project=backend.project)

    before = settings()
    printed = command("doctor", "--project", backend.project).output
    assert "No fault found" in printed and "not checked" not in printed
    assert settings() == before
    for secret in site.token, LOGIN["SPANLOOP_PASSWORD"], *before[2][0]["headers"].values():
        assert secret not in printed
    outcomes = {one["check"]: one["outcome"] for one in json.loads(command("doctor", "--json").stdout)}
    assert (outcomes["sampling"], outcomes["SSRF_PROTECTION_ENABLED"]) == ("not checked", "ok")


def test_what_depends_on_a_dead_address_is_not_checked(backend, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_URL", f"http://me:hunter2@127.0.0.1:{free_port()}")
    printed = command("doctor", "--project", backend.project, status=1).output
    assert "To mend, in this order: address." in printed and "hunter2" not in printed
    assert 'not checked  webhook secret: It depends on "address".' in printed
    monkeypatch.setattr(doctor, "_in_container", lambda: True)
    assert "host.docker.internal" in faults()["localhost"]


def test_an_address_that_leads_elsewhere(site, backend, proxy, monkeypatch):
    proxy.fault = lambda call: httpx.Response(301, headers={"Location": f"{site.url}/health"})
    assert f"redirects to {site.url}." in only_fault("address")
    assert not any("Authorization" in call.headers for call in proxy.calls)
    for url, advice in (
        (backend.url, "is an ML backend"),
        (f"{site.url}/projects/1", "without /projects"),
        (backend.url.replace("http", "https"), "begin LABEL_STUDIO_URL with http://"),
    ):
        monkeypatch.setenv("LABEL_STUDIO_URL", url)
        assert advice in only_fault("address")


def test_tokens(site, backend, proxy, monkeypatch):
    for token, cause in (
        ("0" * 40, "is wrong"),
        (f"Token {site.token}", "stray"),
        ("eyJhbGci.eyJ0b2tl", "cut short"),
    ):
        monkeypatch.setenv("LABEL_STUDIO_API_KEY", token)
        message = only_fault("token")
        assert cause in message and token not in message
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", site.token)
    proxy.fault = lambda call: (
        "/api/" in call.path and httpx.Response(LEGACY_TOKEN[0], json={"detail": LEGACY_TOKEN[1]})
    )
    assert "legacy token" in only_fault("token")


def test_a_personal_token_passes_and_its_short_lived_offspring_does_not(site, backend, monkeypatch):
    personal = site.join(f"doctor{backend.project}@example.com").call("POST", "token/")["token"]
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", personal)
    assert "personal access token" in examine()["token"].message
    monkeypatch.setenv(
        "LABEL_STUDIO_API_KEY", site.call("POST", "token/refresh/", {"refresh": personal})["access"]
    )
    assert "short-lived" in only_fault("token")


@pytest.mark.parametrize("switch", SWITCHES)
def test_each_private_address_switch(backend, proxy, switch):
    refusal = httpx.Response(PRIVATE_ADDRESS[0], json={"detail": PRIVATE_ADDRESS[1]})
    proxy.fault = lambda call: (call.method, call.path) == ("POST", SWITCHES[switch]) and refusal
    assert f"{switch}=false" in only_fault(switch, backend.project)


def test_a_backend_that_is_down_foreign_or_has_another_login(site, backend, monkeypatch):
    assert "spanloop serve" in only_fault("backend", backend_url=f"http://127.0.0.1:{free_port()}")
    assert "other than spanloop" in only_fault("backend", backend_url=site.url)
    monkeypatch.setenv("SPANLOOP_PASSWORD", "another-password")
    assert "refuses this login" in only_fault("backend")


def test_a_label_studio_whose_localhost_is_not_ours(backend, proxy):
    def cut_off(call):
        if call.method == "GET" and call.path.startswith("/api/ml"):
            return httpx.Response(200, json=[one | {"state": "DI"} for one in proxy.forward(call).json()])
        return None

    proxy.fault = cut_off
    found = faults(backend.project)
    assert list(found) == ["connection", "localhost"] and "host.docker.internal" in found["localhost"]


def test_a_project_that_is_missing_unconnected_or_unfit(site, backend):
    assert "project's id" in only_fault("project", 2_000_000)
    config = '<View><Text name="t" value="$body"/><TextArea name="c" toName="t"/></View>'
    found = faults(site.new_project(config=config))
    assert list(found) == ["labeling config", "connection"]
    assert "Labels tag" in found["labeling config"] and "spanloop connect" in found["connection"]


def test_settings_that_someone_changed_in_the_project(site, backend):
    for check, change, advice in (
        ("sampling", {"sampling": "Sequential sampling"}, "ignores the ranking"),
        ("sampling", {"model_version": ""}, "random"),
        ("labeling config", {"label_config": clinic.CONFIG}, "context control"),
    ):
        with changed(site, f"projects/{backend.project}", **change):
            assert advice in only_fault(check, backend.project)
    with changed(site, f"projects/{backend.project}", show_collab_predictions=False):
        assert "prelabel" in only_fault("sampling", backend.project)
    # Label Studio has cleared the model version too, which the doctor's next fix must mend.
    assert "Start Training" in only_fault("sampling", backend.project)
    backend.work(backend.project, "train")
    assert faults(backend.project) == {}


def test_the_webhook_and_its_secret(site, backend):
    path = f"webhooks/{webhook(site, backend.project)['id']}/"
    for change, advice in ({"is_active": False}, "switched off"), ({"url": f"{backend.url}/x"}, "no webhook"):
        with changed(site, path, **change):
            assert advice in only_fault("webhook", backend.project)
    site.call("PATCH", path, {"headers": {"X-Spanloop-Secret": "old"}})
    assert "Start Training" in only_fault("webhook secret", backend.project)
    backend.work(backend.project, "train")
    assert faults(backend.project) == {}


def test_label_studio_makes_no_webhook_to_a_host_without_a_dot(backend, monkeypatch):
    # Only the webhook's form sees this address, and refuses it before any lookup.
    monkeypatch.setattr(doctor._Doctor, "_url_in_studio", "http://backend:9090")
    monkeypatch.setattr(doctor._Doctor, "backend_switch", lambda _: "left out")
    assert "needs a dot" in only_fault("SSRF_PROTECTION_ENABLED")


def test_another_data_folder_and_a_failed_job(backend, tmp_path, monkeypatch):
    state = backend.state(backend.project)
    status = state.status()
    state.save_status(status.model_copy(update={"error": "The disk is full."}))
    assert "The disk is full." in only_fault("jobs", backend.project)
    state.save_status(status)
    monkeypatch.setenv("SPANLOOP_DATA_DIR", str(tmp_path / "elsewhere"))
    assert "--data-dir" in only_fault("data folder", backend.project)
    assert not (tmp_path / "elsewhere").exists()


def test_the_companion(site, backend):
    second = site.new_project()
    backend.configure(top_k=2, companion=second)
    assert "not been set up" in only_fault("companion", backend.project)
    backend.work(backend.project)
    assert faults(backend.project) == {} == faults(second)
    with changed(site, f"projects/{second}", sampling="Uniform sampling"):
        only_fault("companion's sampling", backend.project)
    site.call("DELETE", f"projects/{second}")
    assert "does not exist" in only_fault("companion", backend.project)
    backend.configure(top_k=2)
    backend.work(backend.project)


@pytest.mark.thorough
@pytest.mark.parametrize("left_on", [list(SWITCHES), ["SSRF_PROTECTION_ENABLED"]])
def test_a_real_label_studio_with_its_switches_left_alone(
    clinic_encoder, tmp_path_factory, monkeypatch, left_on
):
    running = local_studio.running

    def without_switches(command, variables, *arguments, **options):
        return running(
            command, {k: v for k, v in variables.items() if k not in left_on}, *arguments, **options
        )

    monkeypatch.setattr(local_studio, "running", without_switches)
    folder, port = tmp_path_factory.getbasetemp() / "strict-label-studio", free_port()
    site = Site(f"http://127.0.0.1:{port}")
    with (
        local_studio.label_studio(folder, port=port, password=PASSWORD, token=TOKEN),
        backend_by_hand(site, clinic_encoder, tmp_path_factory.mktemp("data")) as backend,
    ):
        assert list(faults()) == left_on
        answer = site.http.post("/api/webhooks/", json={"url": backend.url})
        assert (answer.status_code, answer.json()["detail"]) == PRIVATE_ADDRESS
        if "ML_BLOCK_LOCAL_IP" not in left_on:
            site.call(
                "POST", "jwt/settings", {"legacy_api_tokens_enabled": False, "api_tokens_enabled": True}
            )
            answer = site.http.get("/api/current-user/whoami")
            assert (answer.status_code, answer.json()["detail"]) == LEGACY_TOKEN
            assert "legacy token" in only_fault("token")
