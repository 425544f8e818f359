"""The first half of a round: bring the model up to date with the labels, afresh only when that pays."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from spanloop.corpus import Document, Schema
from spanloop.dictionary import terms_of
from spanloop.loop.pool import PoolText
from spanloop.loop.recurrences import with_temporary_labels
from spanloop.loop.round import Progress
from spanloop.loop.settings import RoundSettings

if TYPE_CHECKING:
    from spanloop.model import Extractor

# An update keeps its calibration and its old mistakes, so training starts afresh when the labels have
# grown by this factor, or after this many updates.
_GROWTH = 1.4
_MOST_UPDATES = 20
_FEWEST_TO_UPDATE = 100  # with fewer texts, a fresh start is about as quick


class Lineage(BaseModel):
    """What a model has learned, and how long ago it started afresh."""

    labels: dict[str, str]  # digests, by the digest of their text
    size_at_start: int
    texts_at_start: int
    updates: int = 0
    terms: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Learned:
    extractor: "Extractor"
    lineage: Lineage


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


def _digests(documents: Sequence[Document]) -> dict[str, str]:
    digests: dict[str, str] = {}
    for one in documents:
        key = digest(one.text)
        known = one.spans, one.relations, one.reviewed, one.tagged, one.checked_pairs
        digests[key] = digest(digests.get(key), known)
    return digests


def _size(documents: Sequence[Document]) -> int:
    """The characters that people have looked at."""
    stretches = (
        stretch
        for one in documents
        for stretch in (*one.reviewed, *one.tagged, *(end for pair in one.checked_pairs for end in pair))
    )
    return sum(end - start for start, end in stretches)


def _can_update(earlier: Learned, labels: dict[str, str], size: int, schema: Schema) -> bool:
    lineage = earlier.lineage
    return (
        earlier.extractor.midpoint is not None
        and earlier.extractor.schema == schema
        and lineage.labels.keys() <= labels.keys()  # an update cannot forget a text
        and lineage.texts_at_start >= _FEWEST_TO_UPDATE
        and lineage.updates < _MOST_UPDATES
        and size < _GROWTH * lineage.size_at_start
    )


def retrain(
    pool: Sequence[PoolText],
    schema: Schema,
    settings: RoundSettings,
    *,
    earlier: Learned | None = None,
    seed: int = 0,
    cache_dir: Path | None = None,
    progress: Progress | None = None,
) -> Learned:
    """`earlier` is a model of this encoder and effort to go on from. It stays as it is."""
    from spanloop.model import train, update  # A round without a model starts in a moment: it needs no torch.

    documents = [item.document for item in pool if item.document.is_labelled]
    size = _size(documents)
    if settings.method == "sdsal":
        documents = [document for document in with_temporary_labels(pool) if document.is_labelled]
    labels = _digests(documents)
    if earlier and earlier.lineage.labels == labels and earlier.extractor.schema == schema:
        return earlier
    terms = terms_of(documents)
    if earlier and _can_update(earlier, labels, size, schema):
        news = {key for key, _ in labels.items() - earlier.lineage.labels.items()}
        changed = {document.text for document in documents if digest(document.text) in news}
        extractor = update(earlier.extractor, documents, changed, seed=seed, progress=progress)
        changes = {"labels": labels, "terms": terms, "updates": earlier.lineage.updates + 1}
        return Learned(extractor, earlier.lineage.model_copy(update=changes))
    extractor = train(
        documents,
        schema=schema,
        encoder=settings.encoder,
        effort=settings.effort,
        seed=seed,
        updatable=True,
        cache_dir=cache_dir,
        progress=progress,
    )
    lineage = Lineage(labels=labels, size_at_start=size, texts_at_start=len(labels), terms=terms)
    return Learned(extractor, lineage)
