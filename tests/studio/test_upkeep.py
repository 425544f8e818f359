"""`tidy` and `facts` on a project and its companion."""

import json

import pytest

from spanloop.backend import tidying
from tests import clinic
from tests.studio.by_hand import backend_by_hand, command
from tests.studio.harness import kind_of

GOLD = clinic.sentences(40)


def triple(document):
    return document.name(document.spans[0]), document.relations[0].label, document.name(document.spans[1])


@pytest.fixture
def backend(site, clinic_encoder, tmp_path):
    with backend_by_hand(site, clinic_encoder, tmp_path / "data") as backend:
        yield backend


@pytest.fixture
def projects(site, backend, tmp_path):
    """Known facts fill the companion with confirm tasks, so no model is needed."""
    main, second = site.new_project(GOLD), site.new_project()
    backend.connect(main, top_k=1, blind_share=0)
    (tmp_path / "known.csv").write_text("\n".join(",".join(triple(one)) for one in GOLD), encoding="utf-8")
    command(
        "facts",
        "import",
        tmp_path / "known.csv",
        "--project",
        main,
        "--head-type",
        "药物",
        "--tail-type",
        "症状",
    )
    backend.configure(top_k=20, blind_share=0.1, companion=second)
    backend.work(main)
    return main, second


def contents(site, *projects):
    tasks = [task for project in projects for task in site.tasks(project)]
    return {task["id"]: [one["id"] for one in task["predictions"]] for task in tasks}


def draft(site, task):
    site.call("POST", f"tasks/{task['id']}/drafts", {"result": []})


def predict(site, task, version):
    return site.call("POST", "predictions/", {"task": task["id"], "result": [], "model_version": version})[
        "id"
    ]


def test_tidy_removes_only_what_nobody_can_miss(site, backend, projects, monkeypatch):
    main, second = projects
    backend.configure(top_k=4, blind_share=0.1, companion=second)
    status = backend.work(main)
    queue = {*status.ranked, *status.companion.ranked}
    tasks = site.tasks(main) + site.tasks(second)
    assert any(kind_of(task) == "blind" and task["id"] not in queue for task in tasks)
    stale = [one for one in tasks if kind_of(one) in ("window", "confirm") and one["id"] not in queue]
    answered, skipped, drafted, opened, foreign, late, racing, *litter = stale
    assert {task["project"] for task in litter} == {main, second}
    site.submit(answered, [])
    site.submit(skipped, [], was_cancelled=True)
    colleague = site.join(f"tidy{main}@example.com")
    draft(colleague, drafted)
    predict(site, opened, "spanloop-1")
    superseded, *_ = [predict(site, foreign, version) for version in ("spanloop-1", "theirs", "spanloop-2")]
    # The user's own tasks, which two models have pre-annotated.
    idle, begun, done = tasks[:3]
    outdated, *_ = [
        predict(site, task, version)
        for task in (idle, begun, done)
        for version in ("spanloop-1", "spanloop-2", "theirs")
    ]
    draft(colleague, begun)
    site.submit(done, [], was_cancelled=True)
    before = contents(site, *projects)

    listed = command("tidy", "--project", main, "--dry-run").output
    assert all(str(task["id"]) in listed for task in litter) and "opened lately" in listed
    assert "1 with a draft" in listed
    command("tidy", "--project", main, input="n\n", status=1)
    assert contents(site, *projects) == before

    # One person begins a task while tidy asks, and another between its last look and the deletion.
    monkeypatch.setattr("click.confirm", lambda *_, **__: draft(site, late))
    delete = tidying.Tidier._delete

    def raced(self, project_id, ids):
        assert backend.state(main).is_busy()
        if racing["id"] in ids:
            site.submit(racing, [])
        delete(self, project_id, ids)

    monkeypatch.setattr(tidying.Tidier, "_delete", raced)
    assert "changed meanwhile" in command("tidy", "--project", main).output
    expected = {key: value for key, value in before.items() if key not in {task["id"] for task in litter}}
    assert contents(site, *projects) == expected

    command("tidy", "--project", main, "--yes", "--idle-hours", 0)
    del expected[opened["id"]]
    expected[foreign["id"]].remove(superseded)
    expected[idle["id"]].remove(outdated)
    assert contents(site, *projects) == expected
    assert "Nothing was removed" in command("tidy", "--project", main, "--yes").output
    # With nothing selected, Label Studio would delete everything.
    delete(tidying.Tidier(None, None, None), main, [])

    backend.work(main)
    for project in projects:
        task = site.next_task(project)
        assert task["data"]["ask"] != "stop" and "source_task" in task["data"]
        site.submit(task, [], parent_prediction=task["predictions"][0]["id"])


def test_facts_are_what_people_submitted_in_either_project(site, backend, projects, tmp_path):
    main, second = projects
    gold = {one.text: one for one in GOLD}

    def shown(task):
        return [item | {"origin": "prediction"} for item in task["predictions"][0]["result"]]

    confirms = [task for task in site.tasks(second) if task["data"]["ask"] == "confirm"]
    right = [
        task
        for task in confirms
        if task["data"]["spanloop_question"]["label"] == triple(gold[task["data"]["body"]])[1]
    ]
    accepted = right[0]
    skipped, drafted, copied = [task for task in confirms if task is not accepted][:3]
    site.submit(accepted, shown(accepted), lead_time=2.5)
    site.submit(skipped, shown(skipped), was_cancelled=True)
    site.call("POST", f"tasks/{drafted['id']}/drafts", {"result": shown(drafted)})
    selection = {"selectedItems": {"all": False, "included": [copied["id"]]}}
    site.call("POST", "dm/actions", selection, id="predictions_to_annotations", project=second)
    # A new fact: a source task, labelled the other way round.
    source = next(
        task
        for task in site.tasks(main)
        if "ask" not in task["data"] and task["id"] not in {one["data"]["source_task"] for one in confirms}
    )
    document = gold[source["data"]["body"]]
    site.submit(source, [*clinic.answer(document)[:2], clinic.link("r0", "r1", "引起", direction="left")])

    result = command("facts", "--project", main, "--out", "-")
    found = {fact["evidence"][0]["task"]: fact for fact in map(json.loads, result.stdout.splitlines())}
    assert found.keys() == {accepted["id"], source["id"]}
    fact, document = found[accepted["id"]], gold[accepted["data"]["body"]]
    assert (fact["head"], fact["relation"], fact["tail"], fact["new"]) == (*triple(document), False)
    (evidence,) = fact["evidence"]
    assert (evidence["project"], evidence["who"], evidence["sentence"]) == (
        second,
        "admin@example.com",
        document.text,
    )
    assert [tuple(evidence[end]) for end in ("head", "tail")] == [span.stretch for span in document.spans]
    assert (found[source["id"]]["head_type"], found[source["id"]]["new"]) == ("症状", True)
    assert "is a companion" in command("facts", "--project", second, status=1).output
