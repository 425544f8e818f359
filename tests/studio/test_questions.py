"""Each kind of question, across a project and its companion."""

import json

import pytest

from tests import clinic
from tests.studio.harness import kind_of, window_of

GOLD = {one.text: one for one in clinic.sentences(70)}
FIRST, REST = list(GOLD.values())[:30], list(GOLD.values())[30:]
OPTIONS = {"top_k": 30, "retrain_every": 100}


def prefill(task):
    (prediction,) = task["predictions"]
    return [item | {"origin": "prediction"} for item in prediction["result"]]


def shape(task):
    """How many entities and links a task is pre-filled with."""
    types = [item["type"] for item in prefill(task) if item.get("from_name") != "context"]
    return types.count("labels"), types.count("relation")


def serve(site, project_id, kind):
    """The next task of a kind, past whatever comes before it."""
    while kind_of(task := site.next_task(project_id)) != kind:
        site.submit(task, [], was_cancelled=True)
    return task


def set_options(site, backend, project_id, **options):
    backend.run("connect", "--project", project_id, "--extra-params", json.dumps(OPTIONS | options))
    return backend.settled(project_id)


def test_each_kind_across_two_projects_gives_one_export_and_the_right_facts(site, backend):
    main = site.new_project(REST, labelled=FIRST)
    experts = site.call("POST", "projects/", {"title": "experts"})["id"]
    backend.variables |= {"SPANLOOP_USER": "me", "SPANLOOP_PASSWORD": "hush-hush"}
    options = json.dumps(OPTIONS)
    backend.start().run("connect", "--project", main, "--companion", experts, "--extra-params", options)
    status = backend.settled(main)
    assert status.error is None
    kinds = {one: set(map(kind_of, site.tasks(one))) for one in (main, experts)}
    assert kinds[main] == {None, "entities", "blind", "stop"}
    assert {"confirm", "stop"} <= kinds[experts] <= {"confirm", "relations", "stop"}

    # The expert accepts one relation and rejects another.
    expert = site.join(f"expert-{experts}@example.com")
    accepted = serve(expert, experts, "confirm")
    assert accepted["id"] in status.companion.ranked and shape(accepted) == (2, 1)
    assert accepted["predictions"][0]["model_version"] == status.model.version
    expert.submit(accepted, prefill(accepted), lead_time=2.5)
    rejected = serve(expert, experts, "confirm")
    expert.submit(rejected, prefill(rejected)[:2], lead_time=4)

    # Someone else marks entities, and answers a blind task.
    tagged = serve(site, main, "entities")
    assert shape(tagged) == (2, 0)
    site.submit(tagged, clinic.answer(GOLD[tagged["data"]["body"]])[:2])
    blind = serve(site, main, "blind")
    assert shape(blind) == (0, 0) and blind["data"]["ask"] == "window"
    site.answer(blind, GOLD.values())
    assert backend.settled(main).annotations == len(FIRST) + 4

    # Those entities come back to the expert, to be linked.
    set_options(site, backend, main, companion=experts, asks="relations", top_k=60)
    linked = next(task for task in site.tasks(experts) if task["data"]["body"] == tagged["data"]["body"])
    assert linked["data"]["ask"] == "relations" and linked["overlap"] == 1 and shape(linked) == (2, 0)
    head, tail = prefill(linked)
    label = GOLD[linked["data"]["body"]].relations[0].label
    expert.submit(linked, [head, tail, clinic.link(head["id"], tail["id"], label)], lead_time=3)

    # Without the companion, its answers remain, and windows are asked again.
    assert set_options(site, backend, main, min_window=25, max_window=30).companion is None
    assert site.call("GET", "ml/", project=experts) == site.call("GET", "webhooks/", project=experts) == []
    assert site.call("GET", f"projects/{experts}")["sampling"] == "Sequential sampling"
    assert expert.next_task(experts) is None
    window = serve(site, main, "window")
    site.answer(window, GOLD.values())

    exported = backend.export(main)
    accepted_text, rejected_text, linked_text, blind_text = (
        exported[task["data"]["body"]] for task in (accepted, rejected, linked, blind)
    )
    assert len(exported) == len(GOLD) and blind_text.held_out == (window_of(blind),)
    assert len(accepted_text.checked_pairs) == len(rejected_text.checked_pairs) == 1
    assert not (rejected_text.spans or rejected_text.reviewed) and linked_text.is_fully_reviewed

    facts = [json.loads(line) for line in backend.run("facts", "--project", main, "--out", "-").splitlines()]
    found = {
        (fact["head"], fact["relation"], fact["tail"], one["project"], one["task"], one["who"], *one["head"])
        for fact in facts
        for one in fact["evidence"]
    }
    sources = [task for task in site.tasks(main) if task["annotations"] and not window_of(task)]
    (owner,) = {
        one["created_username"].split()[0].rstrip(",") for task in sources for one in task["annotations"]
    }
    vetted = [(task, main, owner) for task in (*sources, blind, window)]
    vetted += [(task, experts, f"expert-{experts}@example.com") for task in (accepted, linked)]
    expected = set()
    for task, project_id, who in vetted:
        truth = GOLD[task["data"]["body"]]
        (drug, symptom), (relation,) = truth.spans, truth.relations
        names = truth.name(drug), relation.label, truth.name(symptom)
        expected.add((*names, project_id, task["id"], who, *drug.stretch))
    assert found == expected


@pytest.mark.thorough
def test_mistakes_with_a_companion_name_their_remedy_and_stop_nothing(site, backend):
    main = site.new_project(REST, labelled=FIRST)
    backend.start()
    other_labels = site.new_project(config=clinic.CONFIG.replace("治疗", "缓解"))
    for wrong, remedy in (
        (main, "Create an empty project"),
        (other_labels, "Copy the labeling config"),
        (site.new_project(REST[:1]), "has tasks of its own"),
        (2**31 - 1, "does not exist"),
    ):
        assert remedy in backend.run("connect", "--project", main, "--companion", wrong, fails=True)

    # The settings form checks nothing, so the status tells, and the main project gets the questions.
    backend.connect(main, companion=other_labels, **OPTIONS)
    assert "Copy the labeling config" in backend.settled(main).error
    assert "confirm" in {task["data"].get("ask") for task in site.tasks(main)}
    site.call("PATCH", f"projects/{other_labels}", {"label_config": clinic.CONFIG})
    backend.state(main).request("check")
    assert backend.settled(main).error is None and site.next_task(other_labels)
    assert f"companion of project {main}" in backend.run("disconnect", "--project", other_labels, fails=True)
    second = site.new_project(REST[:1])
    assert backend.run("connect", "--project", second, "--companion", other_labels, fails=True)

    assert f"Project {other_labels}: Removed the backend" in backend.run("disconnect", "--project", main)
    assert site.call("GET", f"projects/{other_labels}")["label_config"] == clinic.CONFIG
    backend.run("connect", "--project", main, "--companion", other_labels)
    assert backend.settled(main).error is None and site.next_task(other_labels)

    site.call("DELETE", f"projects/{other_labels}")
    backend.state(main).request("check")
    assert "Was it deleted?" in backend.settled(main).error and site.next_task(main)
    assert len(backend.export(main)) == len(GOLD) and "were deleted" in backend.messages
