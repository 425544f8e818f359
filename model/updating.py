"""Teach a trained extractor what has changed, in a fraction of the time that a fresh start takes."""

from collections.abc import Collection, Iterable
from contextlib import closing
from functools import partial

import torch

from spanloop.corpus import Document
from spanloop.model.errors import ModelError
from spanloop.model.extractor import Extractor
from spanloop.model.labels import Labels
from spanloop.model.lessons import Lessons
from spanloop.model.memory import Memory
from spanloop.model.training import Progress, Run, usable_documents

_PASSES = 2  # over each changed text
# Unchanged texts are gone over again, or the network would forget them.
_FEWEST_REPLAYED = 400
_REPLAYED_PER_CHANGE = 2


def update(
    extractor: Extractor,
    documents: Iterable[Document],
    changed: Collection[str],
    *,
    seed: int = 0,
    progress: Progress | None = None,
) -> Extractor:
    """A new extractor that goes on from a quick one, whose labels, encoder and calibration it keeps.

    `documents` are all that is labelled, and `changed` the texts of those with new or edited labels.
    """
    if extractor.effort != "quick":
        raise ModelError("only a model of quick effort can be updated; train this one afresh")
    (reader,) = extractor.readers
    labelled, schema = usable_documents(documents, extractor.schema)
    labels = Labels.learn(labelled, schema, extractor.memory.labels.decoder)
    memory = Memory.learn(labelled, labels)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        news = [document for document in labelled if document.text in changed]
        others = [document for document in labelled if document.text not in changed]
        drawn = torch.randperm(len(others))[: max(_FEWEST_REPLAYED, _REPLAYED_PER_CHANGE * len(news))]
        lessons = Lessons(news + [others[index] for index in drawn], reader.encoder, memory, validate=False)
        again = [index for index in lessons.training if lessons.examples[index].chunk.text in changed]
        run = Run(lessons, labels, reader.encoder, seed, progress)
        with closing(run.spool):
            run.encode(extractor.cache)
            reader = run.resume(
                reader, lessons.training + again * (_PASSES - 1), partial(run.progress, "training")
            )
    return Extractor([reader], memory, extractor.calibration, extractor.cache)
