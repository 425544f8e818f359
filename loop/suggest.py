"""Pre-annotations: what people labelled, what the model predicts and what the dictionary matches."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from spanloop.corpus import Document
from spanloop.dictionary import Dictionary, merge

if TYPE_CHECKING:
    from spanloop.model import Extractor


def suggest(
    known: Sequence[Document],
    predicted: Sequence[Document | None],
    dictionary: Dictionary,
    extractor: "Extractor | None",
) -> list[Document]:
    """Merge the three sources, and let the model link the spans that it did not find itself."""
    matches = [dictionary.match(document.text) for document in known]
    merged = list(map(merge, known, predicted, matches))
    if extractor is None or not extractor.schema.relations:
        return merged
    unlinked = [
        index
        for index, prediction in enumerate(predicted)
        if prediction and {span.key for span in merged[index].spans} - {span.key for span in prediction.spans}
    ]
    for index, linked in zip(unlinked, extractor.link([merged[index] for index in unlinked]), strict=True):
        merged[index] = merge(known[index], linked, matches[index])
    return merged
