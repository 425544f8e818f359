"""Real servers on loopback: one Label Studio for the whole run, and a backend or a Redis for a test."""

import os
import shutil
from contextlib import ExitStack

import pytest
from redis import Redis
from redis.exceptions import ConnectionError as RedisConnectionError

from examples.local_studio import LABEL_STUDIO, free_port, label_studio, running
from tests import clinic
from tests.studio.harness import PASSWORD, TOKEN, Backend, Site, wait_for


def pytest_collection_modifyitems(items):
    for item in items:
        if "site" in item.fixturenames:
            item.add_marker(pytest.mark.studio)


def require(program, remedy):
    found = shutil.which(program)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is missing: {remedy}")
    return found


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    # Saves the minute of a first start while working on a test. Name only a throwaway server.
    if url := os.environ.get("TEST_STUDIO_URL"):
        yield Site(url, os.environ["TEST_STUDIO_TOKEN"], os.environ["TEST_STUDIO_PASSWORD"])
        return
    require(str(LABEL_STUDIO), "run `make install`")
    port = free_port()
    with label_studio(tmp_path_factory.mktemp("label-studio"), port=port, password=PASSWORD, token=TOKEN):
        yield Site(f"http://127.0.0.1:{port}")


@pytest.fixture(scope="session")
def clinic_encoder(tmp_path_factory):
    from tests.tiny_encoder import build_tiny_encoder

    return build_tiny_encoder(tmp_path_factory.mktemp("encoder"), [one.text for one in clinic.sentences(200)])


class RedisServer:
    def __init__(self, folder):
        self.program = require("redis-server", "install it to test the RQ runner")
        self.folder, self.port, self.stack = folder, free_port(), ExitStack()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = Redis.from_url(self.url, retry=None)

    def is_up(self):
        try:
            return self.client.ping()
        except RedisConnectionError:
            return False

    def start(self):
        command = [
            self.program,
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--save",
            "",
            "--dir",
            self.folder,
        ]
        self.stack.enter_context(running(command, {}, self.folder / "redis.log"))
        wait_for(self.is_up, "Redis")

    def stop(self):
        self.stack.close()


@pytest.fixture
def redis_server(tmp_path):
    server = RedisServer(tmp_path)
    server.start()
    yield server
    server.stop()


@pytest.fixture
def backend(site, clinic_encoder, tmp_path):
    """Not yet started, so that a test can change `backend.variables` first."""
    backend = Backend(site, clinic_encoder, tmp_path)
    yield backend
    backend.stop()
    print(backend.log())  # pytest shows it if the test failed


@pytest.fixture
def page(tmp_path):
    from playwright.sync_api import sync_playwright

    chromium = require(os.environ.get("CHROMIUM", "chromium"), "install it, or name a browser in CHROMIUM")
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        page = browser.new_page(viewport={"width": 1400, "height": 800})
        page.set_default_timeout(60_000)
        # Label Studio's server fetches its tips panel from outside whenever a page asks for it.
        page.route(lambda url: "heidi-tips" in url or "//127.0.0.1:" not in url, lambda route: route.abort())
        yield page
        page.screenshot(path=tmp_path / "last.png")  # To look at after a failure.
        browser.close()
