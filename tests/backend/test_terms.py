import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from spanloop.backend.terms import TermStore, TermStoreError
from spanloop.dictionary import Entry


@pytest.fixture
def store(tmp_path):
    return TermStore(tmp_path)


def own(term, label="A"):
    return Entry(term, label, origin="own")


def blocked(term, label=""):
    return Entry(term, label, origin="blocked")


def suggested(store, text, labels=("A", "B")):
    return [(text[span.start : span.end], span.label) for span in store.dictionary(labels).match(text)]


def test_users_entries_survive_every_rebuild(store, tmp_path):
    store.add([own("Rash"), blocked("FEVER")])
    store.replace_learned([Entry("rash", "A", 1, 5), Entry("fever", "B", 9), Entry("cough", "B", 1)])
    assert suggested(store, "rash fever cough") == [("rash", "A"), ("cough", "B")]
    assert store.lookup("ＲＡＳＨ") == [Entry("Rash", "A", 1, 5, "own")]
    store.replace_learned([])
    assert list(TermStore(tmp_path).entries()) == [blocked("FEVER"), own("Rash")]


def test_an_own_term_keeps_its_label_and_gives_way_to_a_longer_learned_one(store):
    store.add([own("rash")])
    store.replace_learned([Entry("rash", "B", 9), Entry("drug rash", "B", 1)])
    assert suggested(store, "rash, drug rash") == [("rash", "A"), ("drug rash", "B")]


def test_learning_does_not_rebuild_the_users_list(store):
    store.add([own("rash")])
    before = store.dictionary(["A"])
    store.replace_learned([Entry("cough", "A", 1)])
    assert store.dictionary(["A"])._base is before._base


def test_only_current_labels_are_suggested(store):
    store.replace_learned([Entry("rash", "old", 9), Entry("rash", "A", 1), Entry("cough", "old", 1)])
    assert suggested(store, "rash cough") == [("rash", "A")]


def test_the_revision_changes_exactly_with_the_contents(store):
    steps = [
        lambda: store.replace_learned([Entry("a", "A", 1), Entry("b", "A", 1)]),
        lambda: store.replace_learned([Entry("a", "A", 2), Entry("b", "A", 1)]),
        lambda: store.add([own("c"), own("d")]),
        lambda: store.add([own("c", "B")]),
        lambda: store.add([blocked("c")]),
        lambda: store.add([own("c")], unblock=True),
        lambda: store.remove(["C"]),
        store.remove_own,
        lambda: store.replace_learned([]),
    ]
    for step in steps:
        before = store.revision()
        step()
        after = store.revision()
        step()
        assert before != after == store.revision()


def test_the_latest_word_on_a_term_holds_but_a_list_lifts_no_block(store):
    store.add([own("rash")])
    store.add([own("rash", "B")])
    assert suggested(store, "rash") == [("rash", "B")]
    store.add([blocked("rash")])
    assert store.add([own("rash"), own("cough"), own("Cough")]) == (1, 1, 1)
    assert suggested(store, "rash") == []
    store.add([own("rash")], unblock=True)
    assert store.lookup("rash") == [own("rash")]


def test_a_block_under_one_label_leaves_the_others(store):
    store.replace_learned([Entry("rash", "A", 9), Entry("rash", "B", 1)])
    store.add([blocked("rash", "A")])
    assert suggested(store, "rash") == [("rash", "B")]


def test_a_failed_write_changes_nothing(store):
    store.replace_learned([Entry("rash", "A", 1)])
    before = store.revision()
    with pytest.raises(TermStoreError):
        store.replace_learned([Entry("cough", "A", 1), Entry("cough", "A", 2)])
    assert (store.revision(), list(store.entries())) == (before, [Entry("rash", "A", 1)])


def test_readers_do_not_wait_for_a_writer(store, tmp_path, monkeypatch):
    monkeypatch.setattr("spanloop.backend.terms._WRITER_PATIENCE_SECONDS", 0)
    store.add([own("rash")])
    before = store.revision()
    with closing(sqlite3.connect(store.path, isolation_level=None)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        writer.execute("DELETE FROM listed")
        reader = TermStore(tmp_path)
        assert (reader.revision(), suggested(reader, "rash")) == (before, [("rash", "A")])


def test_writers_that_start_together_lose_nothing(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: TermStore(tmp_path).add([own(f"t{number}")]), range(24)))
    assert len(list(TermStore(tmp_path).entries())) == 24


def test_a_newer_or_damaged_file_is_refused(store, tmp_path):
    with closing(sqlite3.connect(store.path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(TermStoreError, match=r"format 99.*upgrade"):
        TermStore(tmp_path)
    store.path.write_bytes(b"not a database" * 100)
    with pytest.raises(TermStoreError, match="move a damaged file"):
        TermStore(tmp_path)
