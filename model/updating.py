"""Teach a trained extractor what has changed, in a fraction of the time that a fresh start takes."""

from collections.abc import Collection, Iterable
from contextlib import closing

import torch

from spanloop.corpus import Document
from spanloop.model.candidates import Reader
from spanloop.model.errors import ModelError
from spanloop.model.extractor import Extractor
from spanloop.model.folder import Midpoint
from spanloop.model.labels import Labels
from spanloop.model.lessons import Lessons, text_hash, validation_texts
from spanloop.model.memory import Memory
from spanloop.model.training import Progress, Run, usable_documents

_PASSES = 2  # over each changed text
# Unchanged texts are gone over again, or the network would forget them.
_FEWEST_REPLAYED = 300
_REPLAYED_PER_CHANGE = 2


def update(
    extractor: Extractor,
    documents: Iterable[Document],
    changed: Collection[str],
    *,
    seed: int = 0,
    progress: Progress | None = None,
) -> Extractor:
    """A new extractor that goes on from an updatable one, with the same labels and encoder.

    `documents` are all that is labelled, and `changed` the texts of those with new or edited labels.
    """
    start, encoder = extractor.midpoint, extractor.readers[0].encoder
    if start is None:
        raise ModelError("this model cannot be updated; train one at quick effort with updatable=True")
    labelled, schema = usable_documents(documents, extractor.schema)
    labels = Labels.learn(labelled, schema, extractor.memory.labels.decoder)
    memory = Memory.learn(labelled, labels)
    # Each update shifts the scores, so it is calibrated anew, on texts that the midpoint has never learned.
    validating = {text for text in validation_texts(labelled) if text_hash(text) not in start.learned}
    taught = {text_hash(document.text) for document in labelled if document.text not in validating}
    news = {one.text for one in labelled if one.text in changed or text_hash(one.text) not in start.learned}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        chosen = [document for document in labelled if document.text in news]
        others = [document for document in labelled if document.text not in news]
        drawn = torch.randperm(len(others))[: max(_FEWEST_REPLAYED, _REPLAYED_PER_CHANGE * len(changed))]
        lessons = Lessons(chosen + [others[index] for index in drawn], encoder, memory, validating)
        again = [index for index in lessons.training if lessons.examples[index].chunk.text in news]
        run = Run(lessons, labels, encoder, seed, progress)
        run.calibration = extractor.calibration
        with closing(run.spool):
            run.encode(extractor.cache)
            network = run.resume(start.network, lessons.training + again * (_PASSES - 1))
    assert run.before_absorbing is not None
    midpoint = Midpoint(run.before_absorbing, start.learned | taught)
    return Extractor([Reader(encoder, network)], memory, run.calibration, midpoint, extractor.cache)
