"""Templated clinical sentences with known labels, simple enough for a tiny random encoder to learn."""

import random

from spanloop.corpus import Document, Relation, Schema, Span

SCHEMA = Schema(("药物", "症状"), ("治疗", "引起"))
# Unusual tag names and data key, on purpose.
CONFIG = """<View>
  <Relations><Relation value="治疗"/><Relation value="引起"/></Relations>
  <Labels name="kinds" toName="note">
    <Label value="药物" background="#2e86de"/>
    <Label value="症状" background="#ee5253"/>
  </Labels>
  <View style="font-size: 20px; line-height: 3; margin-top: 28px">
    <Text name="note" value="$body"/>
  </View>
</View>"""

DRUGS = ["阿司匹林", "布洛芬", "青霉素", "地塞米松", "奥美拉唑", "硝苯地平"]
SYMPTOMS = ["头痛", "发热", "皮疹", "恶心", "咳嗽", "眩晕"]
# An astral character makes code points differ from the browser's UTF-16 units.
OPENINGS = [
    "𠮷姓患者今晨来院就诊，",
    "门诊𠮷医生记录如下：",
    "夜班护士🙂交班时提到，",
    "家属🙂在电话中补充说，",
]
CLOSINGS = ["，建议一周以后再来复查。", "，目前生命体征尚属平稳。", "，已经向本人交代注意事项。"]
MIDDLES = {"治疗": "可以缓解", "引起": "使用后导致"}


def sentences(count, seed=0):
    """Distinct, fully labelled documents, each with one drug, one symptom and their link."""
    rng = random.Random(seed)
    documents = {}
    while len(documents) < count:
        opening, drug, symptom = rng.choice(OPENINGS), rng.choice(DRUGS), rng.choice(SYMPTOMS)
        label = rng.choice(list(MIDDLES))
        before_symptom = opening + drug + MIDDLES[label]
        text = before_symptom + symptom + rng.choice(CLOSINGS)
        spans = (
            Span(len(opening), len(opening + drug), "药物"),
            Span(len(before_symptom), len(before_symptom + symptom), "症状"),
        )
        document = Document(str(len(documents)), text, spans, (Relation(0, 1, label),), ((0, len(text)),))
        documents.setdefault(text, document)
    return list(documents.values())


def region(name, start, end, label, **extra):
    value = {"start": start, "end": end, "labels": [label]}
    return {"id": name, "from_name": "kinds", "to_name": "note", "type": "labels", "value": value, **extra}


def link(head, tail, *labels, direction="right"):
    relation = {"type": "relation", "from_id": head, "to_id": tail, "direction": direction}
    return relation | ({"labels": list(labels)} if labels else {})


def answer(document, window=None):
    """What a careful annotator submits: the entities that touch the window, and their links."""
    start, end = window or (0, len(document.text))
    inside = {index for index, span in enumerate(document.spans) if span.start < end and start < span.end}
    relations = [one for one in document.relations if {one.head, one.tail} & inside]
    shown = inside | {index for one in relations for index in (one.head, one.tail)}
    regions = [region(f"r{index}", *document.spans[index].key, origin="manual") for index in sorted(shown)]
    return regions + [link(f"r{one.head}", f"r{one.tail}", one.label) for one in relations]


def triples(document):
    return {
        (document.spans[one.head].key, one.label, document.spans[one.tail].key) for one in document.relations
    }
