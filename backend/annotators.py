"""Each annotator's part in a project: own labels, time, and what became of the suggestions."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from spanloop.backend.fold import Folded, fold
from spanloop.backend.labeling import LabelingConfig
from spanloop.backend.records import Pairing, Tally
from spanloop.backend.tasks import Annotation, Task
from spanloop.corpus import Document
from spanloop.corpus.scoring import Score
from spanloop.loop.asks import Kind
from spanloop.loop.insight.people import Rate, agreements, working_seconds

# Acceptance is set against the present model, so only the last tasks count.
LATELY = 200


class Submission(NamedTuple):
    task: Task
    annotation: Annotation


def submissions(answered: Iterable[Folded]) -> list[Submission]:
    """Oldest first."""
    found = (Submission(task, one) for folded in answered for task in folded.tasks for one in task.submitted)
    return sorted(found, key=lambda one: one.annotation.id)


def labels_of(given: Iterable[Submission], config: LabelingConfig) -> Document:
    """What these annotations of one text add up to by themselves."""
    tasks = [task.model_copy(update={"annotations": [annotation]}) for task, annotation in given]
    return config.schema.restrict(fold(tasks, config, Counter())[0].document)


def _by_name(given: Iterable[Submission]) -> dict[str, list[Submission]]:
    groups: defaultdict[str, list[Submission]] = defaultdict(list)
    for one in given:
        groups[one.annotation.who or "unknown"].append(one)
    return dict(sorted(groups.items()))


def own_versions(answered: Sequence[Folded], config: LabelingConfig) -> dict[str, dict[str, Document]]:
    """For each text that several people answered, in any copy, the labels of each."""
    copies: defaultdict[str, list[Folded]] = defaultdict(list)
    for folded in answered:
        copies[folded.document.text].append(folded)
    people = {text: _by_name(submissions(own)) for text, own in copies.items()}
    return {
        text: {name: labels_of(own, config) for name, own in by_name.items()}
        for text, by_name in people.items()
        if len(by_name) > 1
    }


def pairings(versions: Mapping[str, Mapping[str, Document]]) -> list[Pairing]:
    def rate(score: Score) -> Rate:
        return Rate(2 * score.correct, score.predicted + score.gold)

    return [
        Pairing(first=first, second=second, texts=texts, spans=rate(spans), triples=rate(triples))
        for first, second, texts, spans, triples in agreements(versions.values())
    ]


def _accepted(given: Sequence[Submission], kind: Kind) -> Rate:
    """Kinds are counted apart, since a narrow question is more often right as it is asked."""
    fates = (one.annotation.accepted for one in given if one.task.kind == kind)
    latest = [fate for fate in fates if fate is not None][-LATELY:]
    return Rate(sum(latest), len(latest))


def tallies(given: Sequence[Submission]) -> tuple[Tally, list[Tally], list[Tally]]:
    """The work in all, by annotator and by kind of task."""
    kinds: defaultdict[str, list[Submission]] = defaultdict(list)
    for one in given:
        kinds[one.task.kind if one.task.window else "whole text"].append(one)
    seconds: dict[int, float | None] = {}
    for own in kinds.values():
        times = working_seconds([one.annotation.lead_time for one in own])
        seconds |= zip((one.annotation.id for one in own), times, strict=True)

    def tally(name: str, own: Sequence[Submission]) -> Tally:
        times = [time for one in own if (time := seconds[one.annotation.id]) is not None]
        return Tally(
            name=name,
            annotations=len(own),
            seconds=sum(times),
            median_seconds=median(times) if times else None,
            accepted=_accepted(own, "window"),
            confirmed=_accepted(own, "confirm"),
        )

    annotators = [tally(name, own) for name, own in _by_name(given).items()]
    return tally("all", given), annotators, [tally(kind, own) for kind, own in sorted(kinds.items())]
