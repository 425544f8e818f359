"""A project's pre-annotations, from whatever its jobs last put in service."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from spanloop.backend.blind import HeldOutText
from spanloop.backend.failures import explain
from spanloop.backend.inference import ChildsModel, load_model
from spanloop.backend.state import VERSION_PREFIX, ProjectState, write_atomically
from spanloop.backend.terms import TermStore
from spanloop.backend.versions import taught_terms
from spanloop.corpus import Document, Schema
from spanloop.corpus.formats.jsonl import from_json, to_json
from spanloop.dictionary import Dictionary
from spanloop.loop.settings import MAX_TEXT_LENGTH
from spanloop.loop.suggest import suggest

# A model's predictions, from its version and the texts.
Predict = Callable[[str, Sequence[str]], list[Document]]

_SURROGATE = re.compile("[\ud800-\udfff]")


def store_suggestions(state: ProjectState, version: str, documents: Iterable[Document]) -> None:
    """Keep a round's suggestions, so that a queued window is served without the model."""
    content = {"version": version, "documents": [to_json(document) for document in documents]}
    write_atomically(state.suggestions_path, json.dumps(content))


# The arguments that these do not use tell the cache when its copy is out of date.


@lru_cache(maxsize=16)
def _stored(path: Path, version: str, modified: int) -> dict[str, Document]:
    content = json.loads(path.read_bytes())
    documents = map(from_json, content["documents"] if content["version"] == version else ())
    return {document.text: document for document in documents}


@lru_cache(maxsize=4)
def _dictionary(folder: Path, schema: Schema, revision: str) -> Dictionary:
    return TermStore(folder).dictionary(schema.entities, schema.relations)


@lru_cache(maxsize=16)
def _held_out(path: Path, modified: int) -> HeldOutText:
    return HeldOutText(json.loads(path.read_bytes()))


class Suggester:
    """One consistent view of a project's model and dictionary. Cheap to make: what it loads is cached.

    A part that cannot be read is logged and done without, so that annotators can go on. A job, which can
    share the model's work out, brings its own `predict`.
    """

    def __init__(
        self, state: ProjectState, predict: Predict | None = None, *, in_child: bool = False
    ) -> None:
        self._state, self._own_predict, self._in_child = state, predict, in_child
        self._model = state.status().model
        self._revision, self._users_revision = "", None
        if state.folder.exists():
            with self._doing_without("its dictionary"):
                terms = TermStore(state.folder)
                self._revision, self._users_revision = terms.revision(), terms.users_revision()

    @contextmanager
    def _doing_without(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            explain(error, f"Project {self._state.project_id} goes on without {part}")

    @property
    def dictionary_version(self) -> str:
        return f"{VERSION_PREFIX}dictionary-{self._revision[:8]}".rstrip("-")

    @property
    def version(self) -> str:
        """Label Studio asks again for a task's prediction only when this has changed."""
        if self._model is None:
            return self.dictionary_version
        return self._model.version + (f"+terms-{self._users_revision[:8]}" if self._users_revision else "")

    def give_up_model(self) -> None:
        """Go on with the dictionary alone. The version says so, and Label Studio will ask again."""
        self._model = None

    def _dictionary(self, schema: Schema) -> Dictionary:
        if self._revision:
            with self._doing_without("its dictionary"):
                taught = taught_terms(self._state.model_path(self._model.version)) if self._model else ()
                return _dictionary(self._state.folder, schema, self._revision).beside_model(taught)
        return Dictionary([])

    def _stored(self) -> dict[str, Document]:
        path = self._state.suggestions_path
        if self._model and path.exists():
            with self._doing_without("its stored suggestions"):
                return _stored(path, self._model.version, path.stat().st_mtime_ns)
        return {}

    def _held_out(self) -> HeldOutText:
        path = self._state.held_out_path
        if path.exists():
            with self._doing_without("its list of held-out sentences"):
                return _held_out(path, path.stat().st_mtime_ns)
        return HeldOutText(())

    def _predict(self, known: list[Document], schema: Schema, dictionary: Dictionary) -> list[Document]:
        if self._model and known:
            texts = [one.text for one in known]
            predicted = self._own_predict(self._model.version, texts) if self._own_predict else None
            with self._doing_without("its model"):
                folders = self._state.model_path(self._model.version), self._state.vectors
                model = ChildsModel(*folders) if self._in_child else load_model(*folders)
                restricted = list(map(schema.restrict, predicted or model.predict(texts)))
                return suggest(known, restricted, dictionary, model.link)
            self._state.request("repair")
            self.give_up_model()
        return suggest(known, [None] * len(known), dictionary, None)

    def suggest(self, documents: Sequence[Document], schema: Schema) -> list[Document]:
        """Add suggestions with the schema's labels to people's labels, but not in held-out text."""
        # Tokenizers refuse half a surrogate pair; its stand-in has the same length.
        known = [replace(schema.restrict(one), text=_SURROGATE.sub("\ufffd", one.text)) for one in documents]
        dictionary, stored, held = self._dictionary(schema), self._stored(), self._held_out()

        def needs_model(one: Document) -> bool:
            return one.text not in stored and not one.is_fully_reviewed and len(one.text) <= MAX_TEXT_LENGTH

        predicted = iter(self._predict(list(filter(needs_model, known)), schema, dictionary))
        merged = (
            next(predicted) if needs_model(one) else dictionary.merge(one, stored.get(one.text))
            for one in known
        )
        return [
            replace(held.without_suggestions(schema.restrict(document)), text=original.text)
            for document, original in zip(merged, documents, strict=True)
        ]
