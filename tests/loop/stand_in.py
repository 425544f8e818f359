"""An extractor whose doubts the test decides."""

import re

import numpy as np

from spanloop.corpus import Document, Relation, Schema, Span
from spanloop.dictionary import Dictionary
from spanloop.loop.pool import PoolText
from spanloop.loop.round import choose
from spanloop.loop.settings import RoundSettings
from spanloop.model import Analysis

SCHEMA = Schema(("X", "药", "症"), ("引起",))
_ENTITIES = {"X": "实.体", "药": "药.", "症": "症."}
# The chance of a link between 药. and 症., by the character between them.
_LINKS = {"致": 0.99, "或": 0.55, "和": 0.05}


class Unsure:
    """Unsure about 疑 and about words that begin with q. Latin words are cut into pieces of three letters."""

    schema = SCHEMA
    signatures = (("药", "引起", "症"),)

    def __init__(self):
        self.seen = []

    def analyse(self, texts):
        for text in texts:
            self.seen.append(text)
            tokens = list(re.finditer(r"[a-z]{1,3}|\S", text))
            doubt = np.array([0.5 if token[0][0] in "疑q" else 0.01 for token in tokens])
            spans = [
                Span(*found.span(), label, 0.9, "model")
                for label, pattern in _ENTITIES.items()
                for found in re.finditer(pattern, text)
            ]
            at = {span.stretch: index for index, span in enumerate(spans)}
            links = [(m.span(1), m.span(3), _LINKS[m[2]]) for m in re.finditer("(药.)([致或和])(症.)", text)]
            relations = (
                Relation(at[head], at[tail], "引起", score) for head, tail, score in links if score > 0.5
            )
            yield Analysis(
                Document("", text, tuple(spans), tuple(relations)),
                np.array([token.span() for token in tokens]),
                np.stack([doubt, 1 - doubt], axis=1),
                np.log(1 - doubt),
                np.array([[*head, *tail, 0] for head, tail, _ in links], dtype=int).reshape(-1, 5),
                np.array([[score, 1.0, score] for *_, score in links]).reshape(-1, 3),
            )

    def link(self, documents):
        return list(documents)


def pool_of(*texts):
    return [PoolText(Document(str(number), text)) for number, text in enumerate(texts)]


def chosen(pool, extractor, *, seed=0, dictionary=None, extras=None, **settings):
    dictionary, settings = dictionary or Dictionary([]), RoundSettings(**settings)
    return choose(pool, SCHEMA, settings, dictionary, extractor, seed=seed, **extras or {}).asks


def asked(pool, extractor, **options):
    return [(ask.document_id, ask.window) for ask in chosen(pool, extractor, **options)]
