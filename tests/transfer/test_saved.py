"""Label Studio's files, with no server."""

import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloop.backend.labeling import parse_config
from spanloop.backend.transfer import saved
from spanloop.cli.reading import ALL_READERS
from spanloop.corpus import Span
from spanloop.corpus.formats import FormatError, InputFile, Notes, read_documents
from tests.clinic import CONFIG, link, region
from tests.corpus.samples import WHOLE, content, documents, narrowly_asked, triples

A, B, C = region("a", 0, 1, "x"), region("b", 1, 2, "x"), region("c", 2, 3, "x")


def read(tasks, name="export.json", **options):
    with TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes((tasks if isinstance(tasks, str) else json.dumps(tasks)).encode())
        return list(read_documents(path, readers=ALL_READERS, **options))


def task(id, data, *result, **annotation):
    data = {"body": data} if isinstance(data, str) else data
    return {"id": id, "data": data, "annotations": [{"result": result, **annotation}]}


def quoting(text, start, end, to_name):
    value = {"start": start, "end": end, "text": text[start:end], "labels": ["x"]}
    return region(f"{to_name}{start}", start, end, "x") | {"value": value, "to_name": to_name}


@given(st.lists(documents(partial=True) | documents() | narrowly_asked(), max_size=3), st.booleans())
def test_a_round_trip_loses_nothing(originals, by_name):
    originals = [replace(one, by_name=by_name) for one in originals]
    notes = Notes()
    found = read("".join(saved.write(originals, Notes())), notes=notes)
    assert notes.counts.keys() <= {"files with no documents"}
    assert list(map(content, found)) == list(map(content, originals))


def test_suggestions_are_written_as_predictions_and_never_as_annotations():
    predicted = replace(WHOLE, spans=(Span(1, 4, "疾病", 0.5, "model"),), relations=(), reviewed=())
    (record,) = json.loads("".join(saved.write([predicted], Notes())))
    assert record["annotations"] == []
    assert record["predictions"][0]["result"][0]["score"] == 0.5


def test_windows_fold_without_their_source_and_without_context_skips_or_drafts():
    def window(start, end):
        return {"body": "甲乙丙丁", "source_task": 5, "window_start": start, "window_end": end}

    grey = region("grey", 1, 4, "context") | {"from_name": "context"}
    tasks = [
        task(9, window(0, 1), A, grey, region("shown", 3, 4, "x", origin="prediction")),
        task(7, "别的", was_cancelled=True) | {"drafts": [{"result": [A]}]},
        task(10, window(1, 2), B, was_cancelled=True),
        task(11, window(2, 3), C),
    ]
    for one in tasks:
        one["data"]["note"] = one["data"]["body"]
    folded, skipped = read(tasks)
    assert (folded.id, folded.reviewed) == ("5", ((0, 1), (2, 3)))
    assert [span.start for span in folded.spans] == [0, 2]
    assert not skipped.is_labelled


def test_relations_as_annotators_leave_them():
    links = [link("a", "b", "r", direction="left"), link("b", "c", direction="bi"), link("a", "gone", "r")]
    notes = Notes()
    (document,) = read([task(1, "甲乙丙", A, B, C, *links)], notes=notes)
    assert {(head[0], label, tail[0]) for head, label, tail in triples(document)} == {
        (1, "r", 0),
        (1, "r", 2),
        (2, "r", 1),
    }
    assert notes.lines() == [
        "relations with no label, given the only one known: 1 (task 1)",
        "relations with a missing end, left out: 1 (task 1)",
    ]


def test_the_config_says_that_a_label_is_not_the_only_one(tmp_path):
    (tmp_path / "a.json").write_text(
        json.dumps([task(1, "甲乙丙", A, B, C, link("a", "b", "治疗"), link("b", "c"))])
    )
    file = InputFile(tmp_path / "a.json")
    (document,) = saved.read(file, parse_config(CONFIG))
    assert len(document.relations) == 1
    assert file.notes.counts == {"relations with no label, left out": 1}


def test_each_labelled_text_is_found_by_what_its_regions_quote():
    data = {"text": "not this", "病 历": "甲乙丙", "more": [{"plan": "丁戊"}]}
    regions = [quoting("甲乙丙", 0, 1, "one"), quoting("甲乙丙", 1, 2, "one"), quoting("丁戊", 0, 2, "two")]
    notes = Notes()
    found = read([task(3, data, *regions, link("one0", "two0", "r"), {"type": "choices"})], notes=notes)
    assert [(one.id, one.text, len(one.spans)) for one in found] == [("3", "甲乙丙", 2), ("3#two", "丁戊", 1)]
    assert notes.counts == {
        "relations between two texts, left out": 1,
        "results that are not spans of a text, such as choices, left out": 1,
    }


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([task(1, "https://example.org/a.txt", quoting("甲乙", 0, 2, "note"))], "from a URL"),
        ([task(1, {"link": "s3://notes/a.txt", "ward": "3"}, quoting("甲乙", 0, 2, "note"))], "from a URL"),
        ([{"data": {"title": "a", "body": "b"}}], "--text-key"),
        ([task(1, "甲"), task(1, "乙")], "another task has the id 1"),
    ],
)
def test_refusals(tasks, message):
    with pytest.raises(FormatError, match=message):
        read(tasks)


def test_a_bad_task_is_named_and_the_rest_go_on(caplog):
    tasks = [task(1, "甲", A), task(2, "\ud83d", A), task(3, "丙") | {"annotations": 7}, task(4, "丁", A)]
    assert [one.id for one in read(tasks)] == ["1", "4"]
    assert "Left out task 2" in caplog.text and "line 1: annotations" in caplog.text


def test_a_project_without_spans_says_nothing_of_entities():
    assert not read([task(1, "甲", {"type": "choices"})])[0].is_labelled


def test_a_csv_export_has_a_row_for_each_annotation():
    cell = '"[{""start"":%s,""end"":2,""text"":""%s"",""labels"":[""x""]}]"'
    rows = [
        "annotation_id,annotator,id,label,body,updated_at",
        f"2,1,5,{cell % (1.0, '乙')},甲乙,2027-01-02T00:00:00Z",
        f"1,1,5,{cell % (0, '甲乙')},甲乙,2027-01-01T00:00:00Z",
        "3,1,6,,无,2027-01-01T00:00:00Z",
        ",,7,,未看,",
    ]
    found = read("\n".join(rows), "export.csv")
    assert [(one.spans, one.reviewed) for one in found] == [
        ((Span(1, 2, "x"),), ((0, 2),)),
        ((), ((0, 1),)),
        ((), ()),
    ]
    with pytest.raises(FormatError, match="line 6: label is not a JSON list"):
        read("\n".join([*rows, "4,1,8,#VALUE!,坏,"]), "export.csv")
