from dataclasses import replace
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from spanloop.corpus import Document, Relation, Span
from spanloop.corpus.document import overlap
from spanloop.dictionary import Dictionary, Entry, Fact, KnownFacts
from spanloop.dictionary.finding import fold, may_occur_in

RASH = Fact("aspirin", "causes", "skin  rash", "Drug", "Effect")


def links(document):
    spans = document.spans
    return [(spans[one.head].start, one.label, spans[one.tail].start) for one in document.relations]


def suggested(text, *facts, **labels):
    return KnownFacts(facts or [RASH]).add_to(Document("1", text, **labels))


def test_a_fact_is_known_in_any_case_and_width_but_only_one_way_round():
    facts = KnownFacts([RASH])
    assert ("ＡＳＰＩＲＩＮ ", "causes", "Skin rash") in facts
    assert ("skin rash", "causes", "aspirin") not in facts
    assert ("aspirin", "treats", "skin rash") not in facts


def test_the_nearest_mentions_in_one_sentence_are_suggested():
    found = suggested("Aspirin, more aspirin: skin rash. Aspirin again. Skin rash again.")
    assert links(found) == [(14, "causes", 23)]
    assert [(span.label, span.source) for span in found.spans] == [
        ("Drug", "dictionary"),
        ("Effect", "dictionary"),
    ]
    assert found.without_suggestions().relations == ()
    assert links(suggested("aspirin" + " x" * 200 + " skin rash")) == []


def test_a_name_inside_the_other_is_no_mention_of_its_own():
    fact = Fact("糖尿病", "并发症", "糖尿病肾病", "病", "病")
    assert links(suggested("糖尿病肾病", fact)) == []
    assert links(suggested("糖尿病肾病见于糖尿病", fact)) == [(7, "并发症", 0)]


def test_nothing_that_a_person_or_a_model_said_is_contradicted():
    text, drug, effect = "aspirin skin rash", Span(0, 7, "Drug"), Span(8, 17, "Effect")
    assert links(suggested(text, spans=(drug, effect), tagged=((0, 17),))) == [(0, "causes", 8)]
    for labels in (
        {"reviewed": ((0, 3),)},
        {"tagged": ((0, 3),)},
        {"checked_pairs": (((0, 7), (8, 17)),)},
        {"spans": (Span(13, 17, "Effect", 0.6, "model"),)},
        {"spans": (Span(0, 7, "Effect"),)},
        {"spans": (drug, effect), "relations": (Relation(1, 0, "treats"),)},
    ):
        assert suggested(text, **labels) == Document("1", text, **labels)


def test_a_long_text_gets_a_link_for_each_sentence():
    facts = [Fact(f"药{n}号", "治疗", f"病{n}号", "药", "病") for n in range(5000)]
    found = suggested("".join(f"{fact.head}治{fact.tail}。" for fact in facts), *facts)
    assert len(found.relations) == 5000


names = st.text("甲乙丙", min_size=1, max_size=2)
types = st.sampled_from("AB")


@st.composite
def situations(draw):
    text = draw(st.text("甲乙丙。", min_size=6, max_size=12))
    starts = draw(st.lists(st.sampled_from(range(0, len(text) - 1, 2)), unique=True, max_size=3))
    spans = [Span(start, start + draw(st.integers(1, 2)), draw(types)) for start in starts]
    cut = draw(st.integers(0, 1))
    known = Document("1", text, tuple(spans[:cut]), reviewed=((0, draw(st.integers(0, 2))),))
    guesses = tuple(replace(span, score=0.7, source="model") for span in spans[cut:])
    guessed = (Relation(1, 0, draw(st.sampled_from("rs")), 0.6),) if len(guesses) > 1 else ()
    predicted = draw(st.sampled_from([None, Document("1", text, guesses, guessed)]))
    facts = draw(
        st.lists(st.builds(Fact, names, st.sampled_from("rs"), names, types, types), min_size=3, max_size=12)
    )
    terms = draw(st.lists(st.builds(Entry, names, types, st.sampled_from([1, 50])), max_size=3))
    return known, predicted, Dictionary(terms, facts=KnownFacts(facts))


@settings(max_examples=400)
@given(situations())
def test_merging_its_own_result_changes_nothing(situation):
    known, predicted, dictionary = situation
    merged = dictionary.merge(known, predicted)
    assert dictionary.merge(known, merged) == merged
    assert merged.without_suggestions() == known
    assert not any(overlap(one.stretch, other.stretch) for one, other in combinations(merged.spans, 2))


@given(st.text("aA乙 ｂ", min_size=1), st.integers(0, 8), st.integers(1, 8))
def test_the_quick_sieve_passes_every_term_that_occurs(text, start, length):
    start %= len(text)
    assert may_occur_in([text])(fold(text[start : start + length]))
    assert not may_occur_in([text])("xyz")
