"""The whole loop through Label Studio's API."""

from itertools import combinations

import pytest

from tests import clinic
from tests.studio.harness import wait_for, window_of

OPTIONS = {"top_k": 30, "min_window": 10, "max_window": 16, "retrain_every": 16}


def suggested(task, kind):
    (prediction,) = task["predictions"]
    return [item for item in prediction["result"] if kind in (item["type"], item.get("from_name"))]


def ranked(site, project_id):
    """The tasks that can be served, by their lowest rank."""
    ranks = {}
    for task in site.tasks(project_id):
        scores = [one["score"] for one in task["predictions"] if one["model_version"] == "mine"]
        if scores and task["overlap"] and not task["annotations"]:
            ranks[min(scores)] = task
    return [ranks[score] for score in sorted(ranks)]


@pytest.mark.parametrize("runner", ["local", "rq"])
def test_label_retrain_correct_and_export(site, backend, runner, request):
    if runner == "rq":
        backend.variables["REDIS_URL"] = request.getfixturevalue("redis_server").url
        backend.start_worker()
    gold = clinic.sentences(60)
    project_id = site.new_project(gold)
    backend.start().connect(project_id, **OPTIONS)
    assert backend.settled(project_id).model is None
    assert site.call("GET", f"projects/{project_id}")["sampling"] == "Uncertainty sampling"

    # Whole sentences first, with the dictionary's suggestions from the first annotation on.
    first = site.next_task(project_id)
    assert window_of(first) == (0, len(first["data"]["body"]))
    assert suggested(first, "kinds") == []
    site.answer(first, gold)
    backend.settled(project_id)
    drug = next(name for name in clinic.DRUGS if name in first["data"]["body"])
    other = next(
        t
        for t in site.tasks(project_id)
        if drug in t["data"]["body"] and t["data"]["body"] != first["data"]["body"]
    )
    site.call(
        "POST",
        "dm/actions",
        {"selectedItems": {"all": False, "included": [other["id"]]}},
        project=project_id,
        id="retrieve_tasks_predictions",
    )
    (prediction,) = site.call("GET", "predictions/", task=other["id"])
    assert next(one["meta"] for one in prediction["result"] if one["value"]["text"] == drug) == {
        "text": ["dictionary"]
    }

    # Ten annotations bring the first model by themselves.
    for _ in range(9):
        site.answer(site.next_task(project_id), gold)
    first_model = backend.settled(project_id).model
    assert first_model.annotations == 10

    # Sixteen more bring the next.
    for _ in range(16):
        site.answer(site.next_task(project_id), gold)
    status = backend.settled(project_id)
    assert (status.model.annotations, status.error) == (26, None)
    assert status.model.version != first_model.version

    queue = ranked(site, project_id)
    for one, two in combinations(queue, 2):
        (a, b), (c, d) = window_of(one), window_of(two)
        assert one["data"]["source_task"] != two["data"]["source_task"] or b <= c or d <= a

    # Windows come in the order of their ranks. Correct the first suggested relation.
    for expected in queue:
        task = site.next_task(project_id)
        assert task["id"] == expected["id"]
        assert task["predictions"][0]["model_version"] == status.model.version
        if suggested(task, "relation"):
            break
        site.answer(task, gold)
    start, end = window_of(task)
    text = task["data"]["body"]
    grey = [(one["value"]["start"], one["value"]["end"]) for one in suggested(task, "context")]
    assert grey == [side for side in ((0, start), (end, len(text))) if side[0] < side[1]] != []

    result = [one | {"origin": "prediction"} for one in task["predictions"][0]["result"]]
    relation = next(one for one in result if one["type"] == "relation")
    (corrected,) = relation["labels"] = sorted(set(clinic.SCHEMA.relations) - {relation["labels"][0]})
    keys = {
        one["id"]: (one["value"]["start"], one["value"]["end"], *one["value"]["labels"])
        for one in result
        if "id" in one
    }
    site.submit(task, result)

    exported = backend.export(project_id)
    assert len(exported) == len(gold)
    assert (keys[relation["from_id"]], corrected, keys[relation["to_id"]]) in clinic.triples(exported[text])
    assert exported[text].within_reviewed(start, end)
    for truth in gold:
        document = exported[truth.text]
        if truth.text != text:
            assert clinic.triples(document) <= clinic.triples(truth)
            assert {span for span in truth.spans if document.touches_reviewed(*span.stretch)} <= set(
                document.spans
            )


def test_skips_edits_deletions_and_the_end_of_the_queue(site, backend):
    gold = clinic.sentences(3)
    project_id = site.new_project(gold)
    backend_id = backend.start().connect(project_id)
    backend.settled(project_id)

    skipped = site.next_task(project_id)
    skip = site.submit(skipped, [clinic.region("a", 0, 2, "药物")], was_cancelled=True)
    edited = site.answer(edited_task := site.next_task(project_id), gold)
    deleted = site.answer(deleted_task := site.next_task(project_id), gold)
    backend.settled(project_id)
    assert site.next_task(project_id) is None
    assert site.call("GET", f"tasks/{skipped['id']}")["overlap"] == 0, "other annotators would be asked"

    site.call("PATCH", f"annotations/{edited['id']}/", {"result": [clinic.region("a", 2, 5, "症状")]})
    site.call("DELETE", f"annotations/{deleted['id']}/")
    backend.settled(project_id)
    assert (
        backend.run("dictionary", "list", "--project", project_id).count(edited_task["data"]["body"][2:5])
        == 1
    )
    assert not any(
        drug in backend.run("dictionary", "list", "--project", project_id) for drug in clinic.DRUGS
    )
    assert site.next_task(project_id)["id"] == deleted_task["id"]

    exported = backend.export(project_id)
    assert [span.key for span in exported[edited_task["data"]["body"]].spans] == [(2, 5, "症状")]
    assert not exported[skipped["data"]["body"]].is_labelled
    assert not exported[deleted_task["data"]["body"]].is_labelled

    site.call("POST", f"ml/{backend_id}/train", {})
    assert backend.settled(project_id).model.annotations == 1
    assert skipped["data"]["body"] not in [task["data"]["body"] for task in ranked(site, project_id)]

    # Taking the skip back opens its text again.
    site.call("DELETE", f"annotations/{skip['id']}/")
    served = set()
    while backend.settled(project_id) and (task := site.next_task(project_id)):
        served.add(task["data"]["body"])
        site.answer(task, gold)
    assert served == {skipped["data"]["body"], deleted_task["data"]["body"]}


def test_two_projects_and_a_restart(site, backend):
    gold = clinic.sentences(30)
    entities_only = clinic.CONFIG.replace(
        '<Relations><Relation value="治疗"/><Relation value="引起"/></Relations>', ""
    )
    first = site.new_project(gold[20:], labelled=gold[:20], config=entities_only)
    second = site.new_project(gold[20:])
    backend.start().connect(first, top_k=40)
    backend.connect(second)
    before = backend.settled(first).model
    assert backend.settled(second).model is None

    shown = [item for task in ranked(site, first) for one in task["predictions"] for item in one["result"]]
    assert {item.get("from_name") for item in shown} == {"kinds", "context"}
    assert suggested(site.next_task(second), "kinds") == []

    backend.stop()
    site.answer(site.next_task(first), gold)
    backend.start()
    wait_for(lambda: backend.state(first).status().model != before, "a round at start-up")
    assert backend.settled(first).model.annotations == 21


def test_connect_with_a_login_and_a_personal_token_then_disconnect(site, backend, request):
    site.call("POST", "jwt/settings", {"api_tokens_enabled": True, "legacy_api_tokens_enabled": True})
    personal = site.call("POST", "token/", {})["token"]
    request.addfinalizer(lambda: site.call("POST", "token/blacklist/", {"refresh": personal}))
    backend.variables |= {
        "LABEL_STUDIO_API_KEY": personal,
        "SPANLOOP_USER": "me",
        "SPANLOOP_PASSWORD": "hush-hush",
    }
    gold = clinic.sentences(5)
    project_id = site.new_project(gold)
    before = site.call("GET", f"projects/{project_id}")
    assert "health check failed" in backend.run("connect", "--project", project_id, fails=True)

    backend.start().run("connect", "--project", project_id, "--extra-params", '{"top_k": 3}')
    backend.run("connect", "--project", project_id)
    assert backend.settled(project_id).waiting == 3
    assert "ranked order" in backend.log() and "context control" in backend.log()

    # Only a webhook that got past the login can tell the backend of this.
    task = site.next_task(project_id)
    site.answer(task, gold)
    assert backend.settled(project_id).annotations == 1

    assert "Removed the hidden context control" in backend.run("disconnect", "--project", project_id)
    after = site.call("GET", f"projects/{project_id}")
    for key in "sampling", "label_config", "model_version":
        assert after[key] == before[key]
    assert (
        site.call("GET", "ml/", project=project_id) == site.call("GET", "webhooks/", project=project_id) == []
    )
    assert backend.export(project_id)[task["data"]["body"]].spans
    assert personal not in backend.log() and task["data"]["body"] not in backend.log()

    backend.run("connect", "--project", project_id)
    assert backend.settled(project_id).waiting == 4
    assert len(site.tasks(project_id)) <= 5 + 5 + 1, "a window that is picked again keeps its task"
    assert window_of(site.next_task(project_id))


def test_the_settings_form_alone_is_enough_and_explains_a_bad_config(site, backend):
    del backend.variables["LABEL_STUDIO_URL"], backend.variables["LABEL_STUDIO_API_KEY"]
    project_id = site.new_project(clinic.sentences(4))
    backend.start().connect(project_id)
    assert backend.settled(project_id).waiting == 4

    choices = '<View><Text name="t" value="$body"/><Rating name="c" toName="t"/></View>'
    refusal = site.http.post(
        "/api/ml/", json={"project": site.new_project(config=choices), "url": backend.url}
    )
    assert "needs a Text tag that shows task data, and a Labels tag" in refusal.text


def test_a_text_column_named_ask_and_a_column_that_some_tasks_lack(site, backend):
    config = clinic.CONFIG.replace("$body", "$ask")
    project_id = site.new_project(config=config)
    texts = {one.text for one in clinic.sentences(3)}
    site.call("POST", f"projects/{project_id}/import", [{"ask": text} for text in texts])
    with_ward = config.replace("<Relations>", '<Text name="ward" value="$ward"/><Relations>')
    site.call("PATCH", f"projects/{project_id}", {"label_config": with_ward})
    backend.start().connect(project_id)
    assert backend.settled(project_id).rounds == 1
    assert {task["data"]["ask"] for task in ranked(site, project_id)} == texts


def test_a_window_that_someone_has_begun_keeps_its_place(site, backend):
    gold = clinic.sentences(4)
    project_id = site.new_project(gold[1:], labelled=gold[:1])
    backend_id = backend.start().connect(project_id, min_window=5, max_window=8)
    backend.settled(project_id)
    begun, *others = ranked(site, project_id)
    site.call("POST", f"tasks/{begun['id']}/drafts", {"result": [clinic.region("a", 0, 2, "药物")]})
    site.call("POST", f"ml/{backend_id}/train", {})
    backend.settled(project_id)
    queue = ranked(site, project_id)
    assert [task["id"] for task in queue if task["data"]["body"] == begun["data"]["body"]] == [begun["id"]]
    assert not {task["id"] for task in others} & {task["id"] for task in queue}
