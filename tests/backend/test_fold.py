"""Results out to Label Studio and back, and the rule that folds windows into one document."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloop.backend.fold import CONFLICTS, fold
from spanloop.backend.labeling import add_window_controls, parse_config
from spanloop.backend.results import to_result
from spanloop.backend.tasks import Task
from spanloop.corpus import Document, Relation, Span
from tests import clinic
from tests.clinic import link, region, triples

CONFIG = parse_config(add_window_controls(clinic.CONFIG))
TEXT = "甲乙丙丁戊己庚辛壬癸子丑寅卯辰巳午未申酉"
A, B, C = (0, 2, "药物"), (6, 8, "症状"), (14, 16, "症状")


def folded(*answers, notes=None, source_text=TEXT):
    """Fold (window, result) pairs, given in the order in which they were submitted."""
    tasks = [Task(id=1, data={"body": source_text})] if source_text else []
    for number, (window, result, *skipped) in enumerate(answers):
        data = {"body": TEXT, "source_task": 1, "window_start": window[0], "window_end": window[1]}
        annotation = {"result": result, "updated_at": 1e9 + number, "was_cancelled": bool(skipped)}
        tasks.append(Task(id=1000 - number, data=data, annotations=[annotation]))
    return [one.document for one in fold(tasks, CONFIG, Counter() if notes is None else notes)]


def keys(document):
    return {span.key for span in document.spans}


def as_submitted(document, window):
    return [item | {"origin": "prediction"} for item in to_result(document, CONFIG.field, window)]


@st.composite
def documents(draw):
    stretches = st.tuples(st.integers(0, 16), st.integers(1, 4), st.sampled_from(clinic.SCHEMA.entities))
    spans = sorted(draw(st.sets(stretches, min_size=1, max_size=6)))
    index = st.integers(0, len(spans) - 1)
    links = draw(st.sets(st.tuples(index, index, st.sampled_from(clinic.SCHEMA.relations)), max_size=6))
    return Document(
        "1",
        TEXT,
        tuple(Span(start, start + length, label) for start, length, label in spans),
        tuple(Relation(*one) for one in sorted(links)),
        ((0, len(TEXT)),),
    )


@given(documents())
def test_a_document_survives_the_editor(document):
    result = as_submitted(document, None)
    pairs = [(item["from_id"], item["to_id"]) for item in result if item["type"] == "relation"]
    assert len(pairs) == len(set(pairs)), "the editor drops a second relation on a pair"
    (back,) = folded(((0, len(TEXT)), result))
    assert (keys(back), triples(back)) == (keys(document), triples(document))


@given(documents(), st.sets(st.integers(1, len(TEXT) - 1), max_size=5), st.randoms())
def test_truthful_windows_in_any_order_give_the_whole_truth(document, cuts, rng):
    windows = list(pairwise([0, *sorted(cuts), len(TEXT)]))
    rng.shuffle(windows)
    notes = Counter()
    (back,) = folded(*((window, clinic.answer(document, window)) for window in windows), notes=notes)
    assert (keys(back), triples(back)) == (keys(document), triples(document))
    assert back.is_fully_reviewed
    assert not notes


def test_a_suggestion_in_the_grey_is_a_label_only_if_changed_or_linked():
    shown = Document("1", TEXT, tuple(Span(*key, 0.9, "model") for key in (A, B, C)))
    result = as_submitted(shown, (5, 10))
    a, b, c = (item["id"] for item in result[:3])
    assert keys(folded(((5, 10), result))[0]) == {B}
    assert keys(folded(((5, 10), to_result(shown, CONFIG.field, (5, 10))))[0]) == {B}
    assert keys(folded(((5, 10), [*result, link(a, b, "治疗")]))[0]) == {A, B}
    changed = region(c, 14, 17, "症状", origin="prediction-changed")
    (document,) = folded(((5, 10), [*result[:2], changed, *result[3:]]))
    assert (keys(document), document.reviewed) == ({B, (14, 17, "症状")}, ((5, 10),))


def test_links_that_do_not_touch_the_window_are_not_shown():
    shown = Document("1", TEXT, tuple(Span(*key) for key in (A, B, C)), (Relation(0, 2, "治疗"),))
    assert all(item["type"] == "labels" for item in to_result(shown, CONFIG.field, (5, 10)))


def test_a_long_text_shows_only_what_is_near_its_window_or_linked_to_it():
    spans = tuple(Span(start, start + 2, "药物") for start in range(0, 2000, 200))
    result = to_result(Document("1", TEXT * 100, spans, (Relation(5, 0, "治疗"),)), CONFIG.field, (995, 1010))
    assert [item["value"]["start"] for item in result if item.get("from_name") == "kinds"] == [
        0,
        800,
        1000,
        1200,
    ]


def test_arrows_and_what_cannot_be_read():
    ends = [region("a", *A), region("b", *B), region("c", *C)]
    links = [link("a", "b", "治疗", direction="left"), link("a", "c", "引起", direction="bi")]
    broken = [link("b", "c"), link("a", "gone", "治疗"), region("long", 5, 99, "药物"), {"type": "labels"}]
    notes = Counter()
    (document,) = folded(((0, 20), ends + links + broken), notes=notes)
    assert triples(document) == {(B, "治疗", A), (A, "引起", C), (C, "引起", A)}
    assert notes["relations with no label, left out"] == notes["relations with a missing end, left out"] == 1
    assert notes["regions outside their text, left out"] == 1


def test_a_skip_is_not_a_label():
    assert not folded(((0, 5), [region("a", *A)], "skipped"))[0].is_labelled


def test_the_later_annotation_wins_inside_its_window():
    notes = Counter()
    first = [region("a", *A), region("b", *B), link("a", "b", "治疗")]
    (document,) = folded(((0, 5), first), ((5, 10), []), notes=notes)
    assert (keys(document), triples(document), notes[CONFLICTS]) == ({A}, set(), 2)


def test_a_link_from_another_window_stays_unless_it_was_seen_and_deleted():
    first = (0, 5), [region("a", *A), region("b", *B), link("a", "b", "治疗")]
    (known,) = folded(first)
    assert triples(folded(first, ((5, 10), [region("b", *B)]))[0]) == {(A, "治疗", B)}
    shown = as_submitted(known, (5, 10))
    assert triples(folded(first, ((5, 10), shown))[0]) == {(A, "治疗", B)}
    (document,) = folded(first, ((5, 10), shown[:-1]))
    assert (keys(document), triples(document)) == ({A, B}, set())


def test_a_redrawn_span_keeps_its_links():
    first = (0, 5), [region("a", *A), region("b", *B), link("a", "b", "治疗")]
    (document,) = folded(first, ((5, 10), [region("b", 6, 9, "症状")]))
    assert triples(document) == {(A, "治疗", (6, 9, "症状"))}


def test_labels_stay_with_their_text_when_the_source_is_edited_or_deleted():
    window = (0, 5), [region("a", *A)]
    edited, original = folded(window, source_text="改" + TEXT)
    assert (edited.id, edited.is_labelled) == ("1", False)
    assert (original.id, original.text, keys(original)) == ("1@1000", TEXT, {A})
    assert folded(window, source_text=None) == [replace(original, id="1")]


def test_a_stale_suggestion_in_the_grey_does_not_undo_a_persons_correction():
    corrected = (0, 3, "药物")
    shown = Document(
        "1", TEXT, (Span(*A, 0.9, "model"), Span(*B, 0.9, "model")), (Relation(0, 1, "治疗", 0.9),)
    )
    (document,) = folded(((0, 5), [region("a", *corrected)]), ((5, 10), as_submitted(shown, (5, 10))))
    assert (keys(document), triples(document)) == ({corrected, B}, {(corrected, "治疗", B)})


@pytest.mark.parametrize(
    ("text", "names", "reviewed"),
    [
        ("老年" + TEXT, ["甲乙", "庚辛"], True),
        (TEXT.replace("辛", "心"), ["甲乙", "庚心"], True),
        (TEXT.replace("庚辛", ""), ["甲乙"], False),
        ("全文改写过", [], False),
    ],
)
def test_editing_an_annotated_task_invents_no_label(text, names, reviewed):
    result = to_result(Document("1", TEXT, (Span(*A), Span(*B))), CONFIG.field)
    (one,) = fold([Task(id=1, data={"body": text}, annotations=[{"result": result}])], CONFIG, Counter())
    assert [one.document.name(span) for span in one.document.spans] == names
    assert one.document.is_fully_reviewed == reviewed
