"""Snapshots that reuse earlier folds, and links that were drawn without a label."""

from dataclasses import fields

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanloop.backend import snapshot as snapshots
from spanloop.backend.blind import HeldOutText
from spanloop.backend.labeling import add_window_controls, parse_config
from spanloop.backend.mirror import Mirror
from spanloop.backend.snapshot import Folds, Snapshot
from tests import clinic
from tests.backend.questions import CONFIG, Tasks
from tests.clinic import link, region

GOLD = clinic.sentences(4)
RENAMED = parse_config(add_window_controls(clinic.CONFIG.replace("引起", "导致")))
STEPS = ["import", "label", "window", "blind", "answer", "skip", "park", "edit", "delete", "rename"]


def contents(snapshot):
    plain = {one.name: getattr(snapshot, one.name) for one in fields(snapshot)}
    return plain | {"held_out_text": snapshot.held_out_text.sentences}


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 99)), min_size=5, max_size=20))
def test_a_snapshot_from_earlier_folds_equals_a_fresh_one(steps):
    tasks, folds, config, gone = Tasks(), Folds(), CONFIG, set()
    sources = [tasks.source(one.text) for one in GOLD]
    for step, number in steps:
        truth, source, task = GOLD[number % 4], sources[number % 4], tasks.all[number % len(tasks.all)]
        if step in ("import", "label"):  # each a copy of a text that is there
            tasks.source(truth.text, clinic.answer(truth) if step == "label" else None)
        elif step == "blind":
            tasks.ask(source, "blind", clinic.answer(truth) if number % 3 else None)
        elif step in ("window", "answer", "skip"):
            result = None if step == "window" else clinic.answer(truth, (5, 15))
            tasks.ask(source, "window", result, window=(5, 15), was_cancelled=step == "skip")
        elif step == "park":
            task.overlap = 0
        elif step == "edit":
            source.data["body"] += "。"
        elif step == "delete":
            gone.add(task.id)
        else:
            config = RENAMED if config is CONFIG else CONFIG
        with Mirror(":memory:") as mirror:
            mirror.put(one for one in tasks.all if one.id not in gone)
            assert contents(Snapshot.read(mirror, config, folds)) == contents(Snapshot.read(mirror, config))


def test_only_what_has_changed_is_folded_again(monkeypatch):
    tasks, folds, fold, folded = Tasks(), Folds(), snapshots.fold, []
    sources = [tasks.source(one.text) for one in GOLD]
    with Mirror(":memory:") as mirror:
        mirror.put(tasks.all)
        Snapshot.read(mirror, CONFIG, folds)
        monkeypatch.setattr(
            snapshots, "fold", lambda group, *rest: folded.append(group) or fold(group, *rest)
        )
        blind = tasks.ask(sources[2], "blind")
        mirror.put([blind])
        assert len(Snapshot.read(mirror, CONFIG, folds).pool) == 3
    assert folded == [[sources[2], blind]]


TEXT = "甲乙丙丁戊己庚辛壬癸子丑"
A, B, C = (0, 2), (4, 6), (8, 10)
DRAWN = [region("a", *A, "药物"), region("b", *B, "症状"), region("c", *C, "症状"), link("a", "b")]


@pytest.mark.parametrize("kind", ["source", "window", "relations"])
def test_a_link_without_a_label_is_no_negative_and_costs_no_other_lesson(kind):
    tasks = Tasks()
    source = tasks.source(TEXT, DRAWN if kind == "source" else None)
    if kind == "window":
        tasks.ask(source, kind, DRAWN, window=(0, 11))
    elif kind == "relations":
        tasks.ask(source, "entities", DRAWN[:3])
        tasks.ask(source, kind, DRAWN, spans=[(*A, "药物"), (*B, "症状"), (*C, "症状")])
    snapshot = tasks.snapshot()
    (learned,) = snapshot.training
    assert not learned.is_pair_decided(A, B)
    assert learned.is_pair_decided(A, C) and learned.is_pair_decided(B, C)
    assert len(learned.spans) == 3 and learned.entities_only().within_reviewed(0, 11)
    assert all(start >= 11 for item in snapshot.open_texts for start, _ in item.open_stretches())

    # A later answer settles it, either way.
    tasks.ask(source, "window", DRAWN[:3])
    (learned,) = tasks.snapshot().training
    assert learned.is_fully_reviewed and not learned.relations


@pytest.mark.parametrize("copied_onto", ["source", "blind"])
def test_an_unread_copy_of_an_empty_prediction_is_not_the_held_out_truth(copied_onto):
    tasks = Tasks()
    source = tasks.source(GOLD[0].text, [] if copied_onto == "source" else None)
    blind = tasks.ask(source, "blind", [] if copied_onto == "blind" else None)
    (copy,) = source.annotations + blind.annotations
    assert len(tasks.snapshot().held_out) == 1
    copy.parent_prediction = 7
    snapshot = tasks.snapshot()
    assert not snapshot.held_out and not snapshot.training
    assert len(snapshot.blind) == (copied_onto == "source")


def test_a_short_held_out_line_is_no_duplicate_of_a_mention():
    held = HeldOutText(["Hypertension.\n", "Congestive heart failure.", "慢性阻塞性肺疾病。"])
    for text in "He has prehypertension.", "Congestive heart failure followed.", "诊断为慢性阻塞性肺疾病。":
        assert held.stretches(text) == ()
    assert held.stretches("Gout.\nHYPERTENSION\nAsthma.") == ((6, 19),)
