"""The held-out score and the gate, with a real model in a real project."""

import json
from dataclasses import replace

from spanloop.corpus import Span
from spanloop.corpus.formats import jsonl
from tests import clinic
from tests.studio.harness import kind_of

GOLD = clinic.sentences(90)


def test_held_out_text_is_never_learned_and_keeps_a_worse_model_out(site, backend):
    # A held-out set from an earlier project. Only there does anyone mark the last word but one.
    def held_out(one):
        end = len(one.text) - 1
        return replace(one, spans=(*one.spans, Span(end - 2, end, "症状")), held_out=one.reviewed)

    documents = [*map(held_out, GOLD[:24]), *GOLD[24:54]]
    (backend.folder / "in.jsonl").write_text("".join(jsonl.write(documents)), encoding="utf-8")
    backend.run(
        "convert", backend.folder / "in.jsonl", "--to", "label-studio", "--out", backend.folder / "in.json"
    )
    project_id = site.new_project(GOLD[54:])
    backend.run("import", backend.folder / "in.json", "--project", project_id)
    site.call("POST", f"projects/{project_id}/import", [{"body": GOLD[-1].text + GOLD[0].text}])
    backend_id = backend.start().connect(project_id, top_k=8, blind_share=0.5, retrain_every=100)

    status = backend.settled(project_id)
    good, score = status.model, status.model.held_out
    assert (good.tasks, good.characters) == (30, sum(len(one.text) for one in GOLD[24:54]))
    assert (score.texts, score.entities.gold, score.entities.predicted) == (24, 72, 48)
    assert score.triples.interval[0] > 0.8
    terms = backend.run("dictionary", "list", "--project", project_id)
    assert clinic.DRUGS[0] in terms and not any(closing[-3:-1] in terms for closing in clinic.CLOSINGS)

    # Blind tasks show nothing, in the stream or in the table.
    assert site.next_task(project_id)["predictions"][0]["result"]
    blind = [task for task in site.tasks(project_id) if kind_of(task) == "blind"]
    assert len(blind) == 4
    selected = {
        "selectedItems": {"all": False, "included": [blind[0]["id"], blind[0]["data"]["source_task"]]}
    }
    site.call("POST", "dm/actions", selected, project=project_id, id="retrieve_tasks_predictions")
    for task_id in selected["selectedItems"]["included"]:
        assert {json.dumps(one["result"]) for one in site.call("GET", "predictions/", task=task_id)} == {"[]"}
    site.answer(blind[0], GOLD)

    # Someone swaps the two relation labels throughout the training text.
    trained = {one.text: one for one in GOLD[24:54]}
    for task in site.tasks(project_id):
        if truth := trained.get(task["data"]["body"]):
            (other,) = set(clinic.SCHEMA.relations) - {truth.relations[0].label}
            swapped = replace(truth, relations=(replace(truth.relations[0], label=other),))
            site.call(
                "PATCH", f"annotations/{task['annotations'][0]['id']}/", {"result": clinic.answer(swapped)}
            )
    site.call("POST", f"ml/{backend_id}/train", {})
    status = backend.settled(project_id)
    bad = status.history[-1]
    assert "F1 on triples fell" in bad.refused and bad.held_out.texts == 25 and bad.changed > 0.3
    assert (
        status.model.version == good.version == site.next_task(project_id)["predictions"][0]["model_version"]
    )
    backend.state(project_id).request("catch-up")
    assert backend.settled(project_id).history == status.history

    backend.run("models", "pin", bad.version, "--project", project_id)
    assert backend.settled(project_id).rounds == status.rounds + 1
    assert site.next_task(project_id)["predictions"][0]["model_version"] == bad.version
    assert sum(bool(one.held_out) for one in backend.export(project_id).values()) >= 24 + 4
