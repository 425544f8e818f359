"""The narrow questions: which are asked, and what their answers teach."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloop.corpus import Document, Relation, Span
from spanloop.corpus.formats import jsonl
from spanloop.corpus.scoring import evaluate
from spanloop.dictionary import Dictionary, Fact, KnownFacts
from spanloop.loop.asks import Ask, is_open, shown, taught
from spanloop.loop.pool import PoolText
from spanloop.loop.questions import entity_share
from spanloop.loop.simulation.annotator import combine
from tests.loop.stand_in import Unsure, chosen, pool_of
from tests.model.samples import marked

TEXT = "药甲或症甲"
DRUG, EFFECT = Span(0, 2, "药"), Span(3, 5, "症")
UNLINKED = Document("0", TEXT, (DRUG, EFFECT))
LINKED = replace(UNLINKED, relations=(Relation(0, 1, "引起"),))
CONFIRM = Ask("0", (0, 5), "confirm", (DRUG.key, EFFECT.key), "引起")


def test_an_entities_answer_makes_no_negative_pair():
    lesson = taught(Ask("0", (0, 5), "entities"), UNLINKED).settled()
    assert (lesson.tagged, lesson.reviewed, lesson.spans) == (((0, 5),), (), (DRUG, EFFECT))
    report = evaluate([lesson], [replace(LINKED, spans=(DRUG, EFFECT, Span(2, 3, "X")))])
    assert (report.triples.predicted, report.entities.predicted) == (0, 3)


def test_a_rejection_is_a_negative_for_that_pair_and_vouches_for_no_entity():
    lesson = taught(CONFIRM, UNLINKED)
    assert (lesson.spans, lesson.reviewed, lesson.checked_pairs) == ((), (), (((0, 2), (3, 5)),))
    assert evaluate([lesson], [LINKED]).triples.predicted == 1
    assert jsonl.from_json(jsonl.to_json(lesson)) == lesson
    assert not is_open(PoolText(lesson), CONFIRM)
    (analysis,) = Unsure().analyse([TEXT])
    assert analysis.document.relations and not Dictionary([]).merge(lesson, analysis.document).relations


def test_entities_and_then_their_relations_make_a_reviewed_text():
    tagged = taught(Ask("0", (0, 5), "entities"), UNLINKED)
    both = combine(tagged, taught(replace(CONFIRM, kind="relations", label=None), LINKED))
    assert both == replace(LINKED, reviewed=((0, 5),))


def test_each_kind_shows_only_its_question():
    suggestion = replace(marked("[药甲|药]或[症甲|症]和[症乙|症]"), relations=(Relation(0, 2, "引起", 0.9),))
    asks = [
        Ask("0", (0, 8), "blind"),
        Ask("0", (0, 8), "entities"),
        replace(CONFIRM, kind="relations", label=None),
        CONFIRM,
    ]
    counts = [(len(one.spans), len(one.relations)) for one in (shown(ask, suggestion) for ask in asks)]
    assert counts == [(0, 0), (3, 0), (2, 0), (2, 1)]


def test_entity_questions_go_by_the_best_paths_probability_and_not_by_the_mean():
    pool = pool_of("疑一", "疑疑一二三四五六七八九十", "一二")
    assert [ask.document_id for ask in chosen(pool, Unsure(), asks="entities")] == ["1", "0", "2"]


def test_relation_questions_need_both_types_and_fall_back_on_uncertainty():
    pool = pool_of("药甲致症甲", "药乙或症乙", "药丙疑药丁", "一二三")
    kinds = [(ask.document_id, ask.kind) for ask in chosen(pool, Unsure(), asks="relations")]
    assert kinds == [("1", "relations"), ("0", "relations"), ("2", "relations"), ("3", "entities")]


def test_finding_new_facts_puts_likely_unknown_ones_first():
    pool = pool_of("药甲致症甲", "药乙或症乙", "药丙致症丙", "又药丙致症丙", "药丁致症丁")
    pool.append(PoolText(replace(marked("[药丁|药]会[症丁|症]", (0, 1, "引起")), id="vetted")))
    known = Dictionary([], facts=KnownFacts([Fact("药甲", "引起", "症甲", "药", "症")]))
    asks = chosen(pool, Unsure(), dictionary=known, asks="confirm", find_new_facts=True, top_k=2)
    assert [(ask.document_id, ask.kind) for ask in asks] == [("2", "confirm"), ("1", "confirm")]


def test_finding_new_facts_leaves_half_the_batch_to_the_usual_windows():
    pool = pool_of(*(f"药{name}致症{name}" for name in "甲乙丙丁戊己"))
    asks = chosen(pool, Unsure(), find_new_facts=True, top_k=6)
    assert [ask.kind for ask in asks] == ["confirm"] * 3 + ["window"] * 3
    assert len({ask.document_id for ask in asks}) == 6


def test_every_pair_of_a_crowded_sentence_comes_to_be_asked():
    known = marked("".join(f"[药{chr(0x4E00 + n)}|药]和[症{chr(0x4E00 + n)}|症]和" for n in range(10)))
    item, rounds = PoolText(replace(known, id="0", reviewed=(), tagged=known.reviewed)), 0
    while batch := chosen([item], Unsure(), asks="relations"):
        assert len(batch[0].spans) <= 12
        item = PoolText(combine(item.document, taught(batch[0], Document("0", known.text))))
        rounds += 1
    assert item.document.is_fully_reviewed and rounds < 10


def test_known_facts_start_a_project_that_has_no_model():
    known = Dictionary([], facts=KnownFacts([Fact("药甲", "引起", "症甲", "药", "症")]))
    asks = chosen(pool_of(TEXT, "一二三"), None, dictionary=known, asks="adaptive")
    assert asks == [CONFIRM, Ask("1", (0, 3))]


class Limited(Unsure):
    """Finds half of the held-out triples, and links true entities well or badly."""

    def __init__(self, links_well):
        super().__init__()
        self.links_well = links_well

    def predict(self, texts):
        return [LINKED if number % 2 else Document("", text) for number, text in enumerate(texts)]

    def link(self, documents):
        return documents if self.links_well else self.predict(one.text for one in documents)


@pytest.mark.parametrize(("links_well", "share"), [(True, 0.9), (False, 0.1)])
def test_adaptive_shifts_towards_the_part_that_limits_it(links_well, share):
    held_out = [replace(LINKED, reviewed=((0, 5),))] * 20
    assert entity_share(Limited(links_well), held_out) == pytest.approx(share)
    pool = pool_of(*(f"药甲或症甲{number}" for number in range(60)))
    asks = chosen(pool, Limited(links_well), asks="adaptive", top_k=20, extras={"held_out": held_out})
    kinds = Counter(ask.kind for ask in asks)
    assert kinds.total() == 20 and (kinds["entities"] > 15 if links_well else kinds["entities"] < 5)


@given(
    st.lists(st.sampled_from(["药甲", "症乙", "或", "致", "疑", "。"]), min_size=1, max_size=8),
    st.sampled_from(["adaptive", "relations", "confirm", "entities"]),
)
def test_questions_are_never_repeated_and_come_to_an_end(words, asks):
    item, seen = pool_of("".join(words))[0], set()
    while batch := chosen([item], Unsure(), asks=asks):
        (ask,) = batch
        assert ask not in seen and is_open(item, ask)
        seen.add(ask)
        (analysis,) = Unsure().analyse([item.document.text])
        spans = tuple(Span(*span.key) for span in analysis.document.spans if ask.kind == "entities")
        item = PoolText(combine(item.document, taught(ask, Document("0", item.document.text, spans))))
