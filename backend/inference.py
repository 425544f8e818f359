"""Where a stored model runs: in this process, or in a child for the server.

Importing torch and loading an encoder hold the interpreter's lock for a second at a time, which is all that
Label Studio gives /health. So the server does neither.
"""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spanloop.backend.runners import Children
from spanloop.corpus import Document

if TYPE_CHECKING:
    from spanloop.model import Extractor

_submitting = threading.Lock()


@lru_cache(maxsize=2)
def load_model(path: Path, cache_dir: Path) -> "Extractor":
    from spanloop.model import load

    return load(path, cache_dir=cache_dir)


@cache
def _child() -> Children:
    """One is enough, since a prediction uses every core."""
    return Children(1, in_background=False)


def _call(path: Path, cache_dir: Path, method: str, items: list[Any]) -> list[Document]:
    documents: list[Document] = getattr(load_model(path, cache_dir), method)(items)
    return documents


@dataclass(frozen=True)
class ChildsModel:
    """An extractor's `predict` and `link`, answered by a lasting child process."""

    path: Path
    cache_dir: Path

    def _ask(self, method: str, items: list[Any]) -> list[Document]:
        with _submitting:
            answer = _child().submit(_call, self.path, self.cache_dir, method, items)
        return answer.result()

    def predict(self, texts: Iterable[str]) -> list[Document]:
        return self._ask("predict", list(texts))

    def link(self, documents: Iterable[Document]) -> list[Document]:
        return self._ask("link", list(documents))
