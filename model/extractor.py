"""A trained model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from spanloop.corpus import Document, Schema
from spanloop.model.analysis import Analysis
from spanloop.model.cache import STORED, VectorCache
from spanloop.model.candidates import Candidates, Reader, join_chunks, read_chunks
from spanloop.model.decoding import Calibration, decode, decode_links
from spanloop.model.device import hardware
from spanloop.model.examples import Example, surface_of
from spanloop.model.folder import Midpoint, read_folder, write_folder
from spanloop.model.memory import Memory
from spanloop.model.units import Chunk, Integers, covering, find_units

# Texts are read in blocks: large enough to sort into even batches, small enough to bound the memory.
_BLOCK_CHARACTERS = 50_000
_BLOCK_UNITS = 40_000


class Extractor:
    """Finds entities and relations. It comes from `train` or `load`."""

    def __init__(
        self,
        readers: Sequence[Reader],
        memory: Memory,
        calibration: Calibration,
        midpoint: Midpoint | None = None,
        cache: VectorCache | None = None,
    ) -> None:
        self.readers, self._encoder, self.memory = readers, readers[0].encoder, memory
        self.midpoint = midpoint
        self._networks = [reader.network.eval() for reader in readers]
        self._labels, self.calibration, self.cache = memory.labels, calibration, cache

    @property
    def encoder_name(self) -> str:
        return self._encoder.name

    @property
    def schema(self) -> Schema:
        return self._labels.schema

    @property
    def signatures(self) -> tuple[tuple[str, str, str], ...]:
        """The (head type, relation, tail type) that it can predict."""
        return self._labels.signatures

    @property
    def effort(self) -> str:
        return "quick" if len(self.readers) == 1 else "full"

    def is_cached(self, text: str) -> bool:
        """Whether the text can be read without running the encoder."""
        return self.effort == "quick" and self.cache is not None and self._encoder.is_cached(text, self.cache)

    @property
    def is_on_gpu(self) -> bool:
        return hardware().is_gpu

    def cache_room(self, texts: Sequence[str]) -> int:
        """How many texts like these the cache holds. 0 if caching them would not spare the encoder."""
        if self.effort != "quick" or self.cache is None:
            return 0
        units = sum(len(find_units(text)) for text in texts)
        return self.cache.limit * len(texts) // (max(units, 1) * self._encoder.width * STORED.itemsize)

    def encode(self, texts: Iterable[str]) -> None:
        """Put the texts' vectors into the cache."""
        for text_block in _blocks(Document("", text) for text in texts):
            chunks = [chunk for one in text_block for chunk in self._encoder.chunks(one.text)]
            self._encoder.vectors(chunks, self.cache)

    def save(self, path: Path | str) -> None:
        """Write a model folder, all at once. Only an empty folder or another model is replaced."""
        write_folder(Path(path), self.readers, self.memory, self.calibration, self.midpoint)

    def predict(self, texts: Iterable[str]) -> list[Document]:
        """One document for each text. Its id is its position, from 1."""
        return [analysis.document for analysis in self.analyse(texts)]

    def analyse(self, texts: Iterable[str]) -> Iterator[Analysis]:
        """Predictions with the CRF's token marginals, in order and in bounded memory."""
        if isinstance(texts, str):
            raise TypeError("expected several texts, but got one string; put it in a list")
        documents = (Document(str(number), text) for number, text in enumerate(texts, 1))
        for document, candidates in self._read(documents, given=False):
            if candidates is None:
                marginals = np.zeros((0, 2 * len(self.schema.entities) + 1), dtype=np.float32)
                yield Analysis(document, np.zeros((0, 2), dtype=np.int64), marginals, marginals[:, 0])
            else:
                yield decode(document, candidates, self._labels, self.calibration)

    def link(self, documents: Iterable[Document], *, above: float = 0.5) -> list[Document]:
        """The documents with their own spans, and the relations among those that score `above` this."""
        return [
            replace(document, relations=())
            if candidates is None
            else decode_links(document, candidates, self._labels, above)
            for document, candidates in self._read(documents, given=True)
        ]

    def _read(
        self, documents: Iterable[Document], *, given: bool
    ) -> Iterator[tuple[Document, Candidates | None]]:
        for block in _blocks(documents):
            chunked = [
                self._encoder.chunks(document.text) if not given or self._can_link(document) else []
                for document in block
            ]
            chunks = [chunk for own in chunked for chunk in own]
            spans = None
            if given:
                spans = [
                    places
                    for document, own in zip(block, chunked, strict=True)
                    for places in _place(document, own)
                ]
            parts = self._read_chunks(chunks, spans)
            for document, own in zip(block, chunked, strict=True):
                yield document, join_chunks(own, list(islice(parts, len(own)))) if own else None

    def _can_link(self, document: Document) -> bool:
        return bool(self._labels.signatures and document.spans)

    def _read_chunks(self, chunks: Sequence[Chunk], spans: Sequence[Integers] | None) -> Iterator[Candidates]:
        # One text can be longer than any block.
        step = max(1, _BLOCK_UNITS * len(chunks) // max(1, sum(map(len, chunks))))
        for start in range(0, len(chunks), step):
            part = chunks[start : start + step]
            examples = [Example(chunk, surface_of(chunk), self.memory.hints(chunk)) for chunk in part]
            vectors = self.readers[-1].encoder.all_vectors(part, self.cache)
            yield from read_chunks(self._networks, examples, vectors, spans and spans[start : start + step])


def _blocks(documents: Iterable[Document]) -> Iterator[list[Document]]:
    block, size = [], 0
    for document in documents:
        block.append(document)
        size += len(document.text) + 20
        if size >= _BLOCK_CHARACTERS:
            yield block
            block, size = [], 0
    if block:
        yield block


def _place(document: Document, chunks: Sequence[Chunk]) -> Iterator[Integers]:
    """For each chunk, the first and last unit of the document's spans that lie in it."""
    offsets = find_units(document.text)
    places = np.array(sorted({covering(offsets, *span.stretch) for span in document.spans}), dtype=np.int64)
    for chunk in chunks:
        local = places - chunk.first_unit
        first, last = local.T
        yield local[(first >= 0) & (first <= last) & (last < len(chunk))]


def load(path: Path | str, *, encoder: str | None = None, cache_dir: Path | None = None) -> Extractor:
    """Read a model folder.

    `encoder` says where its encoder has moved to. `cache_dir` keeps vectors for texts that will come again.
    """
    return Extractor(*read_folder(Path(path), encoder), VectorCache(cache_dir) if cache_dir else None)
