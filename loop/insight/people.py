"""How annotators work: whether they agree, whether they look at suggestions, and how long they take."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from math import isfinite, sqrt
from statistics import median
from typing import NamedTuple

from spanloop.corpus import Document
from spanloop.corpus.scoring import Score
from spanloop.loop.insight.claims import Claim, claims_of

# A rate over fewer cases than this is not shown.
FEWEST_CASES = 20
# A task's clock runs on in a tab that was left open.
_IDLE_SECONDS, _IDLE_FACTOR, _LONGEST_SECONDS = 120, 10, 3600


class Rate(NamedTuple):
    hits: int = 0
    cases: int = 0

    @property
    def value(self) -> float | None:
        return self.hits / self.cases if self.cases >= FEWEST_CASES else None

    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%."""
        square = 1.96**2
        reach = sqrt(square * (self.hits * (1 - self.hits / max(self.cases, 1)) + square / 4))
        centre, cases = self.hits + square / 2, self.cases + square
        return (centre - reach) / cases, (centre + reach) / cases


class Agreement(NamedTuple):
    """F1 is the same whichever of the two is taken for the truth."""

    first: str
    second: str
    texts: int
    spans: Score
    triples: Score


def _shared_claims(one: Document, other: Document) -> tuple[set[Claim], set[Claim]] | None:
    """The labels of each on what both were asked. None if they were asked nothing in common."""
    tagged = one.entities_only(), other.entities_only()

    def were_both_asked(claim: Claim) -> bool:
        if claim.tail is None:
            return all(own.touches_reviewed(*claim.head) for own in tagged)
        # Of a link between two people's windows, the second was shown the first's answer.
        return any(
            one.touches_reviewed(*end) and other.touches_reviewed(*end) for end in claim.stretches
        ) or (
            all(own.is_pair_decided(claim.head, claim.tail) for own in (one, other))
            and any(tuple(sorted(claim.stretches)) in own.checked_pairs for own in (one, other))
        )

    first, second = (set(filter(were_both_asked, claims_of(own))) for own in (one, other))
    meet = any(tagged[1].touches_reviewed(*stretch) for stretch in tagged[0].reviewed)
    return (
        (first, second) if meet or first or second or {*one.checked_pairs} & {*other.checked_pairs} else None
    )


def agreements(versions: Iterable[Mapping[str, Document]]) -> list[Agreement]:
    """For each two annotators with text in common. `versions` has each text's labels, by annotator."""
    tallies: defaultdict[tuple[str, str], Counter[object]] = defaultdict(Counter)
    for by_name in versions:
        for first, second in combinations(sorted(by_name), 2):
            if shared := _shared_claims(by_name[first], by_name[second]):
                tally = tallies[first, second]
                tally["texts"] += 1
                for column, claims in enumerate((shared[0] & shared[1], *shared)):
                    tally.update((claim.is_link, column) for claim in claims)
    found = []
    for names, tally in sorted(tallies.items()):
        spans, triples = (Score(tally[link, 0], tally[link, 1], tally[link, 2]) for link in (False, True))
        found.append(Agreement(*names, tally["texts"], spans, triples))
    return found


def accepts_too_many(accepted: Rate, *right: Rate) -> bool:
    """Whether clearly more tasks are submitted unchanged than the model's record on blind tasks allows.

    A window is shorter than a blind sentence, and so more often right. But it is right only if each of its
    suggestions is, so give the precision of single suggestions too: the highest rate sets the bar.
    """
    bars = [rate.interval()[1] for rate in right if rate.value is not None]
    return accepted.value is not None and bool(bars) and accepted.interval()[0] > max(bars)


def working_seconds(times: Sequence[float | None]) -> list[float | None]:
    """The times of tasks of one kind. One far above the rest was left open, and counts as a usual one."""
    known = [time if time is not None and isfinite(time) and time > 0 else None for time in times]
    plausible = [time for time in known if time is not None and time <= _LONGEST_SECONDS]
    usual = median(plausible) if plausible else None
    limit = min(max(_IDLE_SECONDS, _IDLE_FACTOR * (usual or 0)), _LONGEST_SECONDS)
    return [time if time is None or time <= limit else usual for time in known]
