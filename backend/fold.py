"""Fold the annotations of a source task and of its windows into one document.

The rule for disagreements: the later annotation wins on all that lies within what it was asked
about. What reaches outside is kept, unless the later annotator redrew, relabelled or unlinked it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from spanloop.backend.labeling import LabelingConfig, TextField
from spanloop.backend.results import Answer, read_answer
from spanloop.backend.tasks import Task
from spanloop.corpus import Document, Relation, Span, Stretch
from spanloop.corpus.document import overlap

CONFLICTS = "labels on which annotations disagree (the later one won)"

Link = tuple[Span, Span, str]


@dataclass(frozen=True)
class Folded:
    document: Document
    # None for a text that survives only in windows, because its task was edited or deleted.
    source: Task | None
    windows: tuple[Task, ...]

    @property
    def tasks(self) -> tuple[Task, ...]:
        return (self.source, *self.windows) if self.source else self.windows


def asked_stretch(task: Task, text: str) -> Stretch:
    start, end = task.window or (0, len(text))
    return min(start, len(text)), min(end, len(text))


def _links(document: Document) -> list[Link]:
    spans = document.spans
    return [(spans[link.head], spans[link.tail], link.label) for link in document.relations]


def _apply(known: Document, answer: Answer, notes: Counter[str]) -> Document:
    later = answer.document
    if not known.is_labelled:
        return later
    known_spans = set(known.spans)

    def meant(span: Span) -> Span:
        """A suggestion in the grey can be older than a person's label there, and then stands for it."""
        if span not in answer.borrowed or span in known_spans:
            return span
        labelled = (old for old in known.spans if overlap(old.stretch, span.stretch))
        return min(labelled, key=lambda old: (old.label != span.label, old.key), default=span)

    later_spans = set(map(meant, later.spans))
    new_spans = later_spans - known_spans

    def fate_of(span: Span) -> Span | None:
        """What an earlier span becomes: itself, its new form, or nothing."""
        if span in later_spans:
            return span
        if shown := answer.shown_as(span):
            return meant(shown)
        if not later.touches_reviewed(*span.stretch):
            return span
        redrawn = (
            new
            for new in new_spans
            if new.stretch == span.stretch or (new.label == span.label and overlap(new.stretch, span.stretch))
        )
        unrivalled = None if later.within_reviewed(*span.stretch) else span
        return min(redrawn, key=lambda new: new.key, default=unrivalled)

    fate = {span: fate_of(span) for span in known.spans}
    later_links = [(meant(head), meant(tail), label) for head, tail, label in _links(later)]
    known_links = _links(known)
    later_pairs = {frozenset(link[:2]) for link in later_links}

    def is_decided(head: Span, tail: Span) -> bool:
        ends = head, tail
        on_screen = all(map(answer.shown_as, ends))
        return (
            frozenset(ends) in later_pairs
            or all(later.within_reviewed(*end.stretch) for end in ends)
            or (on_screen and any(later.touches_reviewed(*end.stretch) for end in ends))
        )

    links = dict.fromkeys(
        (head, tail, label)
        for old_head, old_tail, label in known_links
        if (head := fate[old_head]) and (tail := fate[old_tail]) and not is_decided(head, tail)
    ) | dict.fromkeys(later_links)
    spans = later_spans | {span for span in fate.values() if span}

    conflicts = len(known_spans - spans) + len(set(known_links) - set(links))
    conflicts += sum(known.within_reviewed(*span.stretch) for span in new_spans - set(fate.values()))
    conflicts += sum(
        known.within_reviewed(*head.stretch) and known.within_reviewed(*tail.stretch)
        for head, tail, _ in set(later_links) - set(known_links)
    )
    if conflicts:
        notes[CONFLICTS] += conflicts

    index_of = {span: index for index, span in enumerate(sorted(spans, key=lambda span: span.key))}
    relations = tuple(Relation(index_of[head], index_of[tail], label) for head, tail, label in links)
    return replace(
        known, spans=tuple(index_of), relations=relations, reviewed=known.reviewed + later.reviewed
    )


def fold(
    tasks: Sequence[Task], config: LabelingConfig, notes: Counter[str], field: TextField | None = None
) -> list[Folded]:
    """Fold the tasks that share a `source_id`.

    That gives one document, and one more for each earlier text of an edited source, so that labels
    never move onto a text they were not made for. `notes` counts what was left out or overruled.
    """
    field = field or config.field
    tasks_by_text: dict[str, list[Task]] = {}
    for task in sorted(tasks, key=lambda task: (task.window is not None, task.id)):
        if not task.is_stop:
            tasks_by_text.setdefault(field.text_of(task.data), []).append(task)

    folded: list[Folded] = []
    for text, group in tasks_by_text.items():
        name = f"{group[0].source_id}@{group[0].id}" if folded else str(group[0].source_id)
        document = Document(name, text)
        submissions = [(annotation, task) for task in group for annotation in task.submitted]
        for annotation, task in sorted(submissions, key=lambda pair: (pair[0].updated_at, pair[0].id)):
            # A window asks nothing about the task's other texts.
            stretches = () if task.window and field != config.field else (asked_stretch(task, text),)
            asked = Document(name, text, reviewed=stretches)
            document = _apply(document, read_answer(annotation.result, asked, config, field, notes), notes)
        source = None if group[0].window else group[0]
        folded.append(Folded(document, source, tuple(task for task in group if task.window)))
    return folded
