"""The documents that a project's tasks add up to."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from spanloop.backend.fold import Folded, fold
from spanloop.backend.labeling import LabelingConfig, TextField
from spanloop.backend.tasks import Task
from spanloop.backend.transfer.to_tasks import BY_NAME_KEY, ID_KEY, fingerprint
from spanloop.corpus import Document, DocumentError
from spanloop.corpus.formats import Notes
from spanloop.corpus.formats.files import check_characters

logger = logging.getLogger(__name__)


def leave_out(where: str, reason: object, notes: Notes) -> None:
    """One bad task does not stop the rest, and each one is named."""
    logger.warning("Left out %s: %s", where, reason)
    notes.add("tasks that could not be read, left out", where)


def _count_unreadable(tasks: Sequence[Task], config: LabelingConfig, counts: Counter[str]) -> None:
    """Count what belongs to no one text, which folding passes over."""
    names = {field.name for field in config.fields}
    for annotation in (annotation for task in tasks for annotation in task.submitted):
        text_of = {str(item.get("id")): str(item.get("to_name")) for item in annotation.result}
        for item in annotation.result:
            if item.get("type") == "relation":
                ends = {text_of.get(str(item.get(end))) for end in ("from_id", "to_id")}
                counts["relations between two texts, left out"] += len(ends) > 1 and None not in ends
            elif item.get("type") != "labels" or str(item.get("to_name")) not in names:
                counts["results that are not spans of a text, such as choices, left out"] += 1


def _as_imported(folded: Folded) -> Document:
    """Give back the id and the `by_name` mark that a document was imported with."""
    document, data = folded.document, folded.tasks[0].data
    if isinstance(data.get(ID_KEY), str) and "@" not in document.id:
        document = replace(document, id=data[ID_KEY])
    if BY_NAME_KEY in data and data[BY_NAME_KEY] == fingerprint(document):
        document = replace(document, by_name=True)
    return document


def fold_groups(
    groups: Iterable[Sequence[Task]], config: LabelingConfig, notes: Notes
) -> Iterator[tuple[Document, TextField]]:
    """A document for each labelled Text tag of each source task, and the tag that it came from."""
    for tasks in groups:
        where = f"task {tasks[0].source_id}"
        if tasks[0].unreadable:
            leave_out(where, "Label Studio fails to send it; it may hold half a surrogate pair", notes)
            tasks = tasks[1:]
        counts: Counter[str] = Counter()
        _count_unreadable(tasks, config, counts)
        for field in config.fields:
            # Every field sees the same dangling relations, so keep the largest count and not the sum.
            field_counts: Counter[str] = Counter()
            for folded in fold(tasks, config, field_counts, field):
                document = _as_imported(folded)
                if field != config.field:
                    document = replace(document, id=f"{document.id}#{field.name}")
                elif held_out := tuple(one for one in folded.held_out if one[0] < one[1]):
                    document = replace(document, held_out=held_out)
                try:
                    check_characters(document)
                except DocumentError as error:
                    leave_out(where, error, notes)
                    continue
                if document.text or (field == config.field and "" in folded.tasks[0].data.values()):
                    yield document, field
                elif field == config.field:
                    counts["tasks with no text, left out"] += 1
            counts |= field_counts
        for what, count in counts.items():
            notes.add(what, where, count)
