"""The pages' guards and limits, with no browser."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from spanloop.backend.app import create_app
from spanloop.backend.mirror import Mirror
from spanloop.backend.pages import routes
from spanloop.backend.pages.layout import studio_address
from spanloop.backend.service import Service
from spanloop.backend.settings import load_settings
from spanloop.backend.state import Registration
from spanloop.backend.terms import TermStore
from spanloop.dictionary import Entry
from tests import clinic
from tests.pages.sample import FULL

PAGES = ["/projects", *(f"/projects/1{page}" for page in ("", "/review", "/dictionary", "/facts"))]
OURS = {"Origin": "http://localhost"}
BROWSER = {"Accept": "text/html,*/*;q=0.8"}


def test_every_route_but_health_needs_the_login(service, sample):
    app = create_app(Service(load_settings(data_dir=service.settings.data_dir, user="u", password="p")))
    client, urls = app.test_client(), app.url_map.bind("localhost")
    for rule in app.url_map.iter_rules():
        for method in rule.methods & {"GET", "POST"}:
            path = urls.build(rule.endpoint, dict.fromkeys(rule.arguments, 1), method)
            assert client.open(path, method=method, headers=OURS).status_code == (
                200 if path == "/health" else 401
            )
    for path in [*PAGES, "/metrics"]:
        response = client.get(path, auth=("u", "p"))
        assert response.status_code == 200
        assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    "headers", [{}, {"Origin": "null"}, {"Origin": "http://localhost:8080"}, {"Sec-Fetch-Site": "same-site"}]
)
def test_a_change_is_taken_only_from_our_own_pages(sample, client, headers):
    forms = {
        "": {"action": "train"},
        "/review": {"action": "check"},
        "/dictionary": {"action": "block", "term": "头痛"},
    }
    for page, form in forms.items():
        assert client.post(f"/projects/1{page}", data=form, headers=headers).status_code == 403
        assert client.get(f"/projects/1{page}", query_string=form).status_code == 200
    assert not sample.state.requests("wanted")
    for page, form in forms.items():
        assert client.post(f"/projects/1{page}", data=form, headers=OURS).status_code == 303
    assert sample.state.requests("wanted") == {"train", "review", "check"}


@pytest.mark.parametrize(
    ("path", "form", "code", "cause"),
    [
        ("/projects/9", None, 404, "Project 9 is not known"),
        ("/projects/1/review?page=0", None, 400, "Pages count from 1"),
        ("/projects/1/dictionary?page=" + "9" * 30, None, 400, "Pages count from 1"),
        ("/projects/1/dictionary?origin=<b>", None, 400, "&lt;b&gt;"),
        ("/projects/1/facts?q=" + "长" * 201, None, 400, "at most 200"),
        ("/projects/1/facts/export?to=pdf", None, 400, "csv, jsonl, turtle"),
        ("/projects/1", {"action": "pin", "version": "spanloop-1"}, 400, "keeps no model"),
        ("/projects/2", {"action": "roll-back"}, 400, "no earlier model"),
        ("/projects/1/dictionary", {"action": "add", "term": " ", "as": "药物"}, 400, "is no term"),
        ("/projects/1/dictionary", {"action": "add", "term": "x"}, 400, "Choose a label"),
        ("/projects/1/dictionary", {"action": "add", "term": "x" * 100_000}, 413, "Too Large"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_gets_a_page_that_names_it(sample, client, path, form, code, cause):
    response = client.open(path, method="POST" if form else "GET", data=form, headers=OURS | BROWSER)
    assert (response.status_code, response.mimetype) == (code, "text/html")
    assert cause in response.text


def test_half_a_character_in_a_task_breaks_no_page(sample, client):
    text = sample.turned.text.replace("\x1b", "\ud83d")
    sample.tasks.source(text, clinic.answer(replace(sample.turned, text=text)))
    sample.refresh()
    assert {client.get(path).status_code for path in [*PAGES, "/metrics"]} == {200}
    assert "&lt;U+D83D&gt;&lt;img" in client.get("/projects/1/review").text.replace("<mark>", "")


def test_a_browser_is_sent_from_the_root_to_the_projects(client):
    assert "No project is connected" in client.get("/", headers=BROWSER, follow_redirects=True).text
    assert client.get("/", headers={"Accept": "*/*"}).json["status"] == "UP"


def test_terms_come_a_page_at_a_time(sample, client):
    TermStore(sample.state.folder).add(Entry(f"term{n:03}", "药物", origin="own") for n in range(120))
    for number, first, last in ((1, 0, 49), (3, 100, 119), (77, 100, 119)):
        text = client.get(f"/projects/1/dictionary?q=TERM&page={number}").text
        assert [n for n in range(120) if f"<bdi>term{n:03}</bdi>" in text] == list(range(first, last + 1))


def test_no_view_reads_the_tasks_again(sample, client, monkeypatch):
    assert "头痛" in client.get("/projects/1/facts").text
    monkeypatch.delattr(Mirror, "__init__")
    assert {client.get(path).status_code for path in [*PAGES, "/metrics"]} == {200}


def test_slow_pages_leave_threads_for_label_studio(sample, client, monkeypatch):
    entered, release, figures_of = threading.Semaphore(0), threading.Event(), routes.project_figures

    def slow_figures(state):
        entered.release()
        release.wait(60)
        return figures_of(state)

    monkeypatch.setattr(routes, "project_figures", slow_figures)
    with ThreadPoolExecutor(8) as pool:
        waiting = [pool.submit(client.application.test_client().get, "/projects/1") for _ in range(8)]
        try:
            assert all(entered.acquire(timeout=60) for _ in waiting)
            assert client.get("/projects/1/review").status_code == 429
            assert client.post("/predict", json={"project": FULL, "tasks": []}).status_code == 200
        finally:
            release.set()
    assert {one.result().status_code for one in waiting} == {200}
    assert client.get("/projects/1/review").status_code == 200


@pytest.mark.parametrize(
    ("configured", "hostname", "asked_as", "expected"),
    [
        ({"studio_public_url": "https://ls.example/x/"}, None, "localhost", "https://ls.example/x"),
        ({"label_studio_url": "http://u:p@127.0.0.1:8080/"}, None, "localhost:9090", "http://127.0.0.1:8080"),
        ({"label_studio_url": "http://127.0.0.1:8080"}, None, "lab.example:9090", "http://lab.example:8080"),
        ({}, "http://[::1]:8080", "localhost", "http://[::1]:8080"),
        ({}, "javascript://x/%0aalert(1)", "localhost", None),
        ({}, None, "localhost", None),
    ],
)
def test_links_use_the_browsers_address_for_label_studio(
    service, client, configured, hostname, asked_as, expected
):
    key = "key" if "label_studio_url" in configured else None
    state = service.state(FULL)
    state.register(Registration(label_config=clinic.CONFIG, hostname=hostname))
    with client.application.test_request_context(base_url=f"http://{asked_as}"):
        assert studio_address(load_settings(label_studio_api_key=key, **configured), state) == expected
