from pathlib import Path

import openpyxl
import pytest

from spanloop.corpus import SpanloopError
from spanloop.corpus.formats import InputFile
from spanloop.dictionary.files import Labels, read_terms

LABELS = Labels(["Drug", "Disease", "疾病"])
TYPED = [("aspirin", "Drug"), ("糖尿病", "疾病")]
THUOCL = Path(__file__).parents[3] / "shared/data/terms/thuocl-medical.txt"


@pytest.fixture
def read(tmp_path):
    def read(name, content, label=None):
        file = InputFile(tmp_path / name)
        file.path.write_bytes(content if isinstance(content, bytes) else content.encode())
        read.notes = file.notes
        return [(entry.term, entry.label) for entry in read_terms(file, LABELS, label=label)]

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "term,type\naspirin,Drug\n糖尿病,疾病\n"),
        ("a.csv", "\ufeffOur terms;\r\n\r\nTYPE ; Term\r\n drug ; aspirin \r\n;\r\n疾病;糖尿病"),
        ("a.csv", "aspirin,Drug\n糖尿病,疾病\nASPIRIN,Drug\n"),
        ("a.csv", "1,Drug,aspirin,a note\n2,疾病,糖尿病,\n"),
        ("a.csv", "id,Begriff,category\n1,aspirin,Drug\n2,糖尿病,疾病\n"),
        ("a.csv", "Our terms,\naspirin,Drug\n糖尿病,疾病\n"),
        ("a.csv", "```csv\nterm,type,n\naspirin,Drug,1\n糖尿病,疾病,2\nTotal,,3\n```\n"),
        ("a.csv", "Drug,疾病\naspirin,\n,糖尿病\n"),
        ("a.tsv", "序号\t术语\t词频\t类别\n1\taspirin\t5\tDrug\n2\t糖尿病\t7\t疾病\n"),
        ("a.txt", "# our terms\naspirin\t12\tDrug\n糖尿病\t3\t疾病\n"),
        ("a.txt", "术语 类型\naspirin Drug\n糖尿病\u3000疾病\n"),
        ("a.txt", "术语，类型\naspirin，Drug\n糖尿病，疾病\n"),
    ],
)
def test_typed_lists_as_people_save_them(read, name, content):
    assert read(name, content) == TYPED


@pytest.mark.parametrize(
    "content",
    ["肺炎\n哮喘\n", "疾病\n肺炎\n哮喘", "词语\n肺炎\n哮喘", "肺炎\t1,200\n哮喘\t 7\n", "肺炎 9 n\n哮喘 7\n"],
)
def test_lists_with_no_type(read, content):
    assert read("a.txt", content, "疾病") == [("肺炎", "疾病"), ("哮喘", "疾病")]


@pytest.mark.parametrize(
    "terms",
    [
        ["Crohn disease", "Lyme disease", "trisomy 21"],
        ["1,25-dihydroxyvitamin D", "insulin", "heparin"],
        ["肺炎", "哮喘", "白细胞介素 6"],
        [*"abcdefgh", "name", "z"],
    ],
)
def test_a_plain_list_is_taken_as_it_is(read, terms):
    assert read("a.txt", "\n".join(terms), "disease") == [(term, "Disease") for term in terms]


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [("Our terms",), (), (None, "Term", "Label"), *((None, *row) for row in TYPED)]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert [(e.term, e.label) for e in read_terms(InputFile(tmp_path / "a.xlsx"), LABELS)] == TYPED


def test_label_fills_only_blank_types_and_the_rest_is_counted(read):
    content = "term,type\naspirin,\n糖尿病,疾病\nTP53,Gene\nAspirin,Disease\n,Drug\n"
    assert read("a.csv", content, "Drug") == TYPED
    assert [line.partition(": ")[2] for line in read.notes.lines()] == [
        "1 (Gene)",
        "1 (line 5)",
        "1 (line 6)",
    ]


def test_the_only_label_needs_no_naming(tmp_path):
    (tmp_path / "a.txt").write_text("aspirin")
    assert read_terms(InputFile(tmp_path / "a.txt"), Labels(["Drug"]))[0].label == "Drug"


@pytest.mark.parametrize(
    ("content", "label", "message"),
    [
        ("aspirin,Drug\nrash\n", None, "a.csv, line 2: 'rash' has no type.*--label.*Drug, Disease"),
        ("aspirin\n", "Gene", "no entity label 'Gene'"),
        ("gout\ndiabetes, type 2\n", "Disease", "line 2: 'type 2' is neither.*quotes"),
        ("type,term\nDrug,CA19,9\n", "Disease", "line 2: '9' stands beyond"),
        ("term,type\nTP53,Gene\n", None, "no terms.*Gene"),
        ("type,n\nDrug,4\n", None, "types but no terms"),
        ("term\n", "Drug", "no terms"),
        ("", "Drug", "no terms"),
        ("x" * 201, "Drug", "line 1.*1 to 200 characters"),
        ("糖尿病\n".encode("gbk"), "疾病", "--encoding gbk"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(read, content, label, message):
    with pytest.raises(SpanloopError, match=message):
        read("a.csv", content, label)


@pytest.mark.skipif(not THUOCL.exists(), reason="needs ../shared")
def test_thuocl():
    terms = [line.split("\t")[0] for line in THUOCL.read_text(encoding="utf-8").splitlines()]
    assert len(terms) == 18_749
    assert [entry.term for entry in read_terms(InputFile(THUOCL), LABELS, label="疾病")] == terms


def test_under_a_lone_heading_commas_belong_to_the_terms(read):
    assert read("a.csv", "term\nAnemia, aplastic\n", "Disease") == [("Anemia, aplastic", "Disease")]
