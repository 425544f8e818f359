from dataclasses import replace

from spanloop.corpus import Document, Relation, Span
from spanloop.dictionary.vetted import Credit, Judged, select, vetted_facts


def labelled(text, *links, names=(), **fields):
    """Each link is (head, label, tail), by the first mention of each name."""
    names = list(dict.fromkeys([*names, *(name for link in links for name in link[::2])]))
    spans = tuple(Span(text.index(name), text.index(name) + len(name), "T") for name in names)
    relations = tuple(Relation(names.index(head), names.index(tail), label) for head, label, tail in links)
    return Document(text, text, spans, relations, **{"reviewed": ((0, len(text)),)} | fields)


def facts(*documents, **options):
    return vetted_facts(map(Judged, documents), **options)


def conflicts(fact):
    return [(one.kind, one.label, one.evidence.document) for one in fact.conflicts]


STATED = labelled("CT shows a cyst", ("CT", "shows", "cyst"))


def test_mentions_merge_across_case_width_and_spaces_under_the_usual_spelling():
    text = "很晚了。ＣＴ  shows a Cyst. Then more."
    other = labelled(text, ("ＣＴ ", "shows", "Cyst"))
    single = labelled("a b", ("a", "r", "b"))
    fact, lone = facts(single, STATED, other, replace(STATED, id="copy"))
    assert (fact.head, fact.label, fact.tail, fact.mentions, lone.mentions) == ("CT", "shows", "cyst", 3, 1)
    evidence = fact.evidence[1]
    assert (evidence.sentence, text[slice(*evidence.tail)]) == ("ＣＴ  shows a Cyst.", "Cyst")
    assert text[evidence.sentence_start :].startswith(evidence.sentence)


def test_predictions_are_no_facts():
    assert facts(replace(STATED, relations=(Relation(0, 1, "shows", 0.99),))) == []


def test_the_same_names_judged_otherwise_are_conflicts():
    elsewhere = [
        labelled("no cyst on CT", names=["CT", "cyst"]),
        labelled("unmarked cyst on CT"),
        labelled("CT. Cyst?", reviewed=(), checked_pairs=(((0, 2), (4, 8)),)),
        labelled("CT hid the cyst", ("CT", "hides", "cyst")),
        labelled("cyst shows CT", ("cyst", "shows", "CT")),
    ]
    fact = select(facts(STATED, *elsewhere), "ct SHOWS", conflicts=True)[0]
    assert conflicts(fact) == [
        *(("rejected", "", one.id) for one in elsewhere[:3]),
        ("other label", "hides", elsewhere[3].id),
        ("other direction", "shows", elsewhere[4].id),
    ]


def test_what_nobody_turned_down_is_no_conflict():
    harmless = [
        labelled("CT of a cyst", reviewed=((3, 5),)),
        labelled("CT of the cyst", names=["CT", "cyst"], reviewed=(), tagged=((0, 14),)),
        labelled("We did CT. A cyst grew."),
        labelled("CT of a cyst wall", names=["CT", "cyst wall"]),
        labelled("CT shows a cyst, and cyst CT", ("CT", "shows", "cyst")),
    ]
    assert conflicts(facts(STATED, *harmless)[0]) == []
    meant = labelled("a b", ("a", "r", "b"), ("b", "r", "a"), ("a", "s", "b"))
    assert [fact.conflicts for fact in facts(meant)] == [()] * 3


def test_each_answer_is_evidence_or_was_overruled():
    text = STATED.text
    answers = {
        "rejects": labelled(text, names=["CT", "cyst"]),
        "relabels": labelled(text, ("CT", "hides", "cyst")),
        "sees one end": labelled(text, names=["CT"], reviewed=((0, 2),)),
        "draws it wider": labelled(text, ("CT", "shows", "a cyst")),
        "agrees": STATED,
    }
    judged = Judged(STATED, [(Credit(who=who), answer) for who, answer in answers.items()])
    (fact,) = vetted_facts([judged])
    assert ([one.who for one in fact.evidence], fact.mentions) == (["draws it wider", "agrees"], 1)
    assert [(one.kind, one.label, one.evidence.who) for one in fact.conflicts] == [
        ("overruled", "", "rejects"),
        ("overruled", "hides", "relabels"),
    ]
    assert judged.overruled == 1


def test_labels_given_by_name_cite_only_the_nearest_mentions():
    spans = Span(0, 1, "T"), Span(4, 5, "T"), Span(6, 7, "T")
    document = Document("1", "a x a b", spans, (Relation(0, 2, "r"), Relation(1, 2, "r")), by_name=True)
    assert [one.head for one in facts(document)[0].evidence] == [(4, 5)]


def test_a_fact_is_new_only_against_a_list():
    documents = STATED, labelled("a b", ("a", "r", "b"))
    assert [fact.is_new for fact in facts(*documents)] == [None, None]
    compared = facts(*documents, among=lambda keys: {("ct", "shows", "cyst")})
    assert [fact.head for fact in select(compared, new=True)] == ["a"]
