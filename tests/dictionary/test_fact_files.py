import csv
import io
import json
from datetime import UTC, datetime

import openpyxl
import pytest
from rdflib import Graph

from spanloop.corpus import Document, Relation, Schema, Span, SpanloopError
from spanloop.corpus.formats import InputFile
from spanloop.dictionary import Fact
from spanloop.dictionary.fact_export import FACT_FORMATS
from spanloop.dictionary.fact_files import read_facts
from spanloop.dictionary.vetted import Credit, Judged, vetted_facts

SCHEMA = Schema(("Drug", "Effect"), ("causes", "protects from"))
FACTS = [
    Fact("aspirin", "causes", "rash", "Drug", "Effect"),
    Fact("布洛芬", "causes", "头痛", "Drug", "Effect"),
]
TYPES = {"head_type": "drug", "tail_type": "Effect"}


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.csv", schema=SCHEMA, **options):
        (tmp_path / name).write_text(content, encoding="utf-8", newline="")
        file = InputFile(tmp_path / name)
        read.notes = file.notes
        return read_facts(file, schema, **options)

    return read


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("head,relation,tail\naspirin,causes,rash\n布洛芬,CAUSES,头痛\nAspirin,causes,Rash", TYPES),
        (
            "\ufeffOur list;;\r\n\r\n客体;关系;主体\r\n rash ;causes;aspirin\r\n头痛;causes;布洛芬\r\n;;",
            TYPES,
        ),
        ("aspirin,causes,rash\n布洛芬,causes.,头痛", TYPES),
        ("1\taspirin\trash\tcauses\n2\t布洛芬\t头痛\tcauses", TYPES),
        ("aspirin,Drug,causes,rash,Effect\n布洛芬,drug,causes,头痛,effect", {}),
        ("aspirin,rash\n布洛芬,头痛", TYPES | {"relation": "causes"}),
        ("Drug,Effect,note\naspirin,rash,x\n布洛芬,头痛", {"relation": "causes"}),
        ("Effect,Drug\nrash,aspirin\n头痛,布洛芬", {"relation": "causes", "head_type": "Drug"}),
        (
            "Effect,Drug\nrash,aspirin\n头痛,布洛芬",
            {"relation": "causes", "usual": lambda: {"causes": ("Drug", "Effect")}},
        ),
        ("aspirin,causes,rash\n布洛芬,causes,头痛", {"usual": lambda: {"causes": ("Drug", "Effect")}}),
        ("Subject,Subject Type,Predicate,Object\naspirin,Drug,causes,rash\n布洛芬,,causes,头痛", TYPES),
    ],
)
def test_tables_as_people_keep_them(read, content, options):
    assert read(content, **options) == FACTS


def test_a_workbook_and_a_projects_only_labels(tmp_path):
    book = openpyxl.Workbook()
    for row in ["Known facts"], [], ["头实体", "尾实体"], ["a", 5]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    found = read_facts(InputFile(tmp_path / "a.xlsx"), Schema(("T",), ("r",)))
    assert found == [Fact("a", "r", "5", "T", "T")]


def test_other_relations_are_counted_and_left_out(read):
    assert [fact.label for fact in read("a,Protects_From,b\nc,cures,d\ne,causes,f", **TYPES)] == [
        "protects from",
        "causes",
    ]
    assert read.notes.lines() == [
        "facts left out because their relation is none of causes, protects from: 1 (cures)"
    ]


@pytest.mark.parametrize(
    ("content", "name", "options", "message"),
    [
        ("a,causes,b", "a.csv", {}, "line 1.*--head-type"),
        ("head,tail\na,b", "a.csv", TYPES, "line 2.*--relation"),
        ("head,relation,tail\na,causes,b\n,causes,c", "a.csv", TYPES, "line 3.*unmerge"),
        ("head,relation,tail\na,causes,pain, chest", "a.csv", TYPES, "line 2.*quotes"),
        ("a,causes,pain, chest\nb,causes,c", "a.csv", TYPES, "line 1.*quotes"),
        ("a,cures,b", "a.csv", TYPES, "relations are causes"),
        ("", "a.csv", TYPES, "no facts"),
        ('{"text": "a", "spans": []}', "a.jsonl", TYPES, "facts export"),
        ("<urn:a> <urn:causes> <urn:b", "a.ttl", TYPES, "not valid Turtle"),
        ("a,causes,b", "a.csv", {"relation": "cures"}, "no relation label 'cures'"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(read, content, name, options, message):
    with pytest.raises(SpanloopError, match=message):
        read(content, name, **options)


def test_other_peoples_turtle(read):
    content = """@prefix : <http://example.org/kb#> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
    :d1 a :Drug ; rdfs:label "aspirin" ; :causes :rash ; :price 3 . :rash a :Effect ."""
    assert read(content, "a.ttl") == FACTS[:1]


AWKWARD = ["=1+1", 'a "b", c; d', "> <urn:x> .", "'''\\", "阿司匹林", "𠮷 #1", "head"]
WHEN = datetime(2026, 5, 1, 8, tzinfo=UTC)


def awkward_facts():
    texts = []
    for number, name in enumerate(AWKWARD):
        text = f"{name}\n rash"
        # "rash" has either type, by turns.
        spans = Span(0, len(name), "Drug"), Span(len(name) + 2, len(text), SCHEMA.entities[number % 2])
        document = Document(str(number), text, spans, (Relation(0, 1, "protects from"),), ((0, len(text)),))
        texts.append(Judged(document, [(Credit(3, 70 + number, "@ann", WHEN), document)]))
    rejecting = Document("x", "head, rash", reviewed=((0, 10),))
    return vetted_facts([*texts, Judged(rejecting)], lambda keys: {("head", "protects from", "rash")})


def written(name):
    return "".join(FACT_FORMATS[name].write(awkward_facts()))


@pytest.mark.parametrize("name", FACT_FORMATS)
def test_each_export_reads_back_as_known_facts(read, name, monkeypatch):
    monkeypatch.setattr("spanloop.dictionary.fact_export._FACTS_IN_A_GRAPH", 3)
    expected = {Fact(one.head, one.label, one.tail, one.head_type, one.tail_type) for one in awkward_facts()}
    assert set(read(written(name), "a" + FACT_FORMATS[name].suffix)) == expected
    assert {fact.head for fact in expected} == set(AWKWARD) and read.notes.lines() == []


def test_csv_opens_in_a_spreadsheet_and_runs_no_formula():
    assert written("csv").startswith("\ufeff")
    rows = {row["head"]: row for row in csv.DictReader(io.StringIO(written("csv")[1:], newline=""))}
    assert not any(cell.startswith(("=", "@")) for row in rows.values() for cell in row.values())
    assert (
        rows["head"]["evidence"]
        == "project 3, task 76, 0-4 > 6-10, @ann, 2026-05-01T08:00:00+00:00: head rash"
    )
    assert (rows["head"]["new"], rows["head"]["conflicts"], rows["'=1+1"]["new"]) == ("no", "1", "yes")


def test_json_lines_and_turtle_carry_the_evidence_and_the_conflicts():
    (fact,) = (one for one in map(json.loads, written("jsonl").splitlines()) if one["head"] == "head")
    assert fact["evidence"] == [
        {"document": "6", "project": 3, "task": 76, "who": "@ann", "when": WHEN.isoformat()}
        | {"head": [0, 4], "tail": [6, 10], "sentence": "head\n rash", "sentence_start": 0}
    ]
    assert [(one["kind"], one["sentence"]) for one in fact["conflicts"]] == [("rejected", "head, rash")]
    query = """SELECT ?task ?when ?end ?kind ?new WHERE {
        ?head rdfs:label "head" ; ?relation ?tail .
        ?fact rdf:subject ?head ; rdf:predicate ?relation ; rdf:object ?tail ; spanloop:isNew ?new ;
            spanloop:evidence [ spanloop:task ?task ; spanloop:when ?when ; spanloop:tailEnd ?end ] ;
            spanloop:conflict [ spanloop:kind ?kind ] }"""
    (row,) = Graph().parse(data=written("turtle"), format="turtle").query(query)
    assert [value.toPython() for value in row] == [76, WHEN, 10, "rejected", False]
