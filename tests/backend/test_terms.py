import sqlite3
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from spanloop.backend.term_database import TermStoreError
from spanloop.backend.terms import TermStore
from spanloop.corpus import Document, Relation, Span
from spanloop.dictionary import Entry, Fact


@pytest.fixture
def store(tmp_path):
    return TermStore(tmp_path)


FACT = Fact("Aspirin", "causes", "rash", "A", "B")


def reviewed(text, *spans, links=()):
    return Document(text, text, tuple(Span(*span) for span in spans), links, ((0, len(text)),))


def own(term, label="A"):
    return Entry(term, label, origin="own")


def blocked(term, label=""):
    return Entry(term, label, origin="blocked")


def suggested(store, text, labels=("A", "B")):
    return [(text[span.start : span.end], span.label) for span in store.dictionary(labels).match(text)]


def test_users_entries_survive_every_rebuild(store, tmp_path):
    store.add([own("Rash"), blocked("FEVER")])
    store.replace_learned([Entry("rash", "A", 1, 3), Entry("fever", "B", 9), Entry("cough", "B", 1)])
    assert suggested(store, "rash fever cough") == [("rash", "A"), ("cough", "B")]
    assert store.lookup("ＲＡＳＨ") == [Entry("Rash", "A", 1, 3, "own")]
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
        lambda: store.facts.add([FACT]),
        lambda: store.facts.add([FACT], insist=True),
        lambda: store.learn_from([reviewed("aspirin rash")]),
        store.facts.remove_all,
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
    monkeypatch.setattr("spanloop.backend.term_database._WRITER_PATIENCE_SECONDS", 0)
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


def test_an_own_term_is_dropped_after_three_net_rejections_and_can_earn_its_way_back(store):
    store.add([own("Cold"), own("rash"), own("flu")])
    wrong, right = reviewed("a COLD day"), reviewed("a cold", (2, 6, "A"))
    steps, versions = [[wrong] * 2, [wrong] * 3, [wrong] * 4, [wrong] * 4 + [right] * 2], []
    for documents, is_suggested in zip(steps, [True, False, False, True], strict=True):
        store.learn_from(documents)
        assert suggested(store, "cold, rash") == [("cold", "A")] * is_suggested + [("rash", "A")]
        assert store.page(origin="dropped").total == (not is_suggested)
        versions.append(store.users_revision())
    # Suggestions are fetched again when a term's standing changes, and not with every count.
    assert versions[0] != versions[1] == versions[2] != versions[3]
    assert [entry.precision for entry in store.entries()] == [pytest.approx(1 / 3), None, None]


def test_a_dropped_label_gives_way_to_the_one_that_people_use_without_rebuilding_the_list(store):
    store.add([own("rash", "A")])
    before = store.dictionary(["A", "B"])
    store.learn_from([reviewed("rash", (0, 4, "B"))] * 3)
    assert suggested(store, "rash") == [("rash", "B")]
    assert store.dictionary(["A", "B"])._base is before._base


def test_only_a_match_that_people_turned_down_counts_against_an_own_term(store):
    store.add([own("rash")])
    unread, longer = Document("1", "x rash", (Span(0, 1, "B"),)), reviewed("drug rash", (0, 9, "A"))
    store.learn_from([unread, longer, reviewed("crash")] * 3)
    assert store.lookup("rash") == [own("rash")]


def test_a_removed_term_leaves_no_record_and_no_insistence(store):
    store.add([Entry("cold", "A", origin="own", insisted=True)])
    store.learn_from([reviewed("cold")] * 5)
    assert suggested(store, "cold") == [("cold", "A")]
    store.remove(["cold"])
    assert list(store.entries()) == []
    store.add([own("cold")])
    assert suggested(store, "cold") == []


def test_pages_cover_the_entries_in_order(store):
    store.add([own(f"t{number}%", "AB"[number % 2]) for number in range(0, 30, 3)] + [blocked("T4%")])
    store.replace_learned([Entry(f"t{number}%", "A", 1) for number in range(0, 30, 2)])
    everything = sorted(store.entries(), key=lambda entry: (entry.term.lower(), entry.label))
    for search, origin, label in ("", None, None), ("Ｔ1", None, "A"), ("2%", "own", None), ("_", None, None):
        expected = [
            entry
            for entry in everything
            if search.replace("Ｔ", "t") in entry.term
            and origin in (None, entry.origin)
            and label in (None, entry.label)
        ]
        pages = [store.page(search, origin=origin, label=label, offset=n, limit=4) for n in range(0, 40, 4)]
        assert [entry for page in pages for entry in page.entries] == expected
        assert {page.total for page in pages} == {len(expected)}


def linked(store, text="ASPIRIN gave a rash", labels=("A", "B"), relations=None):
    return bool(store.dictionary(labels, relations).merge(Document("1", text), None).relations)


def test_known_facts_are_suggested_while_their_labels_exist_and_people_do_not_reject_them(store):
    assert (store.facts.add([FACT, FACT]), store.facts.add([FACT])) == (1, 0)
    assert store.users_revision() and linked(store)
    assert not linked(store, labels=["A"]) and not linked(store, relations=["treats"])

    wrong = reviewed("aspirin, no rash")
    right = reviewed("aspirin rash", (0, 7, "A"), (8, 12, "B"), links=(Relation(0, 1, "causes"),))
    store.learn_from([wrong] * 3 + [right])
    before = store.users_revision()
    assert linked(store)
    store.learn_from([wrong] * 4 + [right])
    assert not linked(store) and store.users_revision() != before
    assert list(store.facts.entries()) == [(FACT, 1, 4, True, False)]
    assert ("aspirin", "causes", "RASH") in store.dictionary(["A", "B"]).facts
    store.facts.add([FACT], insist=True)
    assert linked(store)
    assert store.facts.remove("ａspirin", "causes", "Rash") == 1 and not linked(store)


def test_a_file_from_the_first_release_opens_whole_and_takes_facts(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (path,) = tmp_path.rglob("terms.sqlite")
    with closing(sqlite3.connect(path)) as old:
        terms = {term for (term,) in old.execute("SELECT term FROM learned UNION SELECT term FROM listed")}
        revisions = old.execute("SELECT * FROM revision").fetchone()
    store = TermStore(path.parent)
    assert {entry.term for entry in store.entries()} == terms != set()
    assert {entry.insisted for entry in store.entries(origin="own")} == {True}, "that release dropped none"
    assert (store.revision(), store.users_revision()) == revisions
    store.facts.add([FACT])
    assert linked(store)
