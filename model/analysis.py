"""A prediction with the doubts behind it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from spanloop.corpus import Document, Stretch
from spanloop.model.units import Floats, Integers


class LikelyLink(NamedTuple):
    head: Stretch
    tail: Stretch
    relation: int  # its place in the schema
    score: float  # the chance that the triple holds
    entities_score: float  # that both ends are entities
    link_score: float  # that they are linked, if they are entities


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
