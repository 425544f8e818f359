from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanloop.corpus.errors import SpanloopError
from spanloop.sampling import TokenScores, select_windows


def scores(values, edges=None):
    """None stands for a reviewed token."""
    return TokenScores(
        np.array([np.nan if value is None else value for value in values], dtype=np.float32),
        np.array([value is not None for value in values], dtype=bool),
        None if edges is None else np.array(edges, dtype=bool),
    )


def places(windows):
    return [(window.sequence, window.start, window.end) for window in windows]


def brute_force(sequences, count, min_length, max_length):
    free = [sequence.free.tolist() for sequence in sequences]

    def is_edge(index, position):
        edges, padded = sequences[index].edges, [False, *free[index], False]
        return edges is None or edges[position] or padded[position] != padded[position + 1]

    def cost(sequence, start, end):
        tokens = end - start if sequence.costs is None else int(sequence.costs[start:end].sum())
        return tokens + int(sequence.overhead)

    picks = []
    for on_edges in (True, False):
        for minimum in range(min_length, 0, -1):
            while len(picks) < count:
                candidates = [
                    (
                        -Fraction(float(sequence.uncertainty[start:end].sum())) / cost(sequence, start, end),
                        index,
                        start,
                        -end,
                    )
                    for index, sequence in enumerate(sequences)
                    for start in range(len(free[index]))
                    for end in range(start + minimum, min(start + max_length, len(free[index])) + 1)
                    if all(free[index][start:end])
                    and (start, end) not in sequence.barred
                    and (not on_edges or (is_edge(index, start) and is_edge(index, end)))
                ]
                if not candidates:
                    break
                _, index, start, negated_end = min(candidates)
                free[index][start:-negated_end] = [False] * (-negated_end - start)
                picks.append((index, start, -negated_end))
    return picks


@st.composite
def texts(draw):
    # Powers of two, so that ties are exact and frequent.
    values = draw(st.lists(st.sampled_from([None, 0, 0, 0.125, 0.25, 0.25, 0.5, 0.5, 1, 1]), max_size=24))
    size = len(values) + 1
    plain = scores(values, draw(st.none() | st.lists(st.booleans(), min_size=size, max_size=size)))
    costs = draw(st.none() | st.lists(st.integers(1, 4), min_size=size - 1, max_size=size - 1).map(np.array))
    barred = draw(st.lists(st.tuples(st.integers(0, size), st.integers(1, 4)), max_size=20))
    barred = [(start, start + length) for start, length in barred if start + length < size]
    return replace(plain, costs=costs, overhead=draw(st.sampled_from([0, 0, 3])), barred=barred)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(texts(), max_size=4), st.integers(0, 30), st.integers(1, 6), st.integers(0, 5))
def test_agrees_with_brute_force(sequences, count, min_length, extra):
    picked = select_windows(sequences, count=count, min_length=min_length, max_length=min_length + extra)
    assert places(picked) == brute_force(sequences, count, min_length, min_length + extra)


def test_agrees_with_brute_force_across_blocks(monkeypatch):
    monkeypatch.setattr("spanloop.sampling.windows._BLOCK", 37)
    rng = np.random.default_rng(0)
    sequences = [scores(rng.integers(0, 9, 30) / 8, rng.random(31) < 0.7) for _ in range(12)]
    for count in (1, 3, 10):
        picked = select_windows(sequences, count=count, min_length=2, max_length=4)
        assert places(picked) == brute_force(sequences, count, 2, 4)


def test_the_example_in_the_sdsal_paper():
    sentence = scores([0.41, None, None, 0.28, 0.54, 0.63, 0.72, 0.36, 0.48])
    picked = select_windows([sentence], count=3, min_length=3, max_length=3)
    assert [(window.start + 1, window.end) for window in picked] == [(5, 7), (8, 9), (1, 1)]
    assert [window.score for window in picked] == pytest.approx([0.63, 0.42, 0.41])


def test_the_example_in_the_sdsal_paper_with_its_dictionary():
    sentence = replace(scores([0.41, None, None, 0.28, 0.54, 0.63, 0.72, 0.36, 0.48]), barred=[(4, 7)])
    picked = select_windows([sentence], count=3, min_length=3, max_length=3)
    assert [(window.start + 1, window.end) for window in picked] == [(6, 8), (4, 5), (9, 9)]
    assert picked[0].score == pytest.approx(0.57)


def test_equal_means_tie_wherever_they_lie():
    picked = select_windows([scores([0.1] * 7)] * 500 + [scores([0.3])], count=3, min_length=3, max_length=7)
    assert places(picked) == [(0, 0, 7), (1, 0, 7), (2, 0, 7)]


def test_edges_give_way_last_and_every_free_token_is_asked():
    long_word = scores([0.9] * 5, [False] * 6)
    picked = select_windows([long_word, scores([0.1])], count=10, min_length=2, max_length=3)
    assert places(picked) == [(1, 0, 1), (0, 0, 3), (0, 3, 5)]
    assert long_word.free.all() and not long_word.edges.any()


def test_impossible_input_is_refused():
    with pytest.raises(SpanloopError, match="5 to 4"):
        select_windows([], count=1, min_length=5, max_length=4)
    with pytest.raises(ValueError, match="expected 3 values in edges, got 2"):
        scores([0.1, 0.2], [True, True])
    with pytest.raises(ValueError, match="NaN"):
        select_windows([scores([np.nan])], count=1, min_length=1, max_length=1)
