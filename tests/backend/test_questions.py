"""Narrow questions: what each shows, and that an answer teaches only what was asked."""

from collections import Counter
from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloop.backend.fold import CONFLICTS
from spanloop.backend.service import Service
from spanloop.backend.settings import SettingsError, load_settings
from spanloop.backend.state import ProjectState, StateError
from spanloop.backend.tasks import QUESTION_KEY, Annotation
from spanloop.corpus import Document, Relation, Span
from spanloop.loop.cost import Timing
from tests import clinic
from tests.backend.questions import Tasks, prefill, regions
from tests.backend.test_fold import TEXT, A, B, C, documents, keys
from tests.clinic import link, region, triples

AB, AC, BC = (A[:2], B[:2]), (A[:2], C[:2]), (B[:2], C[:2])
MARKED = [region("a", *A), region("b", *B), region("c", *C)]
TREATS = {"spans": (A, B), "label": "治疗"}


@pytest.fixture
def tasks():
    return Tasks()


@pytest.fixture
def source(tasks):
    return tasks.source(TEXT)


def test_an_entities_answer_makes_no_negative_pair(tasks, source):
    tasks.ask(source, "entities", MARKED)
    document = tasks.document(source)
    assert (keys(document), document.reviewed, document.tagged) == ({A, B, C}, (), ((0, len(TEXT)),))
    assert not any(document.is_pair_decided(*pair) for pair in (AB, AC, BC))


def test_an_accepted_relation_is_a_label_and_says_nothing_of_the_rest(tasks, source):
    tasks.ask(source, "confirm", prefill(TEXT, "confirm", **TREATS), **TREATS)
    document = tasks.document(source)
    assert (keys(document), triples(document)) == ({A, B}, {(A, "治疗", B)})
    assert (document.reviewed, document.tagged, document.checked_pairs) == ((), (), (AB,))


@pytest.mark.parametrize("deleted", ["the link", "everything"])
@pytest.mark.parametrize("tagged", [False, True])
def test_a_rejected_relation_is_a_negative_pair_and_no_verdict_on_its_ends(tasks, source, deleted, tagged):
    if tagged:
        tasks.ask(source, "entities", MARKED)
    result = regions(prefill(tasks.document(source), "confirm", **TREATS)) if deleted == "the link" else []
    tasks.ask(source, "confirm", result, **TREATS)
    document = tasks.document(source)
    assert (keys(document), triples(document)) == ({A, B, C} if tagged else set(), set())
    assert document.checked_pairs == (AB,)


def test_entities_and_then_relations_review_the_text(tasks, source):
    tasks.ask(source, "entities", MARKED)
    shown = prefill(tasks.document(source), "relations", spans=(A, B, C))
    tasks.ask(source, "relations", [*shown, link(shown[0]["id"], shown[2]["id"], "引起")], spans=(A, B, C))
    document = tasks.document(source)
    assert document.is_fully_reviewed and (keys(document), triples(document)) == ({A, B, C}, {(A, "引起", C)})


def test_a_later_entities_answer_leaves_links_alone_unless_an_end_goes(tasks, source):
    both = [*MARKED, link("a", "b", "治疗"), link("a", "c", "引起")]
    tasks.ask(source, "relations", both, spans=(A, B, C))
    shown = prefill(tasks.document(source), "entities")
    assert shown == regions(shown)
    tasks.ask(source, "entities", shown)
    assert triples(tasks.document(source)) == {(A, "治疗", B), (A, "引起", C)}
    tasks.ask(source, "entities", [region("a", *A), region("b", 6, 9, "症状")])
    assert triples(tasks.document(source)) == {(A, "治疗", (6, 9, "症状"))}


def test_the_later_verdict_on_a_pair_wins_and_is_counted(tasks, source):
    tasks.ask(source, "window", [*MARKED, link("a", "b", "治疗"), link("a", "c", "引起")])
    tasks.ask(source, "confirm", [], **TREATS)
    notes = Counter()
    assert triples(tasks.document(source, notes)) == {(A, "引起", C)} and notes[CONFLICTS] == 1
    tasks.ask(source, "confirm", [*MARKED[:2], link("b", "a", "引起")], **TREATS)
    assert triples(tasks.document(source)) == {(A, "引起", C), (B, "引起", A)}


@pytest.mark.parametrize("in_place", [True, False])
def test_a_given_entity_that_is_redrawn_replaces_the_old_one(tasks, source, in_place):
    tasks.ask(source, "entities", MARKED)
    head, tail, _ = prefill(tasks.document(source), "confirm", **TREATS)
    name, longer = tail["id"] if in_place else "new", (6, 9, "症状")
    redrawn = region(name, *longer, origin="prediction-changed" if in_place else "manual")
    tasks.ask(source, "confirm", [head, redrawn, link(head["id"], name, "治疗")], **TREATS)
    document = tasks.document(source)
    assert (keys(document), triples(document)) == ({A, longer, C}, {(A, "治疗", longer)})


def test_a_stale_given_entity_stands_for_the_persons_label(tasks, source):
    stale, corrected = prefill(TEXT, "confirm", **TREATS), (6, 9, "症状")
    tasks.ask(source, "entities", [region("a", *A), region("b", *corrected)])
    tasks.ask(source, "confirm", stale, **TREATS)
    document = tasks.document(source)
    assert (keys(document), triples(document)) == ({A, corrected}, {(A, "治疗", corrected)})


@given(documents(), st.data())
def test_truthful_answers_of_any_kind_in_any_order_teach_nothing_false(truth, data):
    truth = replace(truth, relations=tuple(one for one in truth.relations if one.head != one.tail))
    tasks = Tasks()
    source = tasks.source(TEXT)
    windows = st.lists(st.integers(0, len(TEXT)), min_size=2, max_size=2, unique=True).map(sorted).map(tuple)
    candidates = st.sampled_from(sorted({*keys(truth), A, B}))
    asked_pairs, asked_text = set(), set()
    for kind in data.draw(
        st.lists(st.sampled_from(["window", "entities", "relations", "confirm"]), max_size=6)
    ):
        if kind in ("window", "entities"):
            window = data.draw(windows)
            known = truth if kind == "window" else replace(truth, relations=())
            tasks.ask(source, kind, clinic.answer(known, window), window=window)
            asked_text.update(range(*window))
            continue
        most = 2 if kind == "confirm" else 4
        spans = data.draw(st.lists(candidates, min_size=2, max_size=most, unique_by=lambda key: key[:2]))
        stretches = {key[:2] for key in spans}
        part = truth.with_spans(span for span in truth.spans if span.stretch in stretches)
        tasks.ask(source, kind, clinic.answer(part), spans=spans, label="治疗" if kind == "confirm" else None)
        asked_pairs.update(combinations(sorted(stretches), 2))

    document = tasks.document(source)
    assert keys(document) <= keys(truth) and triples(document) <= triples(truth)
    assert {at for one in document.entities_only().reviewed for at in range(*one)} == asked_text
    assert {key for key in keys(truth) if asked_text.intersection(range(*key[:2]))} <= keys(document)
    assert all(document.is_pair_decided(*pair) for pair in asked_pairs)
    missed = triples(truth) - triples(document)
    assert not [
        one for one in missed if one[0][:2] != one[2][:2] and document.is_pair_decided(one[0][:2], one[2][:2])
    ]


def test_the_users_own_ask_column_keeps_its_value_and_names_no_kind(tasks):
    source = tasks.source(TEXT, ask="entities")
    window, confirm = tasks.ask(source, "window"), tasks.ask(source, "confirm", **TREATS)
    assert [(one.data["ask"], one.kind) for one in (window, confirm)] == [
        ("entities", "window"),
        ("entities", "confirm"),
    ]


@pytest.mark.parametrize(
    "damaged", ["relations", {"kind": "x"}, {"kind": "confirm", "spans": [[5, 99, "药物"]]}]
)
def test_a_damaged_question_makes_no_negatives(tasks, source, damaged):
    tasks.ask(source, "confirm", [], **TREATS).data[QUESTION_KEY] = damaged
    assert not tasks.document(source).is_labelled


def test_whether_suggestions_were_accepted_is_read_from_the_answer_alone():
    spans = tuple(Span(*key, 0.9, "model") for key in (A, B, C))
    a, b, c, relation = shown = prefill(Document("1", TEXT, spans, (Relation(0, 1, "治疗", 0.9),)), "window")
    assert Annotation(result=shown[::-1]).accepted is True
    for changed in (
        [a, b, relation],
        [a, b, c],
        [a, b, c, relation | {"labels": ["引起"]}],
        [a, b, c, relation | {"direction": "left"}],
        [a, b, c | {"value": c["value"] | {"end": 17}}, relation],
        [*shown, region("new", 18, 19, "药物")],
    ):
        assert Annotation(result=changed).accepted is False
    assert Annotation(result=MARKED).accepted is None


def test_only_timed_answers_to_windows_fit_the_cost(tasks, source):
    tasks.ask(source, "window", [], window=(0, 4), lead_time=3.5)
    tasks.ask(source, "window", [], window=(4, 8), lead_time=9, was_cancelled=True)
    tasks.ask(source, "window", [], window=(8, 12), lead_time=None)
    tasks.ask(source, "entities", [], window=(12, 16), lead_time=2)
    snapshot = tasks.snapshot()
    assert snapshot.timings == [Timing((0, 4), len(TEXT), 3.5)]
    assert snapshot.pool["1"].answered == ((0, 4), (8, 12))


def test_a_question_that_another_answer_settled_leaves_the_queue(tasks, source):
    settled = tasks.ask(source, "confirm", **TREATS)
    gone = tasks.ask(source, "confirm", spans=(A, C), label="no longer in the config")
    still_open = tasks.ask(source, "confirm", spans=(A, C), label="引起")
    tasks.ask(source, "relations", [], spans=(A, B))
    snapshot = tasks.snapshot()
    assert (snapshot.spent, list(snapshot.waiting.values())) == ([settled, gone], [still_open])


def test_a_companion_is_served_from_its_main_project_and_needs_no_model(tasks, source, tmp_path):
    service = Service(load_settings(data_dir=tmp_path))
    version = service.setup("1.100", clinic.CONFIG, {"companion": 2})
    assert service.state("1.100").registration().options.asks == "adaptive"
    assert service.setup("2.200", clinic.CONFIG, {"companion_of": "1.100"}) == version
    assert service.projects() == ["1.100"] and service.notify("2.200", "START_TRAINING")
    assert "train" in service.state("1.100").requests("wanted")
    with pytest.raises(StateError, match="main project, 1"):
        ProjectState.find(tmp_path, 2)
    with pytest.raises(SettingsError, match="its own companion"):
        service.setup("1.100", clinic.CONFIG, {"companion": 1})

    asked = [tasks.ask(source, "confirm", **TREATS), tasks.ask(source, "relations", spans=(A, B, C))]
    confirm, relations = (one["result"] for one in service.predict("2.200", None, asked))
    assert [item.get("labels") or item["value"]["text"] for item in confirm] == ["甲乙", "庚辛", ["治疗"]]
    assert [item["value"]["text"] for item in relations] == ["甲乙", "庚辛", "辰巳"]
    assert "甲乙 → 治疗 → 庚辛" in asked[0].data["window_hint"]
