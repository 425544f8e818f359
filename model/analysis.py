"""A prediction with the doubts behind it."""

import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from spanloop.corpus import Document, Relation, Span, Stretch
from spanloop.model.units import Floats, Integers


class LikelyLink(NamedTuple):
    head: Stretch
    tail: Stretch
    relation: int  # its place in the schema
    score: float  # the chance that the triple holds
    entities_score: float  # that both ends are entities
    link_score: float  # that they are linked, if they are entities

    @property
    def doubt(self) -> float:
        """1 at even odds, and 0 for a certainty."""
        return 4 * self.score * (1 - self.score)


@dataclass(frozen=True)
class Analysis:
    document: Document
    offsets: Integers  # [tokens, 2] code points, increasing and not overlapping
    marginals: Floats  # [tokens, tags]: O, then B and I for each of the schema's entities
    # [tokens]: the log probability of each tag of the best path, given the tag before it
    path_logs: Floats
    # Triples with any chance, suggested or not: [links, 5] and [links, 3], in the order of `LikelyLink`
    links: Integers = field(default_factory=lambda: np.zeros((0, 5), dtype=np.int64))
    link_scores: Floats = field(default_factory=lambda: np.zeros((0, 3), dtype=np.float32))

    def likely_links(self) -> Iterator[LikelyLink]:
        for link, scores in zip(self.links.tolist(), self.link_scores.tolist(), strict=True):
            yield LikelyLink((link[0], link[1]), (link[2], link[3]), link[4], *scores)


_ARRAYS = ("offsets", "marginals", "path_logs", "links", "link_scores")


def pack_analyses(analyses: Sequence[Analysis]) -> bytes:
    """An .npz file of all but the texts, for another process."""
    labels = [
        (one.document.id, list(map(astuple, one.document.spans)), list(map(astuple, one.document.relations)))
        for one in analyses
    ]
    arrays = {name: np.concatenate([getattr(one, name) for one in analyses]) for name in _ARRAYS}
    ends = np.cumsum([[len(getattr(one, name)) for name in _ARRAYS] for one in analyses], axis=0)
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, labels=np.bytes_(json.dumps(labels)), ends=ends, **arrays)
    return file.getvalue()


def unpack_analyses(path: Path, texts: Sequence[str]) -> list[Analysis] | None:
    """None for a file that is missing or damaged."""
    try:
        with path.open("rb") as file, np.load(file) as packed:
            labels = json.loads(packed["labels"].item())
            arrays = [
                np.split(packed[name], ends[:-1])
                for name, ends in zip(_ARRAYS, packed["ends"].T, strict=True)
            ]
    except (OSError, ValueError, KeyError, EOFError, BadZipFile):
        return None
    documents = (
        Document(name, text, tuple(Span(*one) for one in spans), tuple(Relation(*one) for one in relations))
        for (name, spans, relations), text in zip(labels, texts, strict=True)
    )
    return [Analysis(*parts) for parts in zip(documents, *arrays, strict=True)]
