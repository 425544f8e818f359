"""The whole loop as a person sees it, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from examples.local_studio import USER
from spanloop.backend.tasks import Annotation
from tests import clinic
from tests.studio.harness import kind_of, window_of

# Where a word is on the screen, whichever highlight it now sits in.
WORD_BOX = """(container, word) => {
  const nodes = document.createTreeWalker(container, NodeFilter.SHOW_TEXT);
  while (nodes.nextNode()) {
    const at = nodes.currentNode.data.indexOf(word);
    if (at < 0) continue;
    const range = document.createRange();
    range.setStart(nodes.currentNode, at);
    range.setEnd(nodes.currentNode, at + word.length);
    return range.getBoundingClientRect().toJSON();
  }
}"""


def log_in(page, site):
    page.goto(f"{site.url}/user/login")
    page.fill("#email", USER)
    page.fill("#password", site.password)
    page.keyboard.press("Enter")
    page.wait_for_url(lambda url: "/user/login" not in url)


def label_all_tasks(page, site, project_id):
    page.goto(f"{site.url}/projects/{project_id}/data")
    with page.expect_response(lambda response: "next_task" in response.url) as served:
        page.get_by_text("Label All Tasks").click()
    task = served.value.json()
    expect(page.locator(".lsf-richtext__container")).to_have_text(task["data"]["body"], timeout=90_000)
    return task


def highlight(page, word):
    return page.locator(".htx-highlight", has_text=re.compile(f"^{word}$")).first


def mark(page, word, label):
    page.locator(".lsf-label", has_text=label).first.click()
    box = page.locator(".lsf-richtext__container").evaluate(WORD_BOX, word)
    middle = box["top"] + box["height"] / 2
    page.mouse.move(box["left"] + 2, middle)
    page.mouse.down()
    page.mouse.move(box["right"] - 2, middle, steps=4)
    page.mouse.up()
    highlight(page, word).wait_for()


def toggle_relation_labels(page, *labels):
    page.locator("#Relations-draggable").click()
    page.locator(".lsf-relations__item").hover()
    page.get_by_role("button", name="Show Relation Labels").click()
    page.locator(".lsf-relation-meta button").first.click()
    for label in labels:
        page.get_by_role("option", name=label).click()
    page.keyboard.press("Escape")


def submit(page):
    with page.expect_response(lambda response: "next_task" in response.url) as served:
        page.get_by_role("button", name="Submit current annotation").click()
    return served.value.json()


@pytest.mark.thorough
def test_each_kind_of_question(site, backend, page):
    gold = {document.text: document for document in clinic.sentences(60)}
    documents = list(gold.values())
    main, experts = site.new_project(documents[30:], labelled=documents[:30]), site.new_project()
    options = {"companion": experts, "top_k": 8, "blind_share": 0.5, "retrain_every": 100}
    backend_id = backend.start().connect(main, **options, asks="entities")
    backend.settled(main)
    log_in(page, site)

    def answer(task, kind, hint, *keys):
        """Press the keys and Ctrl+Enter. Returns the next task."""
        assert kind_of(task) == kind
        expect(page.locator(".lsf-richtext__container")).to_have_text(task["data"]["body"])
        expect(page.get_by_text(hint)).to_be_visible()
        expect(page.locator(".htx-highlight")).to_have_count(0 if kind == "blind" else 2)
        page.screenshot(path=backend.folder / f"{kind}.png")
        with page.expect_response(lambda response: "next_task" in response.url) as served:
            for key in (*keys, "Control+Enter"):
                page.keyboard.press(key)
        return served.value.json()

    def switch_to(asks):
        form = {
            "project": main,
            "url": backend.url,
            "extra_params": {**options, "asks": asks, "blind_share": 0},
        }
        site.call("PATCH", f"ml/{backend_id}", form)
        backend.settled(main)

    tagged = label_all_tasks(page, site, main)
    answer(answer(tagged, "entities", "Mark the entities"), "blind", "No suggestions this time")

    switch_to("relations")
    unlinked = label_all_tasks(page, site, experts)
    switch_to("confirm")
    for task in site.tasks(experts):  # A later verdict on the open task's text would overrule it.
        if kind_of(task) == "confirm" and task["data"]["body"] == unlinked["data"]["body"]:
            site.call("PATCH", f"tasks/{task['id']}/", {"overlap": 0})
    accepted = answer(unlinked, "relations", "Link the marked entities")
    page.on("dialog", lambda dialog: dialog.accept())
    rejected = answer(accepted, "confirm", "Does the text say this?")
    answer(rejected, "confirm", "Does the text say this?", "Control+Backspace")

    exported = backend.export(main)
    tagged_text, unlinked_text, accepted_text, rejected_text = (
        exported[task["data"]["body"]] for task in (tagged, unlinked, accepted, rejected)
    )
    assert tagged_text.spans == gold[tagged_text.text].spans
    assert clinic.triples(accepted_text) == clinic.triples(gold[accepted_text.text])
    for document in unlinked_text, rejected_text:
        assert document.is_pair_decided(*(span.stretch for span in gold[document.text].spans))
        assert not document.relations
    for project_id, task in (main, tagged), (experts, accepted):
        (annotation,) = next(one for one in site.tasks(project_id) if one["id"] == task["id"])["annotations"]
        assert Annotation.model_validate(annotation).accepted is True and annotation["lead_time"] > 0


def test_connect_label_retrain_correct_and_export(site, backend, page):
    gold = {document.text: document for document in clinic.sentences(50)}
    project_id = site.new_project(gold.values())
    backend.start()

    log_in(page, site)
    page.goto(f"{site.url}/projects/{project_id}/settings/ml")
    page.get_by_role("button", name="Add machine learning model").click()
    page.fill("[name=title]", "spanloop")
    page.fill("[name=url]", backend.url)
    page.fill("[name=extra_params]", '{"top_k": 45, "min_window": 20, "max_window": 22}')
    page.get_by_role("button", name="Save machine learning form").click()
    page.get_by_text("Connected", exact=True).wait_for()
    assert backend.settled(project_id).model is None

    # Label a first sentence from nothing.
    first = gold[label_all_tasks(page, site, project_id)["data"]["body"]]
    for span in first.spans:
        mark(page, first.name(span), span.label)
    highlight(page, first.name(first.spans[0])).click()
    page.keyboard.press("Alt+r")
    highlight(page, first.name(first.spans[1])).click()
    toggle_relation_labels(page, first.relations[0].label)
    site.answer(submit(page), gold.values())

    # More labels arrive, and "Start Training" takes in the last of them.
    for task in [task for task in site.tasks(project_id) if window_of(task) and not task["annotations"]][:28]:
        site.answer(task, gold.values())
    before = backend.settled(project_id).model
    page.goto(f"{site.url}/projects/{project_id}/settings/ml")
    page.get_by_role("button", name="Machine learning model options").click()
    page.get_by_text("Start Training", exact=True).click()
    with page.expect_response(lambda response: response.url.endswith("/train")):
        page.get_by_role("button", name="Start Training").click()
    status = backend.settled(project_id)
    assert status.model.version != before.version and status.model.annotations == 30

    # The top window comes first, greyed on the outside, with a suggested relation.
    task = label_all_tasks(page, site, project_id)
    text, (start, end) = task["data"]["body"], window_of(task)
    assert task["id"] == status.ranked[0] and end - start < len(text)
    assert task["predictions"][0]["model_version"] == status.model.version
    expect(page.get_by_text(f"with all its links into the grey: {text[start:end]}")).to_be_visible()
    expect(page.locator('.htx-highlight[data-label$="context"]').first).to_be_visible()
    truth = gold[text]
    expect(page.locator(".relations-overlay").get_by_text(truth.relations[0].label)).to_be_visible()
    page.screenshot(path=backend.folder / "window.png")

    # Correct its label, and mark one more word.
    (other,) = set(clinic.SCHEMA.relations) - {truth.relations[0].label}
    word = text[-2]  # One character, so that no edge of the grey runs through it.
    mark(page, word, "症状")
    toggle_relation_labels(page, other, truth.relations[0].label)
    submit(page)

    exported = backend.export(project_id)
    assert (exported[first.text].spans, exported[first.text].relations) == (first.spans, first.relations)
    drug, symptom = (span.key for span in truth.spans)
    assert [span.key for span in exported[text].spans] == [
        drug,
        symptom,
        (len(text) - 2, len(text) - 1, "症状"),
    ]
    assert clinic.triples(exported[text]) == {(drug, other, symptom)}
    assert exported[text].reviewed == ((start, end),)
