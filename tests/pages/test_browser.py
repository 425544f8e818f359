"""The pages in Chromium, served behind a login."""

import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

from spanloop.backend import preannotation
from spanloop.backend.app import create_app
from spanloop.backend.service import Service
from spanloop.backend.settings import load_settings
from spanloop.backend.state import Preannotation
from spanloop.backend.terms import TermStore
from tests.pages.sample import MARKUP
from tests.studio.conftest import page as page

TABS = ("Overview", "Review", "Dictionary", "Facts")
SHOWN_TITLE = f"门诊记录 {MARKUP}<U+202E><U+D83D>"


@pytest.fixture
def address(service):
    given = {"user": "lead", "password": "secret", "studio_public_url": service.settings.studio_public_url}
    app = create_app(Service(load_settings(data_dir=service.settings.data_dir, **given)))
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()
    server.server_close()


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()


def look_at_each_tab(page):
    for tab in TABS:
        press(page, tab, "link")
        for width in (360, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, tab
        assert page.locator("img").count() == 0
        assert page.evaluate(
            "[...document.querySelectorAll('input:not([type=hidden]), select')].every(e => e.labels.length)"
        )
        yield tab


def test_a_project_lead_uses_every_page(page, sample, address):
    browser = page.context.browser
    page = browser.new_page(http_credentials={"username": "lead", "password": "secret"})
    page.set_default_timeout(60_000)
    complaints, asked = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: asked.append(request.url))
    main = page.get_by_role("main")

    page.goto(address)
    assert page.get_by_role("rowheader").get_by_role("link").all_inner_texts() == [
        "A new project",
        SHOWN_TITLE,
    ]
    press(page, "A new project", "link")
    empty = dict(
        zip(TABS, ("No score yet", "No label is in doubt", "No terms yet", "No facts yet"), strict=True)
    )
    for tab in look_at_each_tab(page):
        expect(main).to_contain_text(empty[tab])

    page.goto(f"{address}/projects/1")
    expect(page.get_by_role("heading", level=1)).to_have_text(SHOWN_TITLE)
    for tab in look_at_each_tab(page):
        expect(main).to_contain_text({"Overview": "82.4", "Facts": "1–50 of 66"}.get(tab, MARKUP))

    # Facts
    page.get_by_label("Search").fill("onerror")
    press(page, "Search")
    page.locator("summary").click()
    assert page.locator("mark").all_inner_texts() == [MARKUP, "头痛"]
    with page.expect_download() as download:
        page.get_by_role("link", name="jsonl").click()
    assert len(Path(download.value.path()).read_bytes().splitlines()) == 1

    # The dictionary
    press(page, "Dictionary", "link")
    terms, typed = TermStore(sample.state.folder), '二甲"双胍\u202e'
    page.get_by_role("textbox", name="Term").fill(typed)
    press(page, "Add")
    expect(page.get_by_role("rowheader")).to_have_text('二甲"双胍<U+202E>')
    press(page, "Block: 二甲")
    assert [(one.label, one.origin) for one in terms.lookup(typed)] == [("药物", "blocked")]
    press(page, "Unblock")
    assert terms.lookup(typed) == []

    # The review list
    press(page, "Review", "link")
    task = sample.turned_task.id
    link = page.get_by_role("listitem").filter(has_text="Reversed relation").get_by_role("link")
    expect(link).to_have_attribute("href", f"http://localhost:8080/projects/1/data?task={task}")
    press(page, f"Dismiss: task {task}")
    expect(page.get_by_role("listitem")).to_have_count(10)
    press(page, "Dismissed", "link")
    press(page, "Bring back")
    expect(main).to_contain_text("Nothing is dismissed")

    # Models, and a job
    press(page, "Overview", "link")
    assert page.locator(".triples circle").count() == 7
    press(page, "Roll back")
    assert sample.state.status().model.version == "spanloop-6"
    press(page, "Pin: spanloop-4")
    expect(page.get_by_role("rowheader", name="spanloop-4")).to_contain_text("Pinned")
    press(page, "Unpin")
    assert sample.state.status().model.version == "spanloop-7"
    press(page, "Pre-annotate all tasks")
    assert preannotation.is_ordered(sample.state)
    sample.change_status(preannotation=Preannotation(order="all", done=2000, total=9000))
    press(page, "Stop")
    assert not preannotation.is_ordered(sample.state)
    expect(main).to_contain_text("2,000 of 9,000 tasks")
    press(page, "Train now")
    with sample.state.lock():
        assert "train" in sample.state.take_requests()
        sample.change_status(activity="training 3/12", error="The disk is full. Free some room.")
        expect(page.get_by_role("progressbar", name="Training")).to_have_attribute(
            "value", "3", timeout=60_000
        )
        sample.state.finish_requests()
    press(page, "Show the new figures", "link")
    expect(page.get_by_role("alert")).to_contain_text("Free some room")

    assert complaints == []
    assert all(url.startswith(address) for url in asked)
