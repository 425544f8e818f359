"""A live project's documents."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from spanloop.backend.labeling import LabelingConfig, TextField, parse_config
from spanloop.backend.mirror import Mirror
from spanloop.backend.state import ProjectState, StateError
from spanloop.backend.transfer.from_tasks import fold_groups
from spanloop.corpus import Document
from spanloop.corpus.formats import Notes

if TYPE_CHECKING:
    from spanloop.backend.studio import Project, Studio

# Small, so that a download does not keep the model from annotators.
_SUGGESTION_BATCH = 32


def _with_suggestions(
    folded: Iterable[tuple[Document, TextField]], config: LabelingConfig, state: ProjectState, notes: Notes
) -> Iterator[Document]:
    from spanloop.backend.suggestions import Suggester

    suggester, schema = Suggester(state), config.schema
    rest = iter(folded)
    while batch := list(islice(rest, _SUGGESTION_BATCH)):
        documents = [document for document, _ in batch]
        # Suggesting would drop a person's label that the config no longer has.
        open_ones = {
            index: document
            for index, (document, field) in enumerate(batch)
            if not document.is_fully_reviewed
            and field == config.field
            and schema.restrict(document) == document
        }
        for index, document in zip(open_ones, suggester.suggest([*open_ones.values()], schema), strict=True):
            documents[index] = document
        if suggester.version == suggester.dictionary_version:
            notes.add(
                "documents with suggestions from the dictionary alone, for want of a model",
                "",
                len(open_ones),
            )
        yield from documents


def project_documents(
    studio: "Studio",
    project: "Project",
    notes: Notes,
    *,
    suggestions_from: Path | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Iterator[Document]:
    """Every text of a project with people's labels, read afresh.

    With `suggestions_from`, the backend's data folder, the model and the dictionary fill in the rest.
    """
    config = parse_config(project.label_config)
    state = suggestions_from and ProjectState(suggestions_from, project.uid)
    if state and state.registration() is None:
        raise StateError(
            f"Project {project.id} has no model or dictionary in {suggestions_from}. Connect the backend "
            "to it first, and give the --data-dir that the backend uses."
        )
    with TemporaryDirectory() as folder, Mirror(Path(folder, "tasks.sqlite")) as mirror:
        mirror.sync(studio, project.id, progress=progress)
        for lost in mirror.lost:
            notes.add("companion projects that were deleted, with their answers", f"project {lost}")
        folded = fold_groups(mirror.groups(), config, notes)
        if state:
            yield from _with_suggestions(folded, config, state, notes)
        else:
            yield from (document for document, _ in folded)
