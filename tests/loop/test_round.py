"""A round with a stand-in extractor whose uncertainty the test decides."""

import re
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from spanloop.corpus import Document, Schema, Span
from spanloop.dictionary import Dictionary, learn
from spanloop.loop.pool import PoolText
from spanloop.loop.round import choose
from spanloop.loop.settings import RoundSettings

SCHEMA = Schema(("X",))


class Unsure:
    """Unsure about 疑 and about words that begin with q. Latin words are cut into pieces of three letters."""

    schema = SCHEMA

    def __init__(self):
        self.seen = []

    def analyse(self, texts):
        for text in texts:
            self.seen.append(text)
            tokens = list(re.finditer(r"[a-z]{1,3}|\S", text))
            doubt = np.array([0.5 if token[0][0] in "疑q" else 0.01 for token in tokens])
            spans = tuple(Span(*found.span(), "X", 0.9, "model") for found in re.finditer("实.体", text))
            yield SimpleNamespace(
                document=Document("", text, spans),
                offsets=np.array([token.span() for token in tokens]),
                marginals=np.stack([doubt, 1 - doubt], axis=1),
                likely_links=list,
            )


def asked(pool, extractor, seed=0, **settings):
    outcome = choose(pool, SCHEMA, RoundSettings(**settings), Dictionary([]), extractor, seed=seed)
    return [(ask.document_id, ask.window) for ask in outcome.asks]


def pool_of(*texts):
    return [PoolText(Document(str(number), text)) for number, text in enumerate(texts)]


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
