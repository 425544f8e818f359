"""Faults against a real Label Studio and a real Redis. `make faults` also runs those marked `thorough`."""

from collections import Counter

import httpx
import pytest

from tests import clinic
from tests.studio.harness import wait_for, window_of
from tests.studio.proxy import Proxy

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
