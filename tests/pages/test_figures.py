"""What the jobs store, and that the command and the metrics say the same of it."""

import json
from dataclasses import replace

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from spanloop.backend import review
from spanloop.backend.figures import project_figures
from spanloop.backend.records import Opinions, Review, Work
from spanloop.cli.main import main
from spanloop.corpus import Relation
from spanloop.loop.insight.claims import claims_of
from tests import clinic
from tests.backend.questions import prefill, regions
from tests.pages.sample import BO, HELD_OUT, SENTENCES, TITLE


def status(service, *options, project=1):
    arguments = ["status", "--project", str(project), "--data-dir", str(service.settings.data_dir), *options]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_the_figures_are_those_worked_out_by_hand(service, sample):
    figures = json.loads(status(service, "--json"))
    first_keys = (
        "title connected job rounds annotations queued_windows model model_folder encoder notes error"
    )
    assert set(first_keys.split()) <= figures.keys()
    assert (figures["title"], figures["job"], figures["annotations"]) == (TITLE, "none", 141)
    assert figures["held_out"]["triples"]["f1"] == 2 * 21 / (21 + 30)
    assert (figures["exact_on_blind"], figures["advice"]["verdict"]) == (21 / 30, "go on")
    ann, bo = figures["annotators"]
    assert (ann["name"], ann["seconds"], ann["accepted_unchanged"]) == (
        "ann@example.com",
        40 * 20 + 30 * 30,
        None,
    )
    assert (bo["seconds"], bo["accepted_unchanged"]) == (70 * 2, 1), "the idle tab counts as a usual task"
    (pair,) = figures["agreement"]
    assert (pair["texts"], pair["span_f1"], pair["triple_f1"]) == (10, 1, None)
    assert figures["review"]["items"] == 11


def test_rubber_stamping_shows_against_a_model_that_errs(sample):
    def flags():
        return [one["accepts_too_many"] for one in project_figures(sample.state)["annotators"]]

    assert flags() == [False, False], "this model's every entity is right"
    model = sample.state.status().model
    model.held_out.entities.predicted *= 2
    sample.change_status(model=model)
    assert flags() == [False, True]


def test_refused_models_do_not_sway_the_advice(sample):
    before, history = project_figures(sample.state)["advice"], sample.state.status().history
    (refused,) = (one for one in history if one.refused)
    sample.change_status(history=[*history, *(refused.model_copy(update={"tasks": n}) for n in (150, 180))])
    assert project_figures(sample.state)["advice"] == before


def test_confirm_tasks_have_a_rate_of_their_own(service, sample, client):
    for index, one in enumerate(SENTENCES[:20]):
        asked = {"spans": [span.key for span in one.spans], "label": one.relations[0].label}
        shown = prefill(one.text, "confirm", **asked)
        sample.tasks.ask(
            sample.tasks.all[index], "confirm", shown if index < 15 else regions(shown), **asked, **BO
        )
    sample.refresh()
    _, bo = project_figures(sample.state)["annotators"]
    assert (bo["accepted_unchanged"], bo["confirmed_unchanged"]) == (1, 15 / 20)
    assert "confirmed: 75%" in status(service) and ">75%<" in client.get("/projects/1").text


def test_the_command_prints_text_that_cannot_steer_a_terminal(service, sample):
    sample.change_status(title="\x1b[2J门诊\nerror: none\ud83d")
    lines = status(service).splitlines()
    assert lines[0] == "title:          <U+001B>[2J门诊 error: none<U+D83D>"
    assert any(line.startswith("triple F1:      82.4 (95%: ") for line in lines)
    assert "advice:         too few to say." in status(service, project=2)


def test_the_metrics_are_the_same_figures(service, sample, client):
    figures = json.loads(status(service, "--json"))
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [one for family in families for one in family.samples]

    def values(name, **labels):
        return [one.value for one in samples if one.name == name and labels.items() <= one.labels.items()]

    triples = figures["held_out"]["triples"]
    assert values("spanloop_f1", project="1", of="triples") == [triples["f1"], *triples["interval"]]
    assert values("spanloop_label_f1", label="药物") == [1]
    assert values("spanloop_expected_gain", bound="estimate") == [figures["advice"]["gain"]["expected"]]
    assert values("spanloop_annotations") == [141, 0]
    assert values("spanloop_f1", project="2") == []


def test_an_item_names_the_task_to_mend_and_goes_when_it_is_mended(sample):
    items = Review.read(sample.state).items
    by_id = {task.id: task for task in sample.tasks.all}
    assert {by_id[one.task].annotations[0].who for one in items if one.fault == "missing"} == {
        "bo@example.com"
    }
    (turned,) = (one for one in items if one.fault == "reversed")
    assert (turned.project, turned.task, turned.labelled.head) == (1, sample.turned_task.id, "头痛")

    (annotation,) = sample.turned_task.annotations
    annotation.result = clinic.answer(replace(sample.turned, relations=(Relation(0, 1, "引起"),)))
    annotation.updated_at = annotation.updated_at.replace(year=2030)
    sample.refresh()
    assert [one.fault for one in Review.read(sample.state).items] == ["missing"] * 10


def test_the_models_opinions_are_kept_and_never_learn_held_out_text(sample, monkeypatch):
    def doubt_the_first_link(documents, schema, **_):
        assert {one.text for one in documents}.isdisjoint(one.text for one in HELD_OUT)
        found = {one.text: dict.fromkeys(claims_of(one), 0.99) for one in documents}
        found[documents[0].text][[*claims_of(documents[0])][-1]] = 0.001
        return found

    monkeypatch.setattr(review.opinions, "cross_validate", doubt_the_first_link)
    sample.refresh(cross_validate=True)
    sample.tasks.source("新的一句", [])
    sample.refresh()
    (doubted,) = (one for one in Review.read(sample.state).items if one.fault == "wrong")
    assert doubted.against == ["the model gives it under 1%"]
    work = Work.read(sample.state)
    assert (work.cross_validated_texts, work.labelled_texts) == (101, 102)


@pytest.mark.parametrize("record", [Review, Work, Opinions])
def test_a_damaged_record_is_worked_out_again(sample, record):
    before = project_figures(sample.state)
    (sample.state.folder / record.file_name).write_bytes(b'{"items": \xff')
    assert project_figures(sample.state)["annotations"] == 141
    sample.refresh()
    assert project_figures(sample.state) == before


def test_nothing_is_worked_out_twice_and_a_long_list_is_cut(sample, monkeypatch):
    monkeypatch.setattr(review, "MOST_ITEMS", 4)
    sample.refresh()
    assert len(Review.read(sample.state).items) == 11
    sample.tasks.source("新的一句", [])
    sample.refresh()
    assert len(Review.read(sample.state).items) == 4
    assert project_figures(sample.state)["review"]["items"] == 11


@given(st.lists(st.tuples(st.integers(0, 990), st.integers(1, 9)), min_size=1, max_size=4))
def test_an_excerpt_marks_the_same_characters(places):
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 1000)))
    shown, marks = review.excerpt(text, [(start, start + length) for start, length in places])
    marked = "".join(shown[start:end] for start, end in marks)
    assert marked == "".join(
        sorted({one for start, length in places for one in text[start : start + length]})
    )
