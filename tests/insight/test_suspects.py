"""Label errors, planted in templated sentences."""

import random
from dataclasses import replace

import pytest

from spanloop.corpus import Document, Relation, Span
from spanloop.dictionary import Dictionary, Entry
from spanloop.loop.insight import opinions
from spanloop.loop.insight.claims import Claim, claims_of
from spanloop.loop.insight.suspects import find_suspects
from tests import clinic

CLEAN = clinic.sentences(90)
FIRST = CLEAN[0]
DRUG, SYMPTOM = FIRST.spans
(LINK,) = FIRST.relations
OTHER_LABEL = next(label for label in clinic.SCHEMA.relations if label != LINK.label)
# Each is the first sentence with one slip, and what the list should call it.
SLIPS = {
    "no link": ("missing", replace(FIRST, relations=())),
    "no span": ("missing", FIRST.with_spans([DRUG])),
    "turned": ("reversed", replace(FIRST, relations=(Relation(1, 0, LINK.label),))),
    "other relation": ("mislabelled", replace(FIRST, relations=(Relation(0, 1, OTHER_LABEL),))),
    "other type": ("mislabelled", replace(FIRST, spans=(DRUG, replace(SYMPTOM, label="药物")))),
    "short span": (
        "boundary",
        replace(FIRST, spans=(replace(DRUG, end=DRUG.end - 1), SYMPTOM), relations=()),
    ),
    "extra span": ("wrong", replace(FIRST, spans=(DRUG, SYMPTOM, Span(0, 2, "症状")))),
    "extra link": ("wrong", replace(FIRST, relations=(LINK, Relation(0, 1, OTHER_LABEL)))),
}


def knowing_opinions(documents):
    """Those of a model that knows the clean labels."""
    return {
        clean.text: dict.fromkeys(claims_of(given), 0.01) | dict.fromkeys(claims_of(clean), 0.99)
        for clean, given in zip(CLEAN, documents, strict=True)
    }


def listed(first, **sources):
    return [(one.document.id, one.fault) for one in find_suspects([first, *CLEAN[1:]], **sources)]


@pytest.mark.parametrize(("fault", "slipped"), SLIPS.values(), ids=SLIPS)
def test_a_slip_is_named_once_and_goes_when_mended(fault, slipped):
    stored = knowing_opinions([slipped, *CLEAN[1:]])
    assert listed(slipped, opinions=stored) == [(FIRST.id, fault)]
    assert listed(FIRST, opinions=stored) == []


@pytest.mark.parametrize("slip", ["no span", "turned", "other type"])
def test_other_labels_give_some_slips_away_without_a_model(slip):
    fault, slipped = SLIPS[slip]
    assert listed(slipped) == [(FIRST.id, fault)]


def test_an_unlinked_pair_is_suspect_only_where_such_pairs_nearly_always_have_one_relation():
    unlinked = replace(FIRST, relations=())
    linked = [replace(one, relations=(LINK,)) for one in CLEAN[1:]]
    (found,) = find_suspects([unlinked, *linked])
    assert (found.fault, found.proposed) == ("missing", Claim(LINK.label, DRUG.stretch, SYMPTOM.stretch))
    assert [one.remark for one in found.evidence] == ["89 of 89 such pairs are linked so"]
    assert find_suspects([unlinked, *linked[:60], *(replace(one, relations=()) for one in linked[60:])]) == []
    # A model that has read the sentence, and sees no link in it, outweighs the count.
    stored = {one.text: dict.fromkeys(claims_of(one), 0.99) for one in (unlinked, *linked)}
    assert find_suspects([unlinked, *linked], opinions=stored) == []


def test_a_link_to_the_wrong_entity_is_one_item():
    spans = (DRUG, SYMPTOM, Span(0, 2, "症状"))
    slipped = replace(FIRST, spans=spans, relations=(Relation(0, 2, LINK.label),))
    stored = knowing_opinions([slipped, *CLEAN[1:]])
    stored[FIRST.text][Claim("症状", (0, 2))] = 0.99
    (found,) = find_suspects([slipped, *CLEAN[1:]], opinions=stored)
    assert (found.fault, found.labelled.tail, found.proposed.tail) == ("misdirected", (0, 2), SYMPTOM.stretch)


@pytest.mark.parametrize(
    ("known", "missing"),
    [
        ({"spans": (DRUG,), "reviewed": ((0, SYMPTOM.start),)}, []),
        ({"spans": (DRUG,), "reviewed": ((0, SYMPTOM.start + 1),)}, []),
        ({"spans": (DRUG,), "tagged": (SYMPTOM.stretch,)}, ["症状"]),
        ({"spans": FIRST.spans}, []),
        ({"spans": FIRST.spans, "tagged": ((0, len(FIRST.text)),)}, []),
        ({"spans": FIRST.spans, "reviewed": (DRUG.stretch,)}, [LINK.label]),
        ({"spans": FIRST.spans, "checked_pairs": ((SYMPTOM.stretch, DRUG.stretch),)}, [LINK.label]),
    ],
)
def test_only_what_someone_was_asked_can_be_missing(known, missing):
    documents = [Document(FIRST.id, FIRST.text, **known), *CLEAN[1:]]
    found = find_suspects(documents, opinions=knowing_opinions(documents))
    assert [one.proposed.label for one in found] == missing


def test_a_model_is_not_heard_on_a_label_that_it_never_gets_right():
    stored = {
        text: {claim: 0.001 if claim.label == "治疗" else 0.99 for claim in opinion}
        for text, opinion in knowing_opinions(CLEAN).items()
    }
    assert find_suspects(CLEAN, opinions=stored) == []


def test_a_users_term_counts_where_it_was_passed_over():
    dictionary = Dictionary([Entry(FIRST.text[:3], "症状", origin="own")])
    (found,) = find_suspects([FIRST], dictionary=dictionary)
    assert (found.fault, found.proposed) == ("missing", Claim("症状", (0, 3)))


def test_annotators_are_heard_by_majority_and_alone_on_held_out_text():
    _, unlinked = SLIPS["no link"]

    def on_held_out(current, **people):
        sources = {"opinions": knowing_opinions(CLEAN), "versions": {FIRST.text: people}}
        return [one.fault for one in find_suspects(CLEAN[1:], held_out=[current], **sources)]

    assert on_held_out(unlinked) == []
    assert on_held_out(unlinked, ann=FIRST, bo=unlinked) == ["missing"]
    assert on_held_out(FIRST, ann=unlinked, bo=FIRST) == ["wrong"]
    assert on_held_out(FIRST, ann=unlinked, bo=FIRST, cy=FIRST) == []
    assert on_held_out(FIRST, ann=replace(unlinked, reviewed=((0, 2),)), bo=FIRST) == []


def test_cross_validation_finds_planted_slips_with_models_that_never_saw_them(tmp_path, monkeypatch):
    from spanloop import model
    from tests.tiny_encoder import build_tiny_encoder

    encoder = str(build_tiny_encoder(tmp_path, [one.text for one in CLEAN]))
    planted = set(random.Random(0).sample([one.id for one in CLEAN], 4))
    documents = [replace(one, relations=()) if one.id in planted else one for one in CLEAN]
    documents += [replace(one, id=f"copy of {one.id}") for one in documents if one.id not in planted][:6]
    train, judge, learned, stages = model.train, opinions.opinions_of, [], set()

    def spy_on_training(given, **options):
        learned.append(list(given))
        return train(learned[-1], **options)

    def spy_on_judging(extractor, given):
        assert {one.text for one in given}.isdisjoint(one.text for one in learned[-1])
        return judge(extractor, given)

    monkeypatch.setattr(model, "train", spy_on_training)
    monkeypatch.setattr(opinions, "opinions_of", spy_on_judging)
    found = opinions.cross_validate(
        documents, clinic.SCHEMA, encoder=encoder, progress=lambda stage, *_: stages.add(stage)
    )
    assert found.keys() == {one.text for one in CLEAN}
    assert "checking labels, part 3 of 3: training" in stages
    assert {one.document.id for one in find_suspects(documents, opinions=found)[:4]} == planted


def test_a_few_texts_are_refused():
    with pytest.raises(opinions.TooFewLabelsError, match="Only 5 texts"):
        opinions.cross_validate(CLEAN[:5], clinic.SCHEMA)
