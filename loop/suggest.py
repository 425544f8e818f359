"""Pre-annotations: what people labelled, what the model predicts and what the dictionary matches."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from spanloop.corpus import Document
from spanloop.dictionary import Dictionary

if TYPE_CHECKING:
    from spanloop.model import Extractor


def suggest(
    known: Sequence[Document],
    predicted: Sequence[Document | None],
    dictionary: Dictionary,
    extractor: "Extractor | None",
) -> list[Document]:
    """Merge the three sources, and let the model link the spans that it did not find itself."""
    merged = list(map(dictionary.merge, known, predicted))
    if extractor is None or not extractor.schema.relations:
        return merged
    unlinked = [
        index
        for index, prediction in enumerate(predicted)
        if prediction and {span.key for span in merged[index].spans} - {span.key for span in prediction.spans}
    ]
    for index, linked in zip(unlinked, extractor.link([merged[index] for index in unlinked]), strict=True):
        merged[index] = dictionary.merge(known[index], linked)
    return merged
