"""The held-out set: how it is drawn, and that nothing of it reaches training or gets a suggestion."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloop.backend import blind
from spanloop.backend.batch import with_blind_tasks
from spanloop.backend.service import Service
from spanloop.backend.settings import ProjectOptions, load_settings
from spanloop.backend.terms import TermStore
from spanloop.corpus import Document, Relation, Span
from spanloop.loop.asks import Ask
from tests import clinic
from tests.backend.questions import Tasks

HELD, OTHER, *REST = clinic.sentences(60)


def joined(*parts):
    text, spans, relations = "", [], []
    for part in parts:
        relations += [
            Relation(one.head + len(spans), one.tail + len(spans), one.label) for one in part.relations
        ]
        spans += [Span(one.start + len(text), one.end + len(text), one.label) for one in part.spans]
        text += part.text
    return Document("joined", text, tuple(spans), tuple(relations), ((0, len(text)),))


@pytest.mark.parametrize("answered", [True, False])
def test_duplicates_feed_nothing_even_inside_longer_texts_and_before_the_answer(answered):
    tasks, longer = Tasks(), joined(OTHER, HELD)
    task = tasks.ask(tasks.source(HELD.text), "blind", clinic.answer(HELD) if answered else None)
    tasks.source(HELD.text, clinic.answer(HELD))
    tasks.source(" " + HELD.text.replace("，", ", ").replace("。", "."), [])
    container = tasks.source(longer.text, clinic.answer(longer))
    overtaken = tasks.ask(tasks.source(longer.text), "window", window=(len(OTHER.text), len(OTHER.text) + 5))

    snapshot = tasks.snapshot()
    (trained,) = snapshot.training
    assert (trained.id, trained.spans, trained.relations) == (str(container.id), OTHER.spans, OTHER.relations)
    assert not trained.touches_reviewed(len(OTHER.text), len(longer.text))
    assert [item.open_stretches() for item in snapshot.pool.values()] == [[], [(0, len(OTHER.text))]]
    assert snapshot.spent == [overtaken]
    assert list(snapshot.waiting.values()) == ([] if answered else [task])
    assert [clinic.triples(one) for one in snapshot.held_out] == [clinic.triples(HELD)] * answered


def test_a_held_out_sentence_that_becomes_partly_labelled_is_still_asked_whole():
    tasks = Tasks()
    source = tasks.source(HELD.text)
    task = tasks.ask(source, "blind")
    tasks.ask(source, "window", [clinic.region("wrong", 0, 2, "药物")], window=(0, 5))
    snapshot = tasks.snapshot()
    assert (snapshot.training, snapshot.held_out, list(snapshot.waiting.values())) == ([], [], [task])
    tasks.ask(source, "blind", clinic.answer(HELD))
    assert [one.spans for one in tasks.snapshot().held_out] == [HELD.spans]


def test_one_sentence_of_a_held_out_text_is_held_out_by_itself_and_a_skip_holds_nothing():
    tasks = Tasks()
    tasks.ask(tasks.source(joined(HELD, OTHER).text), "blind")
    tasks.ask(tasks.source(REST[0].text), "blind", [], was_cancelled=True)
    for document in HELD, REST[0]:
        tasks.source(document.text, clinic.answer(document))
    assert [one.text for one in tasks.snapshot().training] == [REST[0].text]


def test_only_whole_sentences_that_nobody_has_touched_in_any_copy_are_drawn():
    tasks = Tasks()
    for document in REST[:3]:
        tasks.source(document.text)
    free = [tasks.source(HELD.text), tasks.source(HELD.text + " ")]
    tasks.source("无。")
    longer = joined(REST[0], OTHER)
    tasks.ask(tasks.source(longer.text), "window", [], window=(3, 6))
    tasks.ask(tasks.all[1], "window", window=(0, 4))
    tasks.ask(tasks.all[2], "confirm", [], spans=[span.key for span in REST[2].spans], label="治疗")
    (drawn,) = blind.draw(list(tasks.snapshot().pool.values()), 10, np.random.default_rng(0))
    assert int(drawn.document_id) in [task.id for task in free] and drawn.window[0] == 0


@given(st.sampled_from([0.05, 0.1, 0.3]), st.lists(st.integers(1, 50), min_size=1, max_size=30))
def test_the_share_holds_however_much_of_each_batch_is_answered(share, answered_per_round):
    answered = answered_blind = 0
    for count in answered_per_round:
        answered_blind += sum(place < count for place in blind.places(50, share, answered, answered_blind))
        answered += count
        assert abs(answered_blind - share * answered) < 1


def test_a_project_with_no_held_out_set_yet_is_not_flooded():
    assert blind.places(50, 0.1, 5000, 0) == [0, 9, 19, 29, 39, 49]


@pytest.mark.parametrize(
    ("options", "expected"), [({}, [9, 19, 29]), ({"blind_cap": 1}, [9]), ({"blind_share": 0}, [])]
)
def test_a_batch_gets_its_share_and_asks_nothing_else_about_those_sentences(options, expected):
    tasks = Tasks()
    asks = [Ask(str(tasks.source(one.text).id), (0, 5)) for one in REST]
    batch, _ = with_blind_tasks(asks[:30], tasks.snapshot(), ProjectOptions(top_k=30, **options), (), seed=0)
    assert [place for place, ask in enumerate(batch) if ask.kind == "blind"] == expected
    assert len({ask.document_id for ask in batch}) == len(batch) == 30


def test_nothing_is_suggested_in_held_out_text_whichever_task_shows_it(tmp_path):
    service, tasks, longer = Service(load_settings(data_dir=tmp_path)), Tasks(), joined(OTHER, HELD)
    service.setup("1.100", clinic.CONFIG)
    state = service.state("1.100")
    TermStore(state.folder).learn_from([HELD, replace(OTHER, id="other")])
    asked = [tasks.source(HELD.text), tasks.source(longer.text), tasks.ask(tasks.all[0], "blind")]

    def suggested():
        return [
            [item["value"]["start"] for item in one["result"]]
            for one in service.predict("1.100", None, asked)
        ]

    assert suggested() == [[span.start for span in one.spans] for one in (HELD, longer)] + [[]]
    state.held_out_path.write_text(json.dumps([HELD.text]))
    assert suggested() == [[], [span.start for span in OTHER.spans], []]
