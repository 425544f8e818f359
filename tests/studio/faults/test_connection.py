"""A Label Studio that fails, is slow, redirects, or loses webhooks."""

import threading
import time

import httpx
import pytest

from tests.studio.faults.conftest import GOLD, is_import
from tests.studio.harness import wait_for
from tests.studio.proxy import HANG_UP, Proxy

thorough = pytest.mark.thorough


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
