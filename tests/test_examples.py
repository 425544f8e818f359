from pathlib import Path

import pytest

from spanloop.backend.labeling import parse_config
from spanloop.corpus import Schema
from spanloop.corpus.formats import read_documents

EXAMPLES = Path(__file__).parent.parent / "examples"
ENDS = {
    "临床表现": ({"疾病"}, {"症状"}),
    "药物治疗": ({"疾病", "症状"}, {"药物"}),
    "辅助检查": ({"疾病"}, {"检查"}),
    "并发症": ({"疾病"}, {"疾病"}),
    "不良反应": ({"药物"}, {"疾病", "症状"}),
    "causes": ({"Drug"}, {"Effect"}),
    "treats": ({"Drug"}, {"Condition", "Effect"}),
}


@pytest.mark.parametrize("name", ["chinese", "english"])
def test_a_sample_agrees_with_its_config_and_its_readme(name):
    documents = list(read_documents(EXAMPLES / f"{name}.jsonl"))
    config = parse_config((EXAMPLES / f"{name}.xml").read_text(encoding="utf-8"))
    used = Schema.of(documents)
    assert set(used.entities) == set(config.schema.entities)
    assert set(used.relations) == set(config.schema.relations)
    assert config.field.data_keys == ["text"] and config.field.context_control is None

    assert len({document.id for document in documents}) == len(documents)
    assert len({document.text for document in documents}) == len(documents)
    seeds = [document for document in documents if document.is_labelled]
    assert f"`{name}.xml` | {len(documents)} | {len(seeds)} |" in (EXAMPLES / "README.md").read_text("utf-8")
    for document in seeds:
        assert document.is_fully_reviewed
        assert all(document.name(span) == document.name(span).strip() for span in document.spans)
        for relation in document.relations:
            heads, tails = ENDS[relation.label]
            assert document.spans[relation.head].label in heads, document.id
            assert document.spans[relation.tail].label in tails, document.id
