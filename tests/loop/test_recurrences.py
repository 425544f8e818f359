"""SDSAL's dictionary of windows."""

from dataclasses import replace

from spanloop.corpus import Document
from spanloop.loop.pool import PoolText
from spanloop.loop.recurrences import with_temporary_labels
from tests.clinic import triples
from tests.loop.stand_in import Unsure, asked, pool_of
from tests.model.samples import marked


def answered(markup, window, *links):
    return PoolText(replace(marked(markup, *links, reviewed=(window,)), id="source"), answered=(window,))


SOURCE = answered("今[药甲|药]致[症甲|症]及[症乙|症]", (1, 8), (0, 1, "引起"), (0, 2, "引起"))


def test_a_recurrence_gets_the_labels_that_lie_wholly_in_the_window():
    _, copy, other = with_temporary_labels([SOURCE, *pool_of("昨日药甲致症甲及症丙", "药甲致症甲")])
    assert triples(copy) == {((2, 4, "药"), "引起", (5, 7, "症"))}
    # The entity that the window's edge cuts may end otherwise here, so its character stays unknown.
    assert (copy.tagged, copy.reviewed) == (((2, 8),), ())
    assert not other.is_labelled


def test_an_answer_overwrites_temporary_labels():
    text = "昨日药甲致症甲及症丙"
    _, copy = with_temporary_labels([SOURCE, PoolText(Document("0", text, reviewed=((0, 5),)))])
    assert [span.key for span in copy.spans] == [(5, 7, "症")]
    assert not copy.relations


def test_declined_text_is_lent_nothing():
    item = PoolText(Document("0", "昨日药甲致症甲及症丙"), declined=((0, 10),))
    assert not with_temporary_labels([SOURCE, item])[1].is_labelled


def test_a_window_equal_to_an_entry_is_never_asked_but_one_that_overlaps_it_is():
    pool = [answered("疑疑疑", (0, 3)), *pool_of("一二三疑疑疑七八")]
    options = {"top_k": 1, "min_window": 3, "max_window": 3}
    assert asked(pool, Unsure(), method="sal", **options) == [("0", (3, 6))]
    assert asked(pool, Unsure(), method="sdsal", **options) == [("0", (2, 5))]
