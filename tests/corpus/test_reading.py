"""Each reader on files typed by hand, and on the ways that people save them."""

import json

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloop.corpus import Document, Span
from spanloop.corpus.formats import FormatError, InputFile, Notes, files, read_documents
from spanloop.corpus.formats.tables import csv_lines, read_rows
from tests.corpus.samples import triples

SPO = '{"predicate": "%s", "subject": "%s", "subject_type": "疾病", "object": {"@value": "%s"}, "object_type": {"@value": "疾病"}}'  # noqa: E501
PUBTATOR = """7|t|Aspirin rash.
7|a|A rash again.
7\t0\t7\tAspirin\tDrug\tD1
7\t8\t12\trash\tDisease\tD2|D3
7\t16\t20\trash\tDisease\tD2
7\tCID\tD1\tD2
7\tCID\tD1\tD9
"""
# File name -> content, the first document's text, and its spans.
SAMPLES = {
    "a.jsonl": (
        '{"text": "肥胖致病", "spans": [{"start": 0, "end": 2, "label": "x"}]}\n',
        "肥胖致病",
        [(0, 2, "x")],
    ),
    "doccano.jsonl": ('{"text": "肥胖致病", "label": [[0, 2, "x"]]}\n', "肥胖致病", [(0, 2, "x")]),
    "cmeie.json": (
        '{"text": "肥胖致病", "spo_list": [' + SPO % ("r", "肥胖", "病") + "]}\n",
        "肥胖致病",
        [(0, 2, "疾病"), (3, 4, "疾病")],
    ),
    "spert.json": (
        '[\n{"tokens": ["On", "folic", "acid"],\n "entities": [{"type": "x", "start": 1, "end": 3}]}\n]\n',
        "On folic acid",
        [(3, 13, "x")],
    ),
    "bmes.txt": ("做 O\nC B-x\nT E-x\n  O\n查 S-x\n", "做CT 查", [(1, 3, "x"), (4, 5, "x")]),
    "iob1.tsv": (
        "-DOCSTART-\tX\tO\n\n#\tX\tO\nfolic\tX\tI-x\nacid\tX\tI-x\nB6\tX\tB-x\n",
        "# folic acid B6",
        [(2, 12, "x"), (13, 15, "x")],
    ),
    "roles.txt": ("胖\tB-C-1\n致\tO\n病\tB-C-2\n", "胖致病", [(0, 1, "entity"), (2, 3, "entity")]),
    "pubtator.txt": (
        PUBTATOR,
        "Aspirin rash. A rash again.",
        [(0, 7, "Drug"), (8, 12, "Disease"), (16, 20, "Disease")],
    ),
    "lines.txt": ('[1] "肥胖" 致病 \n第二行\n', '[1] "肥胖" 致病', []),
    "table.csv": ('id,text\n4,"肥胖, 致病\n又"\n', "肥胖, 致病\n又", []),
    "triples.csv": (
        "text,head,relation,tail\n肥胖致病,肥胖,r,病\n",
        "肥胖致病",
        [(0, 2, "entity"), (3, 4, "entity")],
    ),
}
SAVINGS = {
    "clean": lambda text: text,
    "mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n \n" + text + "\n\n",
    "no last newline": lambda text: text.rstrip("\n"),
}


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_documents(tmp_path / name, **options))

    return read


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", SAMPLES)
def test_formats_are_recognised_however_they_were_saved(read, name, saving):
    content, text, spans = SAMPLES[name]
    first = read(name, SAVINGS[saving](content))[0]
    assert (first.text, [span.key for span in first.spans]) == (text, spans)
    assert first.reviewed == (((0, len(text)),) if spans else ())


@pytest.mark.parametrize("name", [name for name in SAMPLES if not SAMPLES[name][0].isascii()])
@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-16-le"])
def test_another_encoding_has_to_be_named(read, name, encoding):
    content = SAMPLES[name][0].encode(encoding)
    with pytest.raises(FormatError, match=f"{name}, line .*--encoding"):
        read(name, content)
    assert read(name, content, encoding=encoding)[0].text == SAMPLES[name][1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"fine\n" * 9000 + b"\xd6\xd0\n", "line 9001: this is not utf-8"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b"\n', "line 3: mend the JSON"),
        ("a.json", '[{"text": "a"},\n', "no closing ]"),
        ("a.json", '{"text": ' + "[" * 100_000, "nested too deep"),
        ("a.jsonl", '{"text": "a"}\n{"text": 3}', 'line 2: "text" must be text, not 3'),
        ("a.jsonl", '{"text": "\\ud83d"}', "line 1: .*lone surrogate"),
        ("a.jsonl", '{"text": "a", "spans": [{"start": 0, "end": 2, "label": "x"}]}', "line 1: span 0-2"),
        ("a.jsonl", '{"text": "a", "spans": [{"start": 0.5, "end": 1, "label": "x"}]}', "whole number"),
        ("a.jsonl", '{"subject_type": "a", "predicate": "b", "object_type": "c"}', "--schema"),
        ("a.conll", "a\tO\n" * 9 + "b\n", "line 10: expected a token and a tag"),
        ("a.csv", "id,note\n1,a\n", "--text-key"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', "line 2: a quote is out of place"),
        ("a.csv", "id,text\n1,a\n2,b,c\n", "line 3: more cells than headings"),
        ("a.xlsx", "text\na\n", "not a readable workbook"),
        ("a.pdf", "%PDF", "cannot be read"),
        ("a.ann", "T1\tx 0 1\ta\n", "put a.txt beside it"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_say_where_and_why(read, name, content, message):
    with pytest.raises(FormatError, match=message):
        read(name, content)


@given(
    st.lists(
        st.dictionaries(st.text(max_size=3), st.text() | st.floats(allow_nan=False) | st.lists(st.none()))
    ),
    st.sampled_from([None, 1]),
    st.integers(1, 9),
)
def test_json_streams_alike_wherever_its_pieces_end(tmp_path_factory, records, indent, piece):
    path = tmp_path_factory.getbasetemp() / "pieces.json"
    records = [record | {"long": "\u4e2d" * 400} for record in records]
    path.write_text(json.dumps(records, indent=indent))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_PIECE", piece)
        found = list(InputFile(path).records())
    assert [record for _, record in found] == records
    if indent:
        starts = [number for number, line in enumerate(path.read_text().split("\n"), 1) if line == " {"]
        assert [line for line, _ in found] == starts


def test_reviewed_follows_from_the_keys_that_are_there(read):
    lines = (
        '{"body": "ab"}\n{"body": "ab", "spans": []}\n{"body": "ab", "spans": [], "reviewed": [[1.0, "2"]]}'
    )
    documents = read("a.jsonl", lines, text_key="body")
    assert [(one.id, one.reviewed) for one in documents] == [("1", ()), ("2", ((0, 2),)), ("3", ((1, 2),))]


def test_cmeie_names_become_every_mention_and_absent_ones_are_counted(read):
    spos = ", ".join(SPO % spo for spo in [("r", "甲", "乙"), ("r", "甲", "丙"), ("same", "乙", "乙")])
    notes = Notes()
    unlabelled, document = read(
        "a.jsonl", f'{{"text": "无"}}\n{{"text": "甲乙甲", "spo_list": [{spos}]}}', notes=notes
    )
    assert not unlabelled.is_labelled and document.by_name
    assert {(head[0], label, tail[0]) for head, label, tail in triples(document)} == {
        (0, "r", 1),
        (2, "r", 1),
        (1, "same", 1),
    }
    assert notes.unplaced == {"r": 1}


def test_cmeie_refuses_a_flood_of_mention_pairs(read):
    with pytest.raises(FormatError, match="split the text"):
        read("a.jsonl", f'{{"text": "{"甲乙" * 1000}", "spo_list": [{SPO % ("r", "甲", "乙")}]}}')


def test_pubtator_links_every_mention_of_two_concepts(read):
    notes = Notes()
    (document,) = read("a.pubtator", PUBTATOR, notes=notes)
    assert {(head[0], tail[0]) for head, _, tail in triples(document)} == {(0, 8), (0, 16)}
    assert notes.unplaced == {"CID": 1}
    assert read("a.pubtator", PUBTATOR.replace("\n", " \n")) == [document]


@pytest.mark.parametrize("saving", ["clean", "mark", "crlf"])
def test_brat(tmp_path, saving):
    ann = "T1\tx 0 1;4 5\ta c\nT2\ty 6 7\td\nR1\tr Arg1:T1 Arg2:T2\t\n"
    ann += "R2\tr Arg1:T1 Arg2:T9\n*\tsame T1 T2\nA1\tNeg T1\n"
    for name, content in {"a.txt": "a b c\nd", "a.ann": ann, "b.txt": "unseen"}.items():
        (tmp_path / name).write_bytes(SAVINGS[saving](content).encode())
    notes = Notes()
    document, unlabelled = read_documents(tmp_path, notes=notes)
    assert (document.text, document.spans) == ("a b c\nd", (Span(0, 5, "x"), Span(6, 7, "y")))
    assert [(one.head, one.label) for one in document.relations] == [(0, "r"), (0, "same"), (1, "same")]
    assert unlabelled == Document("b", "unseen")
    assert notes.counts == {
        "events, attributes and notes, left out": 1,
        "discontinuous spans, joined across their gaps": 1,
        "relations with a missing end, left out": 1,
    }
    assert list(read_documents(tmp_path / "a.txt")) == [document]


def test_a_folder_is_a_document_a_file(tmp_path):
    for name in ("10.txt", "2.TXT", ".hidden.txt", "picture.png"):
        (tmp_path / name).write_bytes(b"one\r\ntwo\r\n")
    assert list(read_documents(tmp_path)) == [Document("2", "one\ntwo"), Document("10", "one\ntwo")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "ID;Text\r\n1;a, b\r\n;\r\n2;c\r\n"),
        ("a.csv", 'Ward 3, May\n\nid,文本,\n1,"a, b",\n2,c,\n'),
        ("a.csv", "sep=|\nid|text\n1|a, b\n2|c\n"),
        ("a.csv", 'id, text\n1, "a, b"\n2, c\n'),
        ("a.csv", "text\na, b\nc\n"),
        ("a.txt", "id\ttext\n1\ta, b\n2\tc\n"),
    ],
)
def test_tables_as_people_save_them(read, name, content):
    assert read(name, content) == [Document("1", "a, b"), Document("2", "c")]


def test_a_workbook_is_read_from_the_sheet_with_the_texts(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Cover"])
    sheet = book.create_sheet()
    for row in [["Ward 3"], [], ["Id", "病历"], [7, "一_x000D_\n二"]]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert list(read_documents(tmp_path / "a.xlsx", text_key="病历")) == [Document("7", "一\n二")]


def test_no_written_cell_is_a_formula_and_reading_undoes_the_guard(tmp_path):
    cells = ["=1+1", "+", "-x", "@a", " =b", "＝c", "'=d", "'e", "a;=f"]
    written = "".join(csv_lines([cells]))
    assert written == """\ufeff"'=1+1","'+","'-x","'@a","' =b","'＝c","''=d","'e","a;=f"\r\n"""
    (tmp_path / "a.csv").write_bytes(written.encode())
    assert list(read_rows(tmp_path / "a.csv")) == [(1, [cell.strip() for cell in cells])]
