"""Import and export against a real Label Studio."""

import json
import re
from dataclasses import replace

from spanloop.corpus import Document, Relation, Span
from spanloop.corpus.formats import jsonl, read_documents
from tests import clinic
from tests.corpus.samples import RELATIONS, WHOLE, content

DOCUMENTS = [
    replace(WHOLE, relations=(*RELATIONS, Relation(1, 0, "并发症"), Relation(2, 0, 'a <"b"> & c'))),
    replace(WHOLE, id="part", text=WHOLE.text + "又", reviewed=((0, 5), (9, 11))),
    Document(
        "odd", " 𠮷\r\n<b>$x", (Span(1, 2, "疾病"), Span(1, 7, "药物")), reviewed=((0, 9),), by_name=True
    ),
    Document("unseen", "没看过"),
]


def test_a_corpus_goes_in_once_and_comes_out_whole(site, backend, tmp_path):
    source, out = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text("".join(jsonl.write(DOCUMENTS)), encoding="utf-8")
    first, second = (backend.run("import", source, "--create", "transfer") for _ in range(2))
    project_id = re.match(r"Project (\d+)", first)[1]
    assert second.startswith(f"Project {project_id} ") and "0 added, 4 already there, 3 with" in second
    assert sorted(len(task["annotations"]) for task in site.tasks(project_id)) == [0, 0, 1, 1, 1, 1]

    backend.run("export", "--project", project_id, "--out", out)
    assert list(map(content, read_documents(out))) == list(map(content, DOCUMENTS))

    for kind, name in [("JSON", "saved.json"), ("JSON_MIN", "flat.json"), ("CSV", "flat.csv")]:
        options = {"exportType": kind, "download_all_tasks": True}
        (tmp_path / name).write_bytes(
            site.http.get(f"/api/projects/{project_id}/export", params=options).content
        )
        lines = backend.run("convert", tmp_path / name, "--out", "-").splitlines()
        found = [jsonl.from_json(json.loads(line)) for line in lines]
        # A flat row cannot say who drew a span outside its window, so that span is left out.
        expected = [
            one.with_spans(s for s in one.spans if kind == "JSON" or one.touches_reviewed(*s.stretch))
            for one in DOCUMENTS
        ]
        assert [(one.id, one.text, one.spans, one.reviewed) for one in found] == [
            (one.id, one.text, one.spans, one.reviewed) for one in expected
        ], kind
        assert bool(found[0].relations) == (kind == "JSON")


def test_labels_are_added_to_a_task_that_waits_for_them(site, backend, tmp_path):
    (gold,) = clinic.sentences(1)
    project_id = site.new_project([gold])
    (tmp_path / "in.jsonl").write_text("".join(jsonl.write([gold])), encoding="utf-8")
    backend.run("import", tmp_path / "in.jsonl", "--project", project_id)
    assert clinic.triples(backend.export(project_id)[gold.text]) == clinic.triples(gold)
    assert len(site.tasks(project_id)) == 1


def test_a_task_that_label_studio_cannot_send_is_named_and_stops_nothing(site, backend):
    gold = clinic.sentences(5)
    project_id = site.new_project(labelled=gold[:3])
    broken = site.http.post(
        f"/api/projects/{project_id}/import?return_task_ids=true",
        content=json.dumps([{"body": body} for body in ("\ud83d", gold[3].text, gold[4].text)]),
        headers={"Content-Type": "application/json"},
    ).json()["task_ids"][0]
    assert list(backend.export(project_id)) == [one.text for one in gold]
    assert f"Left out task {broken}" in backend.messages
    backend.start().connect(project_id)
    assert backend.settled(project_id).waiting == 2
