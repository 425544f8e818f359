from hypothesis import given
from hypothesis import strategies as st

from spanloop.corpus import Document
from spanloop.loop.pool import PoolText
from spanloop.loop.rotation import Rotation, place_of, promise, within_reach
from tests.loop.stand_in import Unsure


def pool_of(count, waiting=()):
    return [
        PoolText(Document(str(n), f"第{n:04}句"), waiting=((0, 2),) * (n in waiting)) for n in range(count)
    ]


def numbers(items):
    return [int(item.document.id) for item in items]


@given(st.integers(1, 40), st.integers(1, 200), st.integers(0, 2**32 - 1))
def test_every_text_has_its_turn_before_any_has_a_second(size, more, position):
    items, seen = pool_of(size + more), []
    while len(seen) < len(items):
        part, position = Rotation(position).part(items, size)
        assert len(part) == size
        seen += numbers(part)
    assert sorted(seen[: len(items)]) == list(range(len(items)))


def test_the_best_so_far_stay_and_still_leave_room_for_all_the_rest():
    items, rotation, seen = pool_of(300, waiting={7}), Rotation(), set()
    for _ in range(300 // 10):
        part, position = rotation.part(items, 20)
        promises = {place_of(item.document.text): int(item.document.id) for item in part}
        rotation = rotation.after(promises, position, 20)
        seen.update(numbers(part))
    assert len(seen) == 300
    assert numbers(rotation.part(items, 20)[0])[:10] == [7, *range(299, 290, -1)]


def test_a_doubtful_link_promises_more_than_a_doubtful_tag():
    sure, tag, link = (
        promise(one, 14) for one in Unsure().analyse(["一二三四五", "一二疑四五", "药甲或症甲"])
    )
    assert sure < tag < link


@given(st.sets(st.integers(0, 59)), st.integers(1, 400))
def test_little_is_encoded_unless_little_is_missing(ready, characters):
    part = pool_of(60, waiting={33})
    sample, left_out = within_reach(part, lambda text: int(text[1:5]) in ready, characters)
    new = set(numbers(sample)) - ready
    assert sample and ready <= set(numbers(sample))
    assert sorted([*left_out, *(item.document.text for item in sample)]) == [
        one.document.text for one in part
    ]
    if 6 * (60 - len(ready)) <= characters:
        assert not left_out
    else:
        assert len(sample) == min(60, max(len(ready), -(-characters // 6)))
        assert not new or 33 in numbers(sample)
