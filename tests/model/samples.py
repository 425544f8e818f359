"""Small templated corpora."""

import re
from itertools import permutations

from spanloop.corpus import Document, Relation, Span

DISEASES = ["糖尿病", "肾病", "高血压", "冠心病", "肺炎", "哮喘", "贫血"]
DRUGS = ["胰岛素", "阿司匹林", "青霉素"]


def marked(markup, *links, reviewed=None):
    """A document from text with [name|label] spans, and (head, tail, label) links."""
    text, spans = "", []
    for plain, name, label in re.findall(r"([^\[]*)(?:\[(.*?)\|(.*?)\])?", markup):
        text += plain
        if name:
            spans.append(Span(len(text), len(text) + len(name), label))
            text += name
    relations = tuple(Relation(*link) for link in links)
    return Document("", text, tuple(spans), relations, reviewed or ((0, len(text)),))


def sentences():
    documents = []
    for number, (one, other) in enumerate(permutations(DISEASES, 2)):
        drug = DRUGS[number // 4 % 3]
        documents.append(
            [
                marked(f"患[{one}|疾病]引发[{other}|疾病]。", (0, 1, "并发症")),
                marked(f"[{one}|疾病]常继发于[{other}|疾病]。", (1, 0, "并发症")),
                marked(f"[{drug}|药物]可治疗[{one}|疾病]，与[{other}|疾病]无关。", (0, 1, "治疗")),
                marked(f"病房里有[{one}|疾病]和[{other}|疾病]患者。"),
            ][number % 4]
        )
    return documents
