"""Round trips, and what the poorer formats do with what they cannot hold."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloop.corpus import Document, Relation, Span
from spanloop.corpus.formats import WRITERS, Notes, brat, read_documents
from spanloop.corpus.formats.labels import known_text
from spanloop.corpus.formats.role_tags import from_role_spans, role_spans
from tests.corpus.samples import SPANS, TEXT, WHOLE, content, documents, narrowly_asked, triples


def round_trip(originals, format, notes=None):
    notes = notes or Notes()
    with TemporaryDirectory() as folder:
        path = Path(folder) if format == "brat" else Path(folder, f"out.{format}")
        if format == "brat":
            for name, text in brat.write_files(originals, notes):
                (path / name).write_bytes(text.encode())
        else:
            path.write_bytes("".join(WRITERS[format](originals, notes)).encode())
        return list(read_documents(path, notes=Notes()))


@given(st.lists(documents(partial=True), max_size=3), st.booleans())
def test_jsonl_keeps_everything(originals, by_name):
    originals = [replace(one, by_name=by_name) for one in originals]
    assert round_trip(originals, "jsonl") == originals


@pytest.mark.parametrize("format", ["doccano", "brat"])
@given(documents())
def test_reviewed_and_unlabelled_documents_come_back_as_they_were(format, original):
    both = [original, Document("龘", original.text)]
    assert round_trip(both, format) == both


@given(documents())
def test_csv_keeps_every_triple(original):
    if original.text.strip() and all(original.name(span).strip() for span in original.spans):
        expected = [(original.text, triples(original))] if original.relations else []
        found = round_trip([original], "csv")
        assert [(one.text, triples(one)) for one in found] == expected
        assert all(content(one) == content(original) for one in found if one.reviewed)


@pytest.mark.parametrize("format", ["jsonl", "doccano"])
def test_suggestions_stay_marked_and_unreviewed(format):
    spans = tuple(replace(span, score=0.5, source="model") for span in SPANS)
    predicted = Document("1", TEXT, spans, (Relation(0, 1, "r", 0.25),))
    assert round_trip([predicted], format) == [predicted]


@pytest.mark.parametrize("format", ["cmeie", "doccano", "brat", "spert", "conll", "role-tags"])
def test_unknown_text_is_never_written_as_having_no_entities(format):
    notes = Notes()
    found = round_trip([replace(WHOLE, reviewed=((2, 9),)), Document("20", "没看过")], format, notes)
    assert [one.text for one in found if one.reviewed] == ["糖尿病引发肾病，"]
    assert [span.stretch for span in found[0].spans] == [(0, 3), (5, 7)]
    assert notes.counts["spans outside reviewed text, left out"] == 1
    lost, count = ("relations", 2) if format == "conll" else ("relations that leave a reviewed stretch", 1)
    assert notes.counts[f"{lost}, left out"] == count


@pytest.mark.parametrize("format", ["cmeie", "doccano", "brat", "spert", "conll", "role-tags", "csv"])
def test_narrow_answers_become_no_false_negatives_and_their_loss_is_counted(format):
    rejected = (WHOLE.spans[1].stretch, WHOLE.spans[2].stretch)
    tagged = replace(WHOLE, relations=(), reviewed=(), tagged=WHOLE.reviewed, checked_pairs=(rejected,))
    notes = Notes()
    found = round_trip([tagged, replace(WHOLE, id="18", held_out=WHOLE.reviewed)], format, notes)
    assert [bool(one.spans) for one in found if one.reviewed] == [True] * (2 if format == "conll" else 1)
    said = "\n".join(notes.lines())
    assert "held-out sentences" in said
    assert ("entities alone" in said) == ("unrelated" in said) == (format != "conll")


@given(narrowly_asked())
def test_jsonl_keeps_narrow_answers_and_held_out_marks(document):
    assert round_trip([document], "jsonl", Notes()) == [document]


@given(documents(partial=True))
def test_cut_pieces_hold_only_known_characters_and_every_label_is_kept_or_counted(original):
    notes = Notes()
    pieces = list(known_text([original], notes, unlabelled=False))
    known = {
        i
        for start, end in (*original.reviewed, *(s.stretch for s in original.spans))
        for i in range(start, end)
    }
    for piece in pieces:
        start = 0 if original.is_fully_reviewed else int(piece.id.rpartition(":")[2].partition("-")[0])
        assert known >= set(range(start, start + len(piece.text)))
        assert {Span(s.start + start, s.end + start, s.label) for s in piece.spans} <= set(original.spans)
    lost = sum(count for what, count in notes.counts.items() if what.startswith(("spans", "relations")))
    assert lost + sum(len(one.spans + one.relations) for one in pieces) == len(
        original.spans + original.relations
    )


def test_conll_goes_by_character_or_by_word_and_counts_nesting():
    spans = (Span(3, 13, "Drug"), Span(9, 13, "Inner"), Span(15, 17, "Unit"))
    english = Document("1", "On folic acid 5mg.", spans, (Relation(0, 2, "dose"),), ((0, 18),))
    chinese = Document("2", "查CT\n好", (Span(1, 3, "检查"),), reviewed=((0, 5),))
    notes = Notes()
    assert "".join(WRITERS["conll"]([english, chinese], notes)) == (
        "On\tO\nfolic\tB-Drug\nacid\tI-Drug\n5\tO\nmg\tB-Unit\n.\tO\n\n"
        "查\tO\nC\tB-检查\nT\tI-检查\n \tO\n好\tO\n\n"
    )
    assert notes.counts == {"relations, left out": 1, "spans that overlap a longer one, left out": 1}


@pytest.mark.parametrize("format", ["spert", "conll"])
@given(documents())
def test_token_formats_keep_or_count_every_span(format, original):
    notes = Notes()
    found = round_trip([original], format, notes)
    if original.text.strip():
        lost = sum(count for what, count in notes.counts.items() if what.startswith("spans"))
        assert len(found[0].spans) + lost == len(original.spans)
        names = {"".join(original.name(span).split()) for span in original.spans}
        assert {"".join(found[0].name(span).split()) for span in found[0].spans} <= names


@given(documents())
def test_role_tags_never_imply_a_false_relation(original):
    spans, expressed = role_spans(original)
    decoded = triples(from_role_spans(original, spans))
    assert {(h[:2], label, t[:2]) for h, label, t in decoded} <= {
        (h[:2], label, t[:2]) for h, label, t in triples(original)
    }
    assert len(decoded) == expressed
    assert all(left.end <= right.start for left, right in pairwise(spans))


def test_role_tags_give_an_entity_one_role():
    notes = Notes()
    tags = [line.split("\t")[1] for line in "".join(WRITERS["role-tags"]([WHOLE], notes)).strip().split("\n")]
    assert [tag for tag in tags if tag.startswith("B")] == ["B-治疗-2", "B-治疗-1"]
    assert notes.counts == {"relations that role tags cannot say, left out": 1}


def test_brat_names_are_distinct_and_stay_in_the_folder():
    ids = ["a", "A", "a", "a-2", "../x", "", "长" * 300]
    names = [name for name, _ in brat.write_files([Document(id, "x") for id in ids], Notes())]
    assert len({name.casefold() for name in names}) == len(ids)
    assert all("/" not in name and name[0] != "." and len(name.encode()) < 255 for name in names)
