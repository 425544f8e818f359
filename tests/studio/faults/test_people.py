"""People who change a project, and annotate, while the backend works on it."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests import clinic
from tests.studio.faults.conftest import GOLD
from tests.studio.harness import wait_for, window_of

thorough = pytest.mark.thorough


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
    colleagues = [site.join(f"annotator-{project_id}-{number}@example.com") for number in range(5)]
    submitted = []

    def annotate(number):
        colleague, rng = colleagues[number], random.Random(number)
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
