"""One set of suggestions from a person's labels, a model's and a dictionary's."""

from collections.abc import Container, Sequence
from dataclasses import replace

from spanloop.corpus.document import Document, Relation, Span
from spanloop.dictionary.finding import fold

# A match that the model passed over is wrong far more often than its score says. On validation
# cuts, adding them all cost up to 0.8 entity F1, and adding only these at most 0.1.
SURE = 0.9


def _outweighs_model(match: Span, text: str, taught: Container[str]) -> bool:
    """A user's own term, which scores 1, or a sure one that the model has had no chance to learn."""
    score = match.score or 0
    return score == 1 or (score >= SURE and fold(text[match.start : match.end]) not in taught)


def merge(
    known: Document, predicted: Document | None, matches: Sequence[Span], taught: Container[str] = ()
) -> Document:
    """Add suggestions to what a person has labelled. Spans come out in text order.

    Precedence, highest first:

    1. `known`: its spans, relations and reviewed stretches all stay. No suggestion overlaps one of
       its spans or stretches. A predicted span equal to one of its spans becomes that span.
    2. The model's spans.
    3. Dictionary `matches`, where they overlap nothing above. Once a model has read the text and
       passed them over, only users' own terms, and those that score `SURE` or more and are not among
       the folded terms that it was `taught`.

    A predicted relation stays if both its ends do, unless the pair is decided: a person linked it,
    either way round, or checked it, or one of its ends is in reviewed text.

    `predicted` may be an earlier result of this function. Its dictionary spans then stay only if
    they are still in `matches`, and its unscored labels only if they are still in `known`.
    """
    if predicted is None:
        predicted = Document(known.id, known.text)
    elif predicted.text != known.text:
        raise ValueError(f"the prediction for document {known.id!r} was made for another text")
    else:
        admitted = {span.key for span in predicted.spans if span.source == "dictionary"}
        matches = [one for one in matches if one.key in admitted or _outweighs_model(one, known.text, taught)]

    spans = {span.key: span for span in known.spans}
    taken = bytearray(len(known.text))
    for start, end in (*known.reviewed, *known.tagged, *(span.stretch for span in known.spans)):
        taken[start:end] = b"\1" * (end - start)
    from_model = [span for span in predicted.spans if span.score is not None and span.source != "dictionary"]
    for tier in (from_model, matches):
        # Spans of one tier do not compete, so a model may nest them.
        fitting = [span for span in tier if taken.find(1, span.start, span.end) < 0]
        for span in fitting:
            spans[span.key] = span
            taken[span.start : span.end] = b"\1" * (span.end - span.start)

    index_of = {key: index for index, key in enumerate(sorted(spans))}

    def moved(relation: Relation, document: Document) -> Relation:
        head, tail = document.spans[relation.head], document.spans[relation.tail]
        return replace(relation, head=index_of[head.key], tail=index_of[tail.key])

    def is_there(span: Span) -> bool:
        now = spans.get(span.key)
        # A span that its person deleted takes its links along, even if the dictionary matches there.
        deleted = span.score is None and now is not None and now.score is not None
        return now is not None and not deleted

    relations = [moved(relation, known) for relation in known.relations]
    linked = {frozenset((relation.head, relation.tail)) for relation in relations}
    for relation in predicted.relations:
        ends = predicted.spans[relation.head], predicted.spans[relation.tail]
        is_decided = known.is_pair_decided(ends[0].stretch, ends[1].stretch)
        if relation.score is not None and not is_decided and all(map(is_there, ends)):
            suggestion = moved(relation, predicted)
            if frozenset((suggestion.head, suggestion.tail)) not in linked:
                relations.append(suggestion)
    return replace(known, spans=tuple(spans[key] for key in index_of), relations=tuple(relations))
