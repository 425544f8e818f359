"""The examples of some documents, and which of them are held out."""

import logging
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from spanloop.corpus import Document
from spanloop.model.encoder import Encoder
from spanloop.model.errors import ModelError
from spanloop.model.examples import Example, make_targets, surface_of
from spanloop.model.memory import Memory

logger = logging.getLogger(__name__)

_FEWEST_TO_VALIDATE = 100
_RARE = 10  # a label with fewer texts needs them all for training


def text_hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def validation_texts(documents: Sequence[Document]) -> set[str]:
    """A tenth of the texts, 1,000 at most. A hash picks them, so the cut hardly changes between rounds."""
    checked = [one for one in documents if one.reviewed or one.tagged or one.checked_pairs]
    texts = {document.text for document in checked}
    # A long text counts as several.
    weights = {one.text: max(1, len(one.spans) // 10) for one in checked}
    if len(texts) < 10 or sum(weights.values()) < _FEWEST_TO_VALIDATE:
        return set()
    texts_with = defaultdict(set)
    for document in documents:
        for label in [span.label for span in document.spans] + [link.label for link in document.relations]:
            texts_with[label].add(document.text)
    size = min(len(texts) // 10, 1000)
    texts.difference_update(*(few for few in texts_with.values() if len(few) < _RARE))
    ordered = sorted(texts, key=lambda text: (text_hash(text), text))
    return set(ordered[:size])


class Lessons:
    """The examples of some documents, cut into a training and a validation part."""

    def __init__(
        self, documents: Sequence[Document], encoder: Encoder, memory: Memory, validating: Collection[str]
    ) -> None:
        self.examples: list[Example] = []
        self.training: list[int] = []
        self.held_out: list[int] = []
        self.validation: list[tuple[Document, range]] = []  # with all their chunks, labelled or not
        faults: Counter[str] = Counter()
        for document in documents:
            chunks, start, held = (
                encoder.chunks(document.text),
                len(self.examples),
                document.text in validating,
            )
            for chunk, targets in zip(
                chunks, list(make_targets(document, chunks, memory.labels, faults)), strict=True
            ):
                if targets:
                    (self.held_out if held else self.training).append(len(self.examples))
                if targets or held:
                    hints = memory.hints(chunk, leave_out=True)
                    self.examples.append(Example(chunk, surface_of(chunk), hints, targets))
            if held and chunks:
                self.validation.append((document, range(start, len(self.examples))))
        for fault, count in (+faults).items():
            logger.warning("%d %s.", count, fault)
        if not self.training:
            raise ModelError("the labelled text is all blank; label some words first")
        self.lengths = [len(example.chunk) for example in self.examples]
