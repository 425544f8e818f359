"""Files that could be read as saying something that they do not."""

import json
import os

import pytest

from spanloop.cli.reading import ALL_READERS
from spanloop.corpus import Document, Relation, Span
from spanloop.corpus.formats import WRITERS, FormatError, Notes, brat, read_documents
from spanloop.corpus.scoring import evaluate
from spanloop.corpus.sentences import sentence_ends

SPANS = Span(0, 3, "病"), Span(5, 7, "病", 0.5, "model")
PARTLY_PREDICTED = Document("1", "糖尿病引发肾病", SPANS, (Relation(0, 1, "并发症", 0.25),), ((0, 3),))


def read(path, content):
    path.write_text(content, encoding="utf-8")
    return list(read_documents(path, readers=ALL_READERS))


@pytest.mark.parametrize("format", ["jsonl", "doccano", "cmeie", "spert", "brat"])
def test_suggestions_do_not_come_back_as_labels(tmp_path, format):
    if format == "brat":
        for name, content in brat.write_files([PARTLY_PREDICTED], Notes()):
            (tmp_path / name).write_text(content, encoding="utf-8")
        (back,) = read_documents(tmp_path)
    else:
        (back,) = read(tmp_path / "file.json", "".join(WRITERS[format]([PARTLY_PREDICTED], Notes())))
    assert [link.score for link in back.relations] == [0.25]
    assert back.spans[1].source == "model" and not back.touches_reviewed(5, 7)


def test_suggestions_are_not_gold():
    report = evaluate([PARTLY_PREDICTED], [PARTLY_PREDICTED])
    assert (report.entities.gold, report.triples.gold) == (1, 0)


def test_brat_arguments_go_by_their_names(tmp_path):
    (tmp_path / "a.txt").write_text("ab cd")
    (document,) = read(tmp_path / "a.ann", "T1\tX 0 2\tab\nT2\tX 3 5\tcd\nR1\tr Arg2:T2 Arg1:T1\n")
    assert document.relations == (Relation(0, 1, "r"),)


def test_a_variants_id_is_one_concept(tmp_path):
    lines = [
        "1|t|V600E and DAB1 in flu",
        "1\t0\t5\tV600E\tVariant\tp|SUB|V|600|E",
        "1\t10\t14\tDAB1\tGene\t600",
    ]
    lines += ["1\t18\t21\tflu\tDisease\tD1", "1\tcauses\tp|SUB|V|600|E\tD1", "1\tmarks\t600\tD1"]
    (document,) = read(tmp_path / "a.pubtator", "\n".join(lines))
    assert document.relations == (Relation(0, 2, "causes"), Relation(1, 2, "marks"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "text,head,relation,tail\na b c,a,r,b\n,a,r,c\n", "unmerge"),
        ("a.conll", "1\taspirin\tB-Drug\n2\thelps\tO\n", "first column only counts"),
        ("a.csv", "1,aspirin,B-Drug\n2,helps,O\n", "first column only counts"),
        ("a.csv", "text,tag\n" + "aspirin,B-Drug\nhelps,O\n" * 5, "line 1: expected a token and a tag"),
    ],
)
def test_an_ambiguous_file_is_refused(tmp_path, name, content, cause):
    with pytest.raises(FormatError, match=cause):
        read(tmp_path / name, content)


@pytest.mark.parametrize(
    ("name", "delimiter", "quote", "gap"),
    [
        ("a.txt", ",", "", ""),
        ("a.conll", ", ", "", ""),
        ("a.csv", ",", '"', ","),
        ("a.csv", ";", '"', ";"),
        ("a.txt", ";", "", ""),
    ],
)
def test_tokens_and_tags_parted_by_commas(tmp_path, name, delimiter, quote, gap):
    rows = [
        ("low", "B-X"),
        ("mood", "I-X"),
        (",", "O"),
        (";", "O"),
        ('"', "O"),
        ("#", "O"),
        None,
        ("flu", "B-Y"),
    ]

    def cell(value):
        return quote + value.replace('"', '""') + quote if quote else value

    found = read(tmp_path / name, "\n".join(delimiter.join(map(cell, row)) if row else gap for row in rows))
    assert [(one.text, one.spans) for one in found] == [
        ('low mood , ; " #', (Span(0, 8, "X"),)),
        ("flu", (Span(0, 3, "Y"),)),
    ]


def test_an_ellipsis_does_not_turn_characters_into_words(tmp_path):
    (document,) = read(tmp_path / "a.conll", "服\tB-X\n5\tO\nm\tO\ng\tO\n...\tO\n")
    assert document.text == "服5mg..."


def test_a_file_name_in_another_encoding(tmp_path):
    (tmp_path / os.fsdecode("病.txt".encode("gbk"))).write_text("text")
    assert [document.id for document in read_documents(tmp_path)] == ["\\xb2\\xa1"]


def test_a_flat_export_does_not_vouch_for_a_span_in_the_grey(tmp_path):
    text = PARTLY_PREDICTED.text
    regions = [
        {"start": s.start, "end": s.end, "text": text[s.start : s.end], "labels": ["病"]} for s in SPANS
    ]
    row = {"id": 2, "annotation_id": 1, "text": text, "source_task": 1, "window_start": 0, "window_end": 4}
    (document,) = read(
        tmp_path / "min.json", json.dumps([row | {"label": regions, "annotator": 1, "lead_time": 2.0}])
    )
    assert document.spans == SPANS[:1]


def test_sentence_ends():
    assert sentence_ends("Dr. Wu gave 2.5 mg for E. Coli. It helped. 好。”再") == [32, 46]
