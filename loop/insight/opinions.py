"""What a model makes of labels that it has not learned: cross-validation."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from spanloop.corpus import Document, Schema, Span, SpanloopError
from spanloop.loop.insight.claims import Claim, claims_of
from spanloop.loop.round import Progress

if TYPE_CHECKING:
    from spanloop.model import Analysis, Extractor

# The chance of each label that the text had, and of each likely one that it lacked.
Opinion = dict[Claim, float]

FOLDS = 3
FEWEST_TEXTS = 20
_LEAST_CHANCE = 1e-3


class TooFewLabelsError(SpanloopError):
    """There is too little to learn from for a model to judge the labels."""


def _span_chance(analysis: "Analysis", span: Span, entity: int) -> float:
    """At most that of its least likely tag, and of the entity's ending there."""
    first = int(np.searchsorted(analysis.offsets[:, 1], span.start, side="right"))
    end = int(np.searchsorted(analysis.offsets[:, 0], span.end))
    if first >= end:
        return 0.0
    begins, goes_on = analysis.marginals[:, 1 + 2 * entity], analysis.marginals[:, 2 + 2 * entity]
    return float(min(begins[first], *goes_on[first + 1 : end], 1 - goes_on[end : end + 1].sum()))


def _opinion(document: Document, analysis: "Analysis", linked: Document, schema: Schema) -> Opinion:
    opinion = {
        Claim(schema.relations[link.relation], link.head, link.tail): link.score
        for link in analysis.likely_links()
    }
    opinion |= {claim: 0.0 for claim in claims_of(document) if claim.is_link}
    # Between people's own entities, only the link is in question.
    opinion |= {claim: chance or 0.0 for claim, chance in claims_of(linked).items() if claim.is_link}
    opinion |= {Claim(span.label, span.stretch): span.score or 0.0 for span in analysis.document.spans}
    for span in document.spans:
        claim = Claim(span.label, span.stretch)
        # Tags cannot nest, so their marginals undervalue a nested span that the decoder did find.
        chance = _span_chance(analysis, span, schema.entities.index(span.label))
        opinion[claim] = max(chance, opinion.get(claim, 0.0))
    return {claim: round(max(chance, _LEAST_CHANCE), 4) for claim, chance in opinion.items()}


def opinions_of(extractor: "Extractor", documents: Sequence[Document]) -> dict[str, Opinion]:
    """By text. The documents use only the extractor's labels."""
    analyses = extractor.analyse(document.text for document in documents)
    links = extractor.link(documents, above=_LEAST_CHANCE)
    opinions: dict[str, Opinion] = {}
    for document, analysis, linked in zip(documents, analyses, links, strict=True):
        opinions.setdefault(document.text, {}).update(_opinion(document, analysis, linked, extractor.schema))
    return opinions


def _report(progress: Progress, fold: int, stage: str, done: int, total: int) -> None:
    progress(f"checking labels, part {fold + 1} of {FOLDS}: {stage}", done, total)


def cross_validate(
    documents: Sequence[Document],
    schema: Schema,
    *,
    encoder: str | None = None,
    cache_dir: Path | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> dict[str, Opinion]:
    """For each labelled text, the opinion of a model that learned from no copy of it."""
    documents = [one for document in documents if (one := schema.restrict(document)).is_labelled]
    texts = sorted({document.text for document in documents})
    if len(texts) < FEWEST_TEXTS:
        raise TooFewLabelsError(
            f"Only {len(texts)} texts are labelled, and a model needs {FEWEST_TEXTS} to judge their labels. "
            "Label more first."
        )
    from spanloop.model import train

    places = np.random.default_rng(seed).permutation(len(texts))
    fold_of = {text: place % FOLDS for text, place in zip(texts, places.tolist(), strict=True)}
    opinions: dict[str, Opinion] = {}
    for fold in range(FOLDS):
        extractor = train(
            (document for document in documents if fold_of[document.text] != fold),
            schema=schema,
            encoder=encoder,
            effort="quick",
            seed=seed,
            cache_dir=cache_dir,
            progress=progress and partial(_report, progress, fold),
        )
        encoder = extractor.encoder_name
        opinions |= opinions_of(extractor, [one for one in documents if fold_of[one.text] == fold])
    return opinions
