import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanloop.corpus import Span
from spanloop.dictionary import Dictionary, Entry, fold


def found(terms, text):
    return [text[span.start : span.end] for span in Dictionary(Entry(t, "X", 1) for t in terms).match(text)]


@pytest.mark.parametrize(
    ("terms", "text", "expected"),
    [
        (["CT"], "行CT检查", ["CT"]),
        (["CT"], "ACTH, CTs, ＡＣＴＨ, CT2", []),
        (["CT"], "行ｃｔ检查，PET-Ct.", ["ｃｔ", "Ct"]),
        (["ＭＲＩ"], "İß ﬁ Ⅱ😀\ud800 mri", ["mri"]),
        (["糖尿病"], "2糖尿病a", ["糖尿病"]),
        (["糖尿病", "肾病", "糖尿病肾病"], "糖尿病肾病与肾病", ["糖尿病肾病", "肾病"]),
        (["heart", "heart failure"], "heart failures", ["heart"]),
        (["heart failure"], "Heart\u00a0failure, heart\nfailure", ["Heart\u00a0failure", "heart\nfailure"]),
        (["Crohn's disease"], "crohn’s disease", ["crohn’s disease"]),
        (["рак", "cafe"], "характер, Рак, cafe\u0301", ["Рак"]),
        (["당뇨병"], "당뇨병은", ["당뇨병"]),
        ([], "anything", []),
        (["", " "], "a b", []),
    ],
)
def test_matches(terms, text, expected):
    assert found(terms, text) == expected


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.text("aB病痛", min_size=1, max_size=3), max_size=6), st.text("abAB病痛 -", max_size=25))
def test_agrees_with_naive_search(terms, text):
    def splits(position):
        return position > 0 and re.fullmatch("[a-z]{2}", text[position - 1 : position + 1].lower())

    expected = []
    for length in (3, 2, 1):
        for start in range(len(text) - length + 1):
            end = start + length
            fits = not splits(start) and not splits(end) and all(end <= a or b <= start for a, b in expected)
            if fits and text[start:end].lower() in map(str.lower, terms):
                expected.append((start, end))
    matches = Dictionary(Entry(term, "X", 1) for term in terms).match(text)
    assert [span.stretch for span in matches] == sorted(expected)


def test_folding_keeps_every_offset_and_is_stable():
    everything = "".join(map(chr, range(0x20000)))
    assert len(fold(everything)) == len(everything)
    assert fold(fold(everything)) == fold(everything)


def test_the_best_label_wins_and_users_beat_evidence():
    learned = [Entry("CT", "test", 8, 0), Entry("ct", "drug", 2, 1), Entry("pain", "symptom", 1, 1)]

    def match(*entries):
        return Dictionary([*learned, *entries]).match("CT pain")

    prior = (8 + 5) / (8 + 2 + 10)  # eight recurrences were confirmed, and two rejected
    assert match() == (Span(0, 2, "test", (8 + 2 * prior) / 10, "dictionary"),)
    assert match(Entry("Ct", "own", 0, 2, "own")) == (Span(0, 2, "own", 1.0, "dictionary"),)
    assert match(Entry("ＣＴ", "test", origin="blocked")) == (
        Span(0, 2, "drug", (2 + 2 * prior) / 5, "dictionary"),
    )
    assert match(Entry("ct", "", origin="blocked")) == ()
