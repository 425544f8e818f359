"""Vetted facts as CSV, JSON Lines and RDF Turtle."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from spanloop.corpus.formats.files import json_line
from spanloop.corpus.formats.tables import csv_lines
from spanloop.dictionary.finding import name_key
from spanloop.dictionary.vetted import Conflict, Evidence, VettedFact

if TYPE_CHECKING:
    from rdflib import Graph

TRIPLE_COLUMNS = ("head", "head_type", "relation", "tail", "tail_type")
SUMMARY_COLUMNS = (*TRIPLE_COLUMNS, "new", "mentions", "conflicts")
# Excel's limit is 32,767 UTF-16 units, and a character may take two.
_CELL = 16_000
VOCABULARY = "urn:spanloop:vocabulary:"
_FACTS_IN_A_GRAPH = 500


class FactFormat(NamedTuple):
    write: Callable[[Iterable[VettedFact]], Iterator[str]]
    suffix: str
    media_type: str


def summary(fact: VettedFact) -> tuple[str | int, ...]:
    """The cells of `SUMMARY_COLUMNS`."""
    return *fact.row, {True: "yes", False: "no", None: ""}[fact.is_new], fact.mentions, len(fact.conflicts)


def describe(item: Evidence | Conflict) -> str:
    """Where, who and when, and then the sentence."""
    if isinstance(item, Conflict):
        return f"{item.kind}{f' ({item.label})' if item.label else ''}: {describe(item.evidence)}"
    parts = (
        f"project {item.project}, task {item.task}" if item.task else f"document {item.document}",
        "{}-{} > {}-{}".format(*item.head, *item.tail),
        item.who,
        item.when.isoformat(timespec="seconds") if item.when else "",
    )
    return f"{', '.join(filter(None, parts))}: {' '.join(item.sentence.split())}"


def _cell(items: Sequence[Evidence | Conflict]) -> str:
    lines: list[str] = []
    room = _CELL
    for line in map(describe, items):
        if (room := room - len(line) - 1) < 0:
            lines.append(f"and {len(items) - len(lines):,} more, which the other formats hold")
            break
        lines.append(line)
    return "\n".join(lines)


def _write_csv(facts: Iterable[VettedFact]) -> Iterator[str]:
    rows = (
        (*summary(fact), fact.evidence[0].sentence[:_CELL], _cell(fact.evidence), _cell(fact.conflicts))
        for fact in facts
    )
    return csv_lines(chain([(*SUMMARY_COLUMNS, "sentence", "evidence", "conflicting")], rows))


def _as_json(evidence: Evidence) -> dict[str, Any]:
    return asdict(evidence) | {"when": evidence.when and evidence.when.isoformat()}


def _write_jsonl(facts: Iterable[VettedFact]) -> Iterator[str]:
    for fact in facts:
        conflicts = [
            {"kind": c.kind, "relation": c.label or None, **_as_json(c.evidence)} for c in fact.conflicts
        ]
        yield json_line(
            dict(zip(TRIPLE_COLUMNS, fact.row, strict=True))
            | {"new": fact.is_new, "mentions": fact.mentions}
            | {"evidence": list(map(_as_json, fact.evidence)), "conflicts": conflicts}
        )


def _graph(facts: Iterable[VettedFact]) -> "Graph":
    """Each fact as a plain triple, and as an rdf:Statement that carries its evidence."""
    from rdflib import RDF, RDFS, BNode, Graph, Literal, URIRef

    graph = Graph(store="SimpleMemory", bind_namespaces="core")
    graph.bind("spanloop", VOCABULARY)

    def named(kind: str, name: str) -> URIRef:
        node = URIRef(f"urn:spanloop:{kind}:{quote(name_key(name) if kind == 'entity' else name, safe='')}")
        graph.add((node, RDFS.label, Literal(name)))
        return node

    def say(node: URIRef | BNode, **values: Any) -> None:
        for name, value in values.items():
            if value is not None and value != "":
                term = value if isinstance(value, URIRef | BNode) else Literal(value)
                graph.add((node, URIRef(VOCABULARY + name), term))

    def quoted(one: Evidence, name: str, **values: Any) -> BNode:
        node = BNode(name)  # Only to put them in order: Turtle writes these nodes in place.
        say(node, document=one.document, project=one.project, task=one.task, who=one.who, when=one.when)
        say(node, headStart=one.head[0], headEnd=one.head[1], tailStart=one.tail[0], tailEnd=one.tail[1])
        say(node, sentence=one.sentence, sentenceStart=one.sentence_start, **values)
        return node

    for number, fact in enumerate(facts):
        head, relation, tail = (
            named("entity", fact.head),
            named("relation", fact.label),
            named("entity", fact.tail),
        )
        head_type, tail_type = named("type", fact.head_type), named("type", fact.tail_type)
        statement = URIRef("urn:spanloop:fact:" + ":".join(quote(part, safe="") for part in fact.key))
        graph.add((head, relation, tail))
        for node, kind in (head, head_type), (tail, tail_type), (statement, RDF.Statement):
            graph.add((node, RDF.type, kind))
        for role, node in (RDF.subject, head), (RDF.predicate, relation), (RDF.object, tail):
            graph.add((statement, role, node))
        say(statement, headType=head_type, tailType=tail_type, isNew=fact.is_new, mentions=fact.mentions)
        for index, evidence in enumerate(fact.evidence):
            say(statement, evidence=quoted(evidence, f"e{number}x{index:09}"))
        for index, one in enumerate(fact.conflicts):
            say(
                statement,
                conflict=quoted(one.evidence, f"c{number}x{index:09}", kind=one.kind, relation=one.label),
            )
    return graph


def _write_turtle(facts: Iterable[VettedFact]) -> Iterator[str]:
    """Turtle documents join into one, so no graph need hold every fact."""
    rest = iter(facts)
    while batch := list(islice(rest, _FACTS_IN_A_GRAPH)):
        yield _graph(batch).serialize(format="turtle")


FACT_FORMATS: Mapping[str, FactFormat] = {
    "csv": FactFormat(_write_csv, ".csv", "text/csv"),
    "jsonl": FactFormat(_write_jsonl, ".jsonl", "application/jsonl"),
    "turtle": FactFormat(_write_turtle, ".ttl", "text/turtle"),
}
