"""Fold the annotations of a source task and of its questions into one document.

The rule for disagreements: the later annotation wins on all that lies within what it was asked
about. What reaches outside is kept, unless the later annotator redrew, relabelled or unlinked it.
So an entities answer leaves links alone, and a verdict on a link removes no entity.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from spanloop.backend.labeling import LabelingConfig, TextField
from spanloop.backend.results import Answer, read_answer, region_id
from spanloop.backend.tasks import Task
from spanloop.corpus import Document, Relation, Span, Stretch
from spanloop.corpus.document import Pair, join_stretches, overlap, pair_of
from spanloop.loop.asks import Ask
from spanloop.loop.pool import gaps

CONFLICTS = "labels on which annotations disagree (the later one won)"

_BLOCK = 64
Link = tuple[Span, Span, str]


@dataclass(frozen=True)
class Folded:
    document: Document
    # None for a text that survives only in windows, because its task was edited or deleted.
    source: Task | None
    windows: tuple[Task, ...]  # its questions, of every kind
    # Pairs that someone linked without picking a label. The document shows them as unrelated.
    unlabelled: frozenset[Pair] = frozenset()

    @property
    def unlabelled_ends(self) -> tuple[Stretch, ...]:
        return join_stretches(end for pair in self.unlabelled for end in pair)

    @property
    def learnable(self) -> Document:
        """The document with those pairs undecided. Their ends are still known to be entities."""
        document, ends = self.document, self.unlabelled_ends
        if not ends:
            return document
        stretches = {span.stretch for span in document.spans}
        near = (one for one in stretches if any(overlap(one, end) for end in ends))
        decided = {pair_of(one, other) for one in near for other in stretches if one != other}
        decided = {pair for pair in decided if document.is_pair_decided(*pair)}
        return replace(
            document,
            reviewed=tuple(gap for stretch in document.reviewed for gap in gaps(ends, stretch)),
            tagged=document.tagged + document.reviewed,
            checked_pairs=tuple(decided.union(document.checked_pairs) - self.unlabelled),
        )

    @property
    def tasks(self) -> tuple[Task, ...]:
        return (self.source, *self.windows) if self.source else self.windows

    @property
    def held_out(self) -> tuple[Stretch, ...]:
        return tuple(sorted({one for task in self.tasks for one in task.held_out(self.document.text)}))

    def ask_of(self, task: Task) -> Ask:
        return task.ask(self.document.id, self.document.text)


def _links(document: Document) -> list[Link]:
    spans = document.spans
    return [(spans[link.head], spans[link.tail], link.label) for link in document.relations]


class _Labels:
    """A text's labels so far. An annotation costs time for what it touches, not for the whole text."""

    def __init__(self, text: str) -> None:
        self._is_reviewed = bytearray(len(text))
        self._is_tagged = bytearray(len(text))  # reviewed text too
        self._reviewed: list[Stretch] = []
        self._tagged: list[Stretch] = []
        self._checked: set[Pair] = set()
        self._unlabelled: set[Pair] = set()
        self._spans: dict[str, Span] = {}  # by the id under which Label Studio shows them
        self._spans_in: defaultdict[int, set[Span]] = defaultdict(set)  # by block of text
        self._links: dict[Link, None] = {}
        self._links_of: defaultdict[Span, set[Link]] = defaultdict(set)

    def _blocks(self, stretch: Stretch) -> list[set[Span]]:
        return [self._spans_in[block] for block in range(stretch[0] // _BLOCK, stretch[1] // _BLOCK + 1)]

    def _overlapping(self, stretch: Stretch) -> set[Span]:
        return {span for block in self._blocks(stretch) for span in block if overlap(span.stretch, stretch)}

    def _has(self, span: Span) -> bool:
        return span in self._spans_in[span.start // _BLOCK]

    def _was_tagged(self, span: Span) -> bool:
        return self._is_tagged.find(0, *span.stretch) < 0

    def _was_decided(self, head: Span, tail: Span) -> bool:
        return pair_of(head.stretch, tail.stretch) in self._checked or all(
            self._is_reviewed.find(0, *span.stretch) < 0 for span in (head, tail)
        )

    def _meant(self, span: Span, answer: Answer) -> Span:
        """An untouched suggestion can be older than a person's label there, and then stands for it."""
        if span not in answer.borrowed or self._has(span):
            return span
        return min(
            self._overlapping(span.stretch), key=lambda old: (old.label != span.label, old.key), default=span
        )

    def _fate(self, span: Span, answer: Answer, seen: Document, new_spans: set[Span]) -> Span | None:
        """An earlier span that the later annotation lacks stays, takes a new form, or goes."""
        if shown := answer.shown_as(span):
            return self._meant(shown, answer)
        if not seen.touches_reviewed(*span.stretch) and span not in answer.given:
            return span
        redrawn = (
            new
            for new in new_spans
            if new.stretch == span.stretch or (new.label == span.label and overlap(new.stretch, span.stretch))
        )
        unrivalled = None if seen.within_reviewed(*span.stretch) else span
        return min(redrawn, key=lambda new: new.key, default=unrivalled)

    def apply(self, answer: Answer) -> int:
        """Take in a later annotation. Returns the number of labels on which it disagrees."""
        later, seen = answer.document, answer.document.entities_only()
        spans = {self._meant(span, answer) for span in later.spans}
        links = [
            (self._meant(head, answer), self._meant(tail, answer), label)
            for head, tail, label in _links(later)
        ]
        new_spans = {span for span in spans if not self._has(span)}
        touched = {self._spans[name] for name in answer.regions if name in self._spans} | (spans - new_spans)
        # A verdict on a stale suggestion is also one on the label that it stands for.
        checked = set(later.checked_pairs)
        if checked:
            checked.update(pair_of(head.stretch, tail.stretch) for head, tail, _ in links)
        judged = {end for pair in checked for end in pair}
        touched.update(span for end in judged for span in self._overlapping(end) if span.stretch == end)
        touched.update(*map(self._overlapping, seen.reviewed))
        fate = {span: self._fate(span, answer, seen, new_spans) for span in touched - spans}
        linked_pairs = {frozenset(link[:2]) for link in links}

        def is_decided(*ends: Span) -> bool:
            return (
                frozenset(ends) in linked_pairs
                or pair_of(ends[0].stretch, ends[1].stretch) in checked
                or all(later.within_reviewed(*end.stretch) for end in ends)
                or (
                    all(map(answer.shown_as, ends))
                    and any(later.touches_reviewed(*end.stretch) for end in ends)
                )
            )

        conflicts = sum(map(self._was_tagged, new_spans - set(fate.values())))
        conflicts += sum(link not in self._links and self._was_decided(*link[:2]) for link in links)
        old_links = {link for span in touched for link in self._links_of[span]}
        for old_head, old_tail, label in sorted(
            old_links, key=lambda link: (link[0].key, link[1].key, link[2])
        ):
            head, tail = fate.get(old_head, old_head), fate.get(old_tail, old_tail)
            if head and tail and not is_decided(head, tail):
                links.append((head, tail, label))
        spans.update(filter(None, fate.values()))
        gone_spans, gone_links = touched - spans, old_links - set(links)
        self._change(gone_spans, gone_links, spans, links)
        for marks, stretches in (self._is_reviewed, later.reviewed), (self._is_tagged, seen.reviewed):
            for start, end in stretches:
                marks[start:end] = b"\1" * (end - start)
        self._reviewed += later.reviewed
        self._tagged += later.tagged
        self._checked |= checked
        self._unlabelled = {pair for pair in self._unlabelled if not later.is_pair_decided(*pair)}
        self._unlabelled |= answer.unlabelled
        return conflicts + len(gone_spans) + len(gone_links)

    def _change(
        self, gone_spans: set[Span], gone_links: set[Link], spans: set[Span], links: list[Link]
    ) -> None:
        for link in gone_links:
            del self._links[link]
            for end in link[:2]:
                self._links_of[end].discard(link)
        for span in gone_spans:
            self._spans.pop(region_id(span, suggested=False), None)
            for block in self._blocks(span.stretch):
                block.discard(span)
        for span in spans:
            self._spans[region_id(span, suggested=False)] = span
            for block in self._blocks(span.stretch):
                block.add(span)
        for link in links:
            self._links[link] = None
            for end in link[:2]:
                self._links_of[end].add(link)

    def unlabelled(self) -> frozenset[Pair]:
        linked = (pair_of(head.stretch, tail.stretch) for head, tail, _ in self._links)
        return frozenset(self._unlabelled.difference(linked))

    def document(self, name: str, text: str) -> Document:
        spans = sorted(set().union(*self._spans_in.values()), key=lambda span: span.key)
        index_of = {span: index for index, span in enumerate(spans)}
        relations = tuple(
            Relation(index_of[head], index_of[tail], label) for head, tail, label in self._links
        )
        reviewed, tagged, checked = tuple(self._reviewed), tuple(self._tagged), tuple(self._checked)
        return Document(
            name, text, tuple(spans), relations, reviewed, tagged=tagged, checked_pairs=checked
        ).settled()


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
        source, windows = None if group[0].window else group[0], tuple(task for task in group if task.window)
        submissions = [(annotation, task) for task in group for annotation in task.submitted]
        if not submissions:  # as in most of a large project
            folded.append(Folded(Document(name, text), source, windows))
            continue
        labels = _Labels(text)
        for annotation, task in sorted(submissions, key=lambda pair: (pair[0].updated_at, pair[0].id)):
            # A question asks nothing about the task's other texts.
            ask = Ask(name, (0, 0)) if task.window and field != config.field else task.ask(name, text)
            if conflicts := labels.apply(read_answer(annotation.result, ask, text, config, field, notes)):
                notes[CONFLICTS] += conflicts
        folded.append(Folded(labels.document(name, text), source, windows, labels.unlabelled()))
    return folded
