from hypothesis import given
from hypothesis import strategies as st

from spanloop.sampling import cover

candidates = st.tuples(st.dictionaries(st.integers(0, 6), st.integers(0, 8)), st.sampled_from([1, 2, 4]))


@given(st.lists(candidates, max_size=12), st.integers(0, 14))
def test_agrees_with_plain_greedy_choice(offers, count):
    expected, covered, left = [], set(), list(range(len(offers)))
    while left and len(expected) < count:
        gains = [sum(offers[i][0][key] for key in offers[i][0].keys() - covered) / offers[i][1] for i in left]
        expected.append(left.pop(gains.index(max(gains))))
        covered |= offers[expected[-1]][0].keys()
    assert cover([one[0] for one in offers], [one[1] for one in offers], count=count) == expected
