"""Lists of known facts: tables as people keep them, JSON records, and RDF Turtle."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any, NamedTuple
from urllib.parse import unquote

from spanloop.corpus.document import Schema
from spanloop.corpus.formats.files import FormatError, InputFile
from spanloop.corpus.formats.tables import HEAD_ROWS, Row, heading, table_rows
from spanloop.dictionary.entries import TermError, clean_term
from spanloop.dictionary.fact_export import VOCABULARY
from spanloop.dictionary.facts import Fact, Names
from spanloop.dictionary.files import Labels, without_comments

_HEADS = ("head", "subject", "head_entity", "entity1", "entity_1", "头实体", "主体", "主语", "实体1")
_TAILS = ("tail", "object", "tail_entity", "entity2", "entity_2", "尾实体", "客体", "宾语", "实体2")
# In order of preference, where a table has several.
_HEADINGS = {
    "head": (*_HEADS, "source", "from"),
    "tail": (*_TAILS, "target", "to"),
    "relation": (
        "relation",
        "predicate",
        "relationship",
        "relation_type",
        "关系",
        "关系类型",
        "谓语",
        "label",
    ),
    "head_type": tuple(name + kind for name in (*_HEADS, "source") for kind in ("_type", "type", "类型")),
    "tail_type": tuple(name + kind for name in (*_TAILS, "target") for kind in ("_type", "type", "类型")),
}
_ALL_HEADINGS = frozenset(chain(*_HEADINGS.values()))
_NUMBER = re.compile(r"[-+]?\d[\d.,' \u00a0\u202f]*%?")
_NAME_COLUMNS = 'head the columns "head", "relation" and "tail"'


class _Listed(NamedTuple):
    """A fact as a file has it."""

    line: int  # 0 in Turtle, whose triples have none
    head: str = ""
    relation: str = ""
    tail: str = ""
    head_type: str = ""
    tail_type: str = ""
    # Under the header "Effect,Drug", nothing says which column is the head.
    is_directed: bool = True


def _named_columns(names: Sequence[str]) -> dict[str, int]:
    names = [heading(name) for name in names]
    found = {part: [names.index(one) for one in known if one in names] for part, known in _HEADINGS.items()}
    return {part: columns[0] for part, columns in found.items() if columns}


def _header(row: Row, types: Labels, relations: Labels) -> tuple[dict[str, int], dict[str, Any]] | None:
    """The columns, and the types that hold for every row, as under the header "Drug,Effect"."""
    columns = _named_columns(row.cells)
    if "head" in columns and "tail" in columns:
        return columns, {}
    typed = [(column, label) for column, cell in enumerate(row.cells) if (label := types.find(cell))]
    # A row of names has more than types, or else a relation between them.
    filled = [cell for cell in row.cells if cell]
    if len(typed) != 2 or (
        "relation" not in columns and len(filled) > 2 and any(map(relations.find, filled))
    ):
        return None
    (head, head_type), (tail, tail_type) = typed
    relation = {"relation": columns["relation"]} if "relation" in columns else {}
    return {"head": head, "tail": tail} | relation, {
        "head_type": head_type,
        "tail_type": tail_type,
        "is_directed": False,
    }


def _columns_by_content(rows: Sequence[Row], types: Labels, relations: Labels) -> dict[str, int] | None:
    def holding(test: Callable[[str], object], share: float) -> list[int]:
        cells = ([cell for row in rows if (cell := row.cell(column))] for column in range(width))
        return [
            c for c, some in enumerate(cells) if some and sum(map(bool, map(test, some))) > share * len(some)
        ]

    width = max(len(row.cells) for row in rows)
    numbers, typed = holding(_NUMBER.fullmatch, 0.5), holding(types.find, 0.5)
    # A label such as "并发症" may be both an entity's and a relation's.
    related = [column for column in holding(relations.find, 0) if column not in typed or len(typed) != 2]
    relation = max(
        related, key=lambda c: sum(bool(relations.find(row.cell(c))) for row in rows), default=None
    )
    typed = [column for column in typed if column != relation]
    names = [column for column in holding(bool, 0) if column not in (*numbers, *typed, relation)]
    if len(names) != 2 or len(typed) not in (0, 2):
        return None
    columns = dict(zip(("head", "tail", "head_type", "tail_type"), names + typed, strict=False))
    return columns if relation is None else columns | {"relation": relation}


def _from_table(file: InputFile, types: Labels, relations: Labels) -> Iterator[_Listed]:
    rows = without_comments(table_rows(file, _ALL_HEADINGS))
    top = list(islice(rows, HEAD_ROWS))
    if not top:
        return
    # The header is the first row of several cells, unless a later one names its columns outright.
    named = (index for index, row in enumerate(top) if {"head", "tail"} <= _named_columns(row.cells).keys())
    position = next(named, next((i for i, row in enumerate(top) if sum(map(bool, row.cells)) > 1), 0))
    for row in top[:position]:
        file.notes.add("rows taken as a title and left out", f"line {row.number}")
    first, top = top[position], top[position:]
    header = _header(first, types, relations)
    columns, fixed = header or (_columns_by_content(top, types, relations), {})
    if columns is None:
        raise file.error(
            first.number,
            f"cannot tell the two names and the relation apart in {first.cells!s:.200}; {_NAME_COLUMNS}, "
            f"and put a name that holds a comma in quotes. The project's relations are {relations}",
        )
    width = len(first.cells) if header else max(len(row.cells) for row in top)
    for row in chain(top[1:] if header else top, rows):
        if len(row.cells) > width:
            raise file.error(row.number, "more cells than columns; put a name that holds a comma in quotes")
        if not header or row.cells != first.cells:  # Joined files repeat their header.
            cells: dict[str, Any] = {part: row.cell(column) for part, column in columns.items()}
            yield _Listed(row.number, **cells, **fixed)


def _from_json(file: InputFile) -> Iterator[_Listed]:
    columns_of = cache(_named_columns)
    for line, record in file.records():
        columns, values = columns_of(tuple(record)), list(record.values())
        cells = {part: "" if values[column] is None else values[column] for part, column in columns.items()}
        if not {"head", "tail"} <= cells.keys() or any(
            isinstance(one, dict | list) for one in cells.values()
        ):
            raise file.error(
                line,
                'a fact is an object with the texts "head", "relation" and "tail". For the facts of a '
                "labelled file, run `spanloop facts export FILE --out facts.jsonl` first",
            )
        texts: dict[str, Any] = {part: str(cell).strip() for part, cell in cells.items()}
        yield _Listed(line, **texts)


def _from_turtle(file: InputFile, types: Labels) -> Iterator[_Listed]:
    from rdflib import OWL, RDF, RDFS, SKOS, BNode, Graph, Literal, URIRef

    text = "".join(file.pieces())
    try:
        graph = Graph().parse(data=text, format="turtle")
    except Exception as error:  # rdflib's parser raises many kinds, a failed assertion among them.
        line = f", line {error.lines + 1}" if hasattr(error, "lines") else ""
        raise FormatError(f"{file.path}{line}: this is not valid Turtle; was the file cut short?") from error

    @cache
    def name(node: Any) -> str:
        if node is None or isinstance(node, Literal):
            return str(node or "")
        labels = [*graph.objects(node, SKOS.prefLabel)] or [*graph.objects(node, RDFS.label)]
        local = "" if isinstance(node, BNode) else unquote(re.split("[#/:]", node)[-1]).replace("_", " ")
        return min(map(str, labels), default=local)

    def type_of(node: Any) -> str:
        return min(filter(types.find, map(name, graph.objects(node, RDF.type))), default="")

    # An entity may have several types. Our own statements say which one each fact meant.
    meant = {
        tuple(graph.value(statement, role) for role in (RDF.subject, RDF.predicate, RDF.object)): (
            name(head_type),
            name(graph.value(statement, URIRef(f"{VOCABULARY}tailType"))),
        )
        for statement, head_type in graph.subject_objects(URIRef(f"{VOCABULARY}headType"))
    }
    grammar = (VOCABULARY, *map(str, (RDF, RDFS, OWL, SKOS)))
    for head, relation, tail in sorted(triple for triple in graph if not str(triple[1]).startswith(grammar)):
        kinds = meant.get((head, relation, tail)) or (type_of(head), type_of(tail))
        yield _Listed(0, name(head), name(relation), name(tail), *kinds)


def usual_types(facts: Iterable[Fact]) -> dict[str, tuple[str, str]]:
    """For each relation, the types that most of its facts have."""
    counts = Counter((fact.label, fact.head_type, fact.tail_type) for fact in facts)
    return {label: (head, tail) for (label, head, tail), _ in reversed(counts.most_common())}


def read_facts(
    file: InputFile,
    schema: Schema,
    *,
    relation: str | None = None,
    head_type: str | None = None,
    tail_type: str | None = None,
    usual: Callable[[], Mapping[str, tuple[str, str]]] = dict,
    progress: Callable[[], object] = lambda: None,
) -> list[Fact]:
    """A list's facts. Rows that are left out are counted in `file.notes`.

    What a row lacks comes from the options, else is the project's only label, else the `usual` type.
    """
    if not schema.relations:
        raise TermError("the project has no relations; add a Relations tag to its labeling config")
    types, relations = Labels(schema.entities), Labels(schema.relations, "relation")
    default, default_types = relations.default(relation), (types.default(head_type), types.default(tail_type))
    usual = cache(usual)

    @cache
    def label_of(spelling: str) -> str | None:
        alike = (name for name in relations.names if heading(name) == heading(spelling.rstrip(".。")))
        return (relations.find(spelling) or next(alike, None)) if spelling else default

    def type_of(row: _Listed, label: str, end: int) -> str:
        spelling = (row.head_type, row.tail_type)[end]
        if spelling and (found := types.find(spelling)):
            return found
        if spelling:
            file.notes.add(f"types passed over because they are none of {types}", f"{spelling:.30}")
        if found := default_types[end]:
            return found
        if label in usual() and (found := types.find(usual()[label][end])):
            file.notes.add("types taken from the labels so far", f" {label} ".join(usual()[label]))
            return found
        raise TermError(
            f"nothing says which types {label!r} links; add the columns head_type and tail_type, "
            f"or give --head-type and --tail-type with one of {types}"
        )

    def is_backwards(row: _Listed, label: str) -> bool:
        head, tail = default_types if any(default_types) else usual().get(label, (None, None))
        return row.head_type != row.tail_type and (head == row.tail_type or tail == row.head_type)

    def fact_of(row: _Listed) -> Fact | None:
        if not (row.head and row.tail):
            if (row.head or row.tail) and row.relation and label_of(row.relation):
                raise TermError("this fact lacks a name; give it both, and in a sheet unmerge the cells")
            file.notes.add("rows without two names left out", f"line {row.line}" if row.line else "")
        elif label := label_of(row.relation):
            if not row.is_directed and is_backwards(row, label):
                row = _Listed(row.line, row.tail, label, row.head, row.tail_type, row.head_type)
            head, tail = clean_term(row.head), clean_term(row.tail)
            return Fact(head, label, tail, type_of(row, label, 0), type_of(row, label, 1))
        elif row.relation:
            file.notes.add(
                f"facts left out because their relation is none of {relations}", f"{row.relation:.30}"
            )
        else:
            raise TermError(f"there is no relation; fill it in, or give --relation with one of {relations}")
        return None

    suffix = file.path.suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson"):
        rows = _from_json(file)
    else:
        rows = _from_turtle(file, types) if suffix in (".ttl", ".nt") else _from_table(file, types, relations)
    facts: dict[Names, Fact] = {}
    for row in rows:
        progress()
        try:
            if fact := fact_of(row):
                facts.setdefault(fact.key, fact)
        except TermError as error:
            where = file.place(row.line) if row.line else f"{file.path}, at {row.head!r:.60}"
            raise FormatError(f"{where}: {error}") from error
    if not facts:
        reasons = "".join(f"; {line}" for line in file.notes.lines())
        raise FormatError(f"{file.path} has no facts for this project{reasons}. In a table, {_NAME_COLUMNS}")
    return list(facts.values())
