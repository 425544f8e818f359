"""A pool of several shards, on real workers: early windows, helpers, and pre-annotation."""

import signal

from spanloop.backend import preannotation, service
from tests import clinic
from tests.studio.by_hand import backend_by_hand, command
from tests.studio.harness import Pause, wait_for, window_of

GOLD = clinic.sentences(800)


def queue_of(site, backend, project_id):
    """What annotators would be shown, in order."""
    status, tasks = backend.settled(project_id), {task["id"]: task for task in site.tasks(project_id)}
    assert (status.rounds, status.error) == (1, None)
    ranked = [tasks[task_id] for task_id in status.ranked]
    return [(one["data"]["body"], window_of(one), one["predictions"][0]["result"]) for one in ranked]


def test_one_worker_two_workers_and_a_killed_one_give_the_same_queue(site, backend, redis_server, tmp_path):
    def connect():
        project_id = site.new_project(GOLD[12:], labelled=GOLD[:12])
        backend.connect(project_id, top_k=140)  # So many that the first round reads the whole pool.
        return project_id

    first, second = Pause(tmp_path / "first"), Pause(tmp_path / "second")
    backend.variables["REDIS_URL"] = redis_server.url
    backend.start().start_worker(**first.variables)
    alone = queue_of(site, backend, connect())
    assert len(alone) == 140 and "other workers scored 0 of 3 shards" in backend.log()

    # As on another host, the helper has no token.
    no_login = {"LABEL_STUDIO_URL": "", "LABEL_STUDIO_API_KEY": ""}
    helper = backend.start_worker("--shards-only", **second.variables, **no_login)
    first.at("scoring")
    helped = connect()
    first.reached()
    results = backend.state(helped).folder / "shards" / "score"
    wait_for(lambda: len(list(results.glob("*.npz"))) == 2, "the helper's shards")
    first.go_on()
    assert queue_of(site, backend, helped) == alone and "scored 2 of 3 shards" in backend.log()

    first.at("scoring")
    second.at("shard")
    abandoned = connect()
    first.reached()
    second.reached()
    helper.kill()
    second.send(signal.SIGKILL)
    first.go_on()
    assert queue_of(site, backend, abandoned) == alone and backend.log().count("scored 0 of 3 shards") == 2


def test_windows_come_before_the_pool_is_encoded_and_a_command_preannotates_it(site, backend, tmp_path):
    pause = Pause(tmp_path)
    pause.at("encoding ahead")
    backend.variables |= pause.variables
    project_id = site.new_project(GOLD[12:], labelled=GOLD[:12])
    backend.start().connect(project_id, top_k=10)
    pause.reached()
    task = site.next_task(project_id)
    assert window_of(task) and task["predictions"][0]["result"]
    assert sum(path.is_file() for path in backend.data_dir.glob("vectors/**/*")) < 700
    pause.go_on()
    status = backend.settled(project_id)
    assert status.rounds == 2 and "from 787 texts" in backend.log()  # One is held out.

    assert "Added predictions to 788 tasks" in backend.run("preannotate", "--project", project_id)
    assert "to 0 tasks; 788 had them already" in backend.run("preannotate", "--project", project_id)
    sources = [task for task in site.tasks(project_id) if "ask" not in task["data"]]
    versions = [[one["model_version"] for one in task["predictions"]] for task in sources]
    assert sorted(versions) == [[]] * 12 + [[status.model.version]] * 788
    held_out = {one.text for one in backend.export(project_id).values() if one.held_out}
    bare = {
        task["data"]["body"]
        for task in sources
        if task["predictions"] and not task["predictions"][0]["result"]
    }
    assert bare == held_out != set()
    assert backend.settled(project_id).ranked == status.ranked
    assert site.join(f"later-{project_id}@example.com").next_task(project_id)["id"] in status.ranked


def test_what_retrieve_predictions_has_no_time_for_is_done_in_the_background(
    site, clinic_encoder, tmp_path, monkeypatch
):
    project_id = site.new_project(GOLD[12:30], labelled=GOLD[:12])
    chosen = sorted(task["id"] for task in site.tasks(project_id) if not task["annotations"])[:10]

    def versions():
        tasks = (task for task in site.tasks(project_id) if "ask" not in task["data"])
        return {task["id"] for task in tasks for one in task["predictions"] if one["model_version"] == model}

    with backend_by_hand(site, clinic_encoder, tmp_path) as backend:
        model, state = backend.connect(project_id).model.version, backend.state(project_id)
        monkeypatch.setattr(service, "_PREDICT_SECONDS", 0)
        monkeypatch.setattr(preannotation, "_SLICE_TASKS", 4)
        selected = {"selectedItems": {"all": False, "included": chosen}}
        site.call("POST", "dm/actions", selected, project=project_id, id="retrieve_tasks_predictions")
        assert not versions()
        progress = [backend.work(project_id).preannotation for _ in range(3)]
        assert [(one.done, one.total) for one in progress] == [(4, 10), (8, 10), (10, 10)]
        assert versions() == set(chosen) and not preannotation.is_ordered(state)

        command("preannotate", "--project", project_id, "--no-wait")
        assert backend.work(project_id).preannotation.total == 18 and state.has_work()
        assert "Stopped" in command("preannotate", "--project", project_id, "--stop").output
        assert backend.work(project_id).preannotation.done == 4 and not state.has_work()
        command("preannotate", "--project", project_id, "--no-wait")
        assert backend.work(project_id).preannotation.done == 4, "a new order starts from the first task"
