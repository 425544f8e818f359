import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanloop.sampling import diverse_order

TOPICS = {
    "chinese": ["糖尿病患者口服二甲双胍控制血糖", "肺炎常有发热咳嗽应拍胸片", "骨折之后需要石膏固定数周"],
    "english": [
        "metformin lowers blood glucose",
        "pneumonia causes fever and cough",
        "a cast holds the bone",
    ],
}
OUTLIERS = {"chinese": "".join(map(chr, range(0x9000, 0x9080))), "english": "zebra quartz " + "xylo " * 40}


def order(texts, count, seed=0, **options):
    return diverse_order(texts, count=count, rng=np.random.default_rng(seed), **options)


def pool(language):
    """Near copies of three topics, one far more common than the others, then an outlier."""
    topics = [0] * 40 + [1] * 5 + [2] * 5
    return [*(f"{TOPICS[language][t]} {i}" for i, t in enumerate(topics)), OUTLIERS[language]], [
        *topics,
        None,
    ]


@pytest.mark.parametrize("language", TOPICS)
@pytest.mark.parametrize("seed", range(3))
def test_each_topic_comes_once_before_any_repeats_and_the_outlier_last(language, seed):
    texts, topics = pool(language)
    picked = [topics[index] for index in order(texts, len(texts), seed)]
    assert picked[0] == 0 and set(picked[:3]) == {0, 1, 2} and picked[-1] is None


@pytest.mark.parametrize("language", TOPICS)
def test_what_was_seen_waits(language):
    texts, topics = pool(language)
    assert {topics[index] for index in order(texts, 2, seen=[TOPICS[language][0]])} == {1, 2}


def test_repeated_blank_and_seen_texts_come_last():
    texts = ["fever", " ", "fever ", "cough", "rash"]
    assert {texts[index].strip() for index in order(texts, 2, seen=["rash"])} == {"fever", "cough"}


def test_a_pool_larger_than_the_sample_still_fills_the_batch(monkeypatch):
    monkeypatch.setattr("spanloop.sampling.diversity._SAMPLE", 4)
    assert len(set(order(pool("english")[0], 10))) == 10


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("ab 病1", max_size=6), max_size=12), st.integers(0, 15))
def test_gives_distinct_indices_and_repeats_itself(texts, count):
    picked = order(texts, count)
    assert len(picked) == len(set(picked) & set(range(len(texts)))) == min(count, len(texts))
    assert picked == order(texts, count)
