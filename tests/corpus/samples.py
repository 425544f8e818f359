"""Documents for tests of formats: one by hand, and random ones with awkward characters."""

from dataclasses import replace

from hypothesis import strategies as st

from spanloop.corpus import Document, Relation, Span

# 糖尿病 causes 肾病, and 胰岛素 treats 糖尿病.
TEXT = "患糖尿病引发肾病，用胰岛素。"
SPANS = (Span(1, 4, "疾病"), Span(6, 8, "疾病"), Span(10, 13, "药物"))
RELATIONS = (Relation(0, 1, "并发症"), Relation(2, 0, "治疗"))
WHOLE = Document("17", TEXT, SPANS, RELATIONS, ((0, len(TEXT)),))

_TEXTS = st.text("ab 糖病，\n\r\t\"'=;,\\#\u2028\x85\u0301𠮷", min_size=1, max_size=20)
_LABELS = st.sampled_from(["Drug", "疾病", "side effect", "50%25", "=x", "相关（导致）", "context"])
_IDS = st.sampled_from(["1", "17", "a b", "../up", "病历:1", ".hidden", "x.y", "50%25"])


@st.composite
def documents(draw, *, partial=False):
    text = draw(_TEXTS)
    stretches = st.lists(st.integers(0, len(text)), min_size=2, max_size=2, unique=True).map(sorted)
    span = st.builds(lambda stretch, label: Span(*stretch, label), stretches, _LABELS)
    spans = draw(st.lists(span, max_size=5, unique=True))
    index = st.integers(0, max(len(spans) - 1, 0))
    relations = draw(st.lists(st.builds(Relation, index, index, _LABELS), max_size=len(spans), unique=True))
    reviewed = draw(st.lists(stretches.map(tuple), max_size=3)) if partial else [(0, len(text))]
    return Document(draw(_IDS), text, tuple(spans), tuple(relations), tuple(reviewed))


@st.composite
def narrowly_asked(draw):
    """Partly known from narrow questions, and partly held out."""
    document = draw(documents(partial=True))
    ends = st.lists(st.integers(0, len(document.text)), min_size=2, max_size=2, unique=True)
    stretch = ends.map(sorted).map(tuple)
    end = st.sampled_from([span.stretch for span in document.spans] or [(0, 1)]) | stretch
    pairs = st.tuples(end, end).filter(lambda pair: pair[0] != pair[1])
    return replace(
        document,
        tagged=tuple(draw(st.lists(stretch, max_size=2))),
        checked_pairs=tuple(draw(st.lists(pairs, max_size=6))),
        held_out=tuple(draw(st.lists(stretch, max_size=1))),
    ).settled()


def triples(document):
    spans = document.spans
    return {(spans[one.head].key, one.label, spans[one.tail].key) for one in document.relations}


def content(document):
    """All that a document says, whatever the order of its labels."""
    return (
        document.id,
        document.text,
        set(document.spans),
        triples(document),
        document.reviewed,
        document.by_name,
        document.tagged,
        document.checked_pairs,
        document.held_out,
    )
