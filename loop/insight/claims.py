"""Spans and relations in one form, so that people and models can be compared on either."""

from typing import NamedTuple

from spanloop.corpus import Document, Stretch


class Claim(NamedTuple):
    """That a stretch is an entity or, with a tail, that two stretches are related."""

    label: str
    head: Stretch
    tail: Stretch | None = None

    @property
    def is_link(self) -> bool:
        return self.tail is not None

    @property
    def stretches(self) -> tuple[Stretch, ...]:
        return (self.head,) if self.tail is None else (self.head, self.tail)


def claims_of(document: Document) -> dict[Claim, float | None]:
    """A document's spans and then its relations, each with its score."""
    spans = document.spans
    return {Claim(span.label, span.stretch): span.score for span in spans} | {
        Claim(link.label, spans[link.head].stretch, spans[link.tail].stretch): link.score
        for link in document.relations
    }


class Verdicts:
    """What a partly reviewed document says of any claim."""

    def __init__(self, document: Document) -> None:
        self.claims = claims_of(document)
        self._document, self._entities = document, document.entities_only()
        self._stretches = {span.stretch for span in document.spans}

    def on(self, claim: Claim) -> bool | None:
        """None where nobody looked. A link between what are no entities here is a question of spans."""
        if claim in self.claims:
            return True
        if claim.tail is None:
            return False if self._entities.within_reviewed(*claim.head) else None
        is_pair = claim.head in self._stretches and claim.tail in self._stretches
        return False if is_pair and self._document.is_pair_decided(claim.head, claim.tail) else None
