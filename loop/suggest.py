"""Pre-annotations: what people labelled, what the model predicts and what the dictionary matches."""

from collections.abc import Callable, Sequence

from spanloop.corpus import Document
from spanloop.dictionary import Dictionary


def suggest(
    known: Sequence[Document],
    predicted: Sequence[Document | None],
    dictionary: Dictionary,
    link: Callable[[list[Document]], list[Document]] | None,
) -> list[Document]:
    """Merge the three sources, and let the model `link` the spans that it did not find itself."""
    merged = list(map(dictionary.merge, known, predicted))
    unlinked = [
        index
        for index, prediction in enumerate(predicted)
        if prediction and {span.key for span in merged[index].spans} - {span.key for span in prediction.spans}
    ]
    if link and unlinked:
        for index, linked in zip(unlinked, link([merged[index] for index in unlinked]), strict=True):
            merged[index] = dictionary.merge(known[index], linked)
    return merged
