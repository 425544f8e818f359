"""Choosing windows and sentences."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloop.corpus import Document, Span
from spanloop.dictionary import Dictionary, learn
from spanloop.loop.cost import Cost
from spanloop.loop.pool import PoolText
from spanloop.loop.round import choose
from spanloop.loop.settings import RoundSettings
from spanloop.loop.windows import Recipe
from tests.loop.stand_in import SCHEMA, Unsure, asked, pool_of


def test_the_most_uncertain_window_comes_first():
    pool = pool_of("一二三四疑六七八", "一二疑疑疑六七八")
    assert asked(pool, Unsure(), top_k=2, min_window=3, max_window=3) == [("1", (2, 5)), ("0", (2, 5))]


def test_a_window_cuts_neither_a_word_nor_a_likely_entity():
    text = "one abcquiet two"
    ((_, (start, end)),) = asked(pool_of(text), Unsure(), top_k=1, min_window=1, max_window=4)
    assert text[start:end] == "abcquiet "
    assert asked(pool_of("一二实疑体六七"), Unsure(), top_k=1, min_window=1, max_window=4) == [("0", (2, 5))]


def test_a_waiting_window_stands_in_for_a_pick_that_is_nearly_the_same():
    document = Document("0", "一二三疑疑疑疑八九十")
    for waiting, expected in (((2, 6), (2, 6)), ((0, 10), (3, 7))):
        pool = [PoolText(document, waiting=(waiting,))]
        assert asked(pool, Unsure(), top_k=1, min_window=4, max_window=4) == [("0", expected)]


@given(st.text("疑实体一，。 \nqab", max_size=60), st.integers(0, 60), st.integers(0, 9), st.booleans())
def test_rounds_ask_each_word_once_and_never_a_skip(text, start, length, with_model):
    skip = min(start, len(text)), min(start + length, len(text))
    answered = []
    while True:
        pool = [PoolText(Document("0", text, reviewed=tuple(answered)), declined=(skip,))]
        asks = asked(pool, Unsure() if with_model else None, top_k=2, min_window=3, max_window=6)
        if not asks:
            break
        answered += [window for _, window in asks]
    stretches = sorted(answered + [skip] * (skip[0] < skip[1]))
    assert all(before[1] <= after[0] for before, after in pairwise(stretches))
    covered = {position for stretch in stretches for position in range(*stretch)}
    assert all(position in covered for position, character in enumerate(text) if character.isalnum())


def test_without_a_model_whole_sentences_are_asked_with_dictionary_suggestions():
    labelled = Document("seed", "服用布洛芬。", (Span(2, 5, "X"),), reviewed=((0, 6),))
    sentences = [f"Dose {number} was 2.5 mg of the drug, i.e. a low dose. " for number in range(10)]
    pool = [PoolText(labelled), *pool_of("布洛芬退热。", "布洛芬退热。", "……", "".join(sentences))]
    outcome = choose(pool, SCHEMA, RoundSettings(), Dictionary(learn([labelled])), None)
    texts = {item.document.id: item.document.text for item in pool}
    shown = sorted(texts[ask.document_id][slice(*ask.window)] for ask in outcome.asks)
    assert shown == [*sentences, "布洛芬退热。"]
    assert [(span.key, span.source) for span in outcome.suggestions["0"].spans] == [
        ((0, 3, "X"), "dictionary")
    ]


def test_a_large_pool_is_sampled_afresh_and_keeps_its_best_candidates():
    pool = pool_of(*(f"第{number}句" for number in range(200)))
    pool[150] = PoolText(pool[150].document, waiting=((0, 2),))
    first, second = Unsure(), Unsure()
    asked(pool, first, seed=1, pool_size=20)
    asked(pool, second, seed=2, pool_size=20)
    assert len(first.seen) == len(second.seen) == 20
    assert "第150句" in first.seen and "第150句" in second.seen and set(first.seen) != set(second.seen)


def test_what_is_closed_in_one_copy_of_a_text_is_not_asked_in_another():
    text = "一二三四五六七八九"
    gone = PoolText(Document("gone", text, reviewed=((0, 3),)), askable=False)
    skipped = PoolText(Document("skipped", text), declined=((3, 6),))
    assert asked([gone, *pool_of(text), skipped], Unsure(), min_window=3) == [("0", (6, 9))]


THREE = {"min_window": 3, "max_window": 3}


def test_a_doubtful_link_draws_a_window_until_it_is_decided():
    pool = pool_of("药甲致症甲一二三", "药乙或症乙一二三", "一二三四疑六七八")
    assert asked(pool, Unsure(), top_k=1, **THREE)[0][0] == "1"
    assert asked(pool, Unsure(), top_k=1, method="sal", **THREE)[0][0] == "2"
    pool[1] = PoolText(Document("1", pool[1].document.text, checked_pairs=(((0, 2), (3, 5)),)))
    assert asked(pool, Unsure(), top_k=1, **THREE)[0][0] == "2"


def test_a_doubt_that_many_texts_raise_comes_before_a_lone_one():
    pool = pool_of("药甲或症甲一", *(f"药{name}或症乙一二" for name in "乙丙丁"))
    assert asked(pool, Unsure(), top_k=1, **THREE)[0][0] == "1"
    assert (
        asked(pool, Unsure(), top_k=1, extras={"recipe": Recipe(prefers_common=False)}, **THREE)[0][0] == "0"
    )


def test_a_window_is_as_short_as_its_doubt_unless_nothing_counts_its_cost():
    def length(text, **options):
        ((_, (start, end)),) = asked(pool_of(text), Unsure(), top_k=1, **options)
        return end - start

    assert length("一" * 30 + "疑疑疑" + "一" * 30) == 3
    assert length("一" * 30 + "疑" * 20 + "一" * 30) == 20
    assert length("一" * 60, strategy="random") >= 14
    assert length("一" * 30 + "疑" * 5 + "一" * 30, method="sal", min_window=5) == 5


def test_a_batch_does_not_repeat_its_wording():
    pool = pool_of("一二疑疑疑三四五", "一二疑疑疑三四六", "七八九疑十百千万")
    assert [name for name, _ in asked(pool, Unsure(), top_k=2, **THREE)] == ["0", "2"]
    assert [name for name, _ in asked(pool, Unsure(), top_k=2, method="sal", **THREE)] == ["0", "1"]


def test_context_that_is_dear_to_read_favours_short_texts():
    pool = pool_of("一二疑疑三" + "四" * 200, "五六疑七八")
    assert asked(pool, Unsure(), top_k=1, **THREE)[0][0] == "1"
    assert asked(pool, Unsure(), top_k=1, extras={"cost": Cost(context=0.01)}, **THREE)[0][0] == "0"


def test_one_window_in_twenty_is_random():
    pool = pool_of(*(f"疑{chr(0x4E00 + number)}疑" for number in range(40)), *(f"无{n}" for n in range(400)))
    is_random = [int(name) >= 40 for name, _ in asked(pool, Unsure(), top_k=40, min_window=2, max_window=3)]
    assert [rank for rank, flag in enumerate(is_random) if flag] == [19, 39]


def test_fal_ranks_whole_sentences_by_their_mean():
    pool = pool_of("一二三四五六疑疑", "一疑", "一二")
    assert asked(pool, Unsure(), method="fal", top_k=2) == [("1", (0, 2)), ("0", (0, 8))]


@pytest.mark.parametrize("settings", [{"method": "random"}, {"method": "sal", "strategy": "random", **THREE}])
def test_the_random_control_ignores_the_model(settings):
    pool = pool_of("疑疑疑", *(f"第{number}句" for number in range(50)))
    firsts = {asked(pool, Unsure(), top_k=1, seed=seed, **settings)[0][0] for seed in range(8)}
    assert len(firsts) > 4


def test_the_papers_methods_have_its_lengths_unless_told_otherwise():
    assert (RoundSettings(method="sdsal").min_window, RoundSettings(method="sal").max_window) == (40, 45)
    assert RoundSettings(method="sdsal", min_window=5).min_window == 5
