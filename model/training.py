"""Train an extractor: heads on a frozen encoder, and at full effort the encoder's upper layers after them."""

import copy
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from spanloop.corpus import Document, Schema
from spanloop.model.batches import make_answers, make_batch
from spanloop.model.cache import VectorCache, VectorSpool
from spanloop.model.calibration import calibrate
from spanloop.model.candidates import Reader, join_chunks, read_chunks, side_by_side
from spanloop.model.decoding import Calibration
from spanloop.model.device import hardware, pad_vectors
from spanloop.model.encoder import Encoder, default_encoder, load_encoder
from spanloop.model.errors import EncoderError, ModelError
from spanloop.model.extractor import Extractor
from spanloop.model.folder import Midpoint
from spanloop.model.labels import Decoder, Labels
from spanloop.model.lessons import Lessons, text_hash, validation_texts
from spanloop.model.loss import total_loss
from spanloop.model.memory import Memory
from spanloop.model.network import WIDEST, Network
from spanloop.model.trainer import Plan, Trainer
from spanloop.model.tuning import Tuning, tuning

Effort = Literal["auto", "quick", "full"]
Progress = Callable[[str, int, int], None]

QUICK = Plan(fewest_epochs=3, most_epochs=12, blind_epochs=3, patience=1)
WARM_UP = Plan(fewest_epochs=1, most_epochs=1, blind_epochs=1, patience=1)
FULL = Plan(fewest_epochs=2, most_epochs=3, blind_epochs=3, patience=1)
HEAD_RATE = 2e-3
HEAD_RATE_WHILE_TUNING = 1.5e-3
TUNING_RATE = 2e-4
HINT_DROPOUT = 0.3
ABSORBING_PACE = 0.5
_BLOCK = 256


class Run:
    def __init__(
        self, lessons: Lessons, labels: Labels, encoder: Encoder, seed: int, progress: Progress | None
    ) -> None:
        self.lessons, self.labels, self.encoder = lessons, labels, encoder
        self.progress = progress or (lambda stage, done, total: None)
        self.generator = np.random.default_rng(seed)
        self.calibration = Calibration()
        self.before_absorbing: Network | None = None
        self.spool = VectorSpool()
        self._moments = torch.zeros(2, encoder.width, dtype=torch.float64)

    def encode(self, cache: VectorCache | None) -> None:
        examples = self.lessons.examples
        for start in range(0, len(examples), _BLOCK):
            self.progress("encoding", start, len(examples))
            for vectors in self.encoder.vectors([e.chunk for e in examples[start : start + _BLOCK]], cache):
                self.spool.append(vectors)
                self._moments += torch.stack([vectors.float().sum(0), vectors.float().square().sum(0)])
        self.progress("encoding", len(examples), len(examples))

    def _new_network(self) -> Network:
        network = Network(self.encoder.width, self.labels).to(hardware().device)
        centre, squares = self._moments / sum(self.lessons.lengths)
        variance = (squares - centre**2).clamp(min=0)
        network.centre.copy_(centre)
        network.spread.copy_((variance + variance.median() / 4 + 1e-4).sqrt())
        return network

    def _frozen(self, indices: Sequence[int]) -> list[Tensor]:
        return [self.spool[index] for index in indices]

    def loss(self, network: Network, indices: Sequence[int], upper: Tuning | None = None) -> Tensor:
        vectors = upper.forward(indices) if upper else pad_vectors(self._frozen(indices))
        examples = [self.lessons.examples[index] for index in indices]
        # Without its hints now and then, the network also learns to find names that it has never seen.
        hinted = (self.generator.random(len(examples)) >= HINT_DROPOUT).tolist()
        answers = make_answers([example.targets for example in examples if example.targets])
        return total_loss(network, vectors, make_batch(examples, network.relations, hinted), answers)

    def _trainer(self, network: Network, upper: Tuning | None = None) -> Trainer:
        rate = HEAD_RATE_WHILE_TUNING if upper else HEAD_RATE
        return Trainer(
            network,
            partial(self.loss, network, upper=upper),
            self.lessons.lengths,
            self.generator,
            rate=rate * WIDEST / network.width,  # narrow layers need larger steps
            pretrained=upper.weights if upper else (),
            pretrained_rate=TUNING_RATE,
        )

    def _validate(
        self, networks: Sequence[Network], *sources: Callable[[Sequence[int]], list[Tensor]]
    ) -> float:
        documents, found = [], []
        for start in range(0, len(self.lessons.validation), _BLOCK):
            block = self.lessons.validation[start : start + _BLOCK]
            indices = [index for _, own in block for index in own]
            examples = [self.lessons.examples[index] for index in indices]
            vectors = side_by_side(source(indices) for source in sources)
            parts = dict(zip(indices, read_chunks(networks, examples, vectors), strict=True))
            for document, own in block:
                documents.append(document)
                found.append(
                    join_chunks([self.lessons.examples[i].chunk for i in own], [parts[i] for i in own])
                )
        self.calibration, merit = calibrate(documents, found, self.labels)
        return merit

    def resume(self, start: Network, indices: Sequence[int]) -> Network:
        """Take a copy of a network through these examples, calibrate it, and absorb the held-out ones."""
        network, held_out = copy.deepcopy(start), self.lessons.held_out
        last = [*held_out, *held_out, *self.generator.permutation(indices)[: len(held_out)].tolist()]
        trainer, total = self._trainer(network), len(indices) + len(last)
        trainer.slow_down(
            indices, lambda share: self.progress("training", int(share * len(indices)), total + 1)
        )
        self.before_absorbing = copy.deepcopy(network)
        if held_out:
            self._validate([network], self._frozen)
            trainer.slow_down(
                last,
                lambda share: self.progress("training", len(indices) + int(share * len(last)), total + 1),
                pace=ABSORBING_PACE,
            )
        self.progress("training", total + 1, total + 1)
        return network

    def train(self, *, full: bool) -> list[Reader]:
        training, held_out = self.lessons.training, self.lessons.held_out
        network = self._new_network()
        trainer, merit = self._trainer(network), partial(self._validate, [network], self._frozen)

        def keep() -> None:
            self.before_absorbing = copy.deepcopy(network)

        progress = partial(self.progress, "training")
        trainer.fit(QUICK, training, held_out, merit, progress, absorb=not full, before_absorbing=keep)
        if not full:
            return [Reader(self.encoder, network)]
        # Heads that already know the labels by heart would teach the encoder nothing, so new ones
        # tune it. The first heads stay, since the two make different mistakes.
        second = self._new_network()
        self._trainer(second).fit(
            WARM_UP, training, [], merit, partial(self.progress, "preparing"), absorb=False
        )
        with tuning(self.encoder, [example.chunk for example in self.lessons.examples]) as upper:
            merit = partial(self._validate, [network, second], self._frozen, upper.vectors)
            self._trainer(second, upper).fit(
                FULL, training, held_out, merit, partial(self.progress, "tuning")
            )
        trainer.absorb(training, held_out)
        return [Reader(self.encoder, network), Reader(upper.encoder, second)]


def usable_documents(documents: Iterable[Document], schema: Schema | None) -> tuple[list[Document], Schema]:
    """What people labelled, within the schema."""
    labelled = [known for document in documents if (known := document.without_suggestions()).is_labelled]
    if not any(document.reviewed or document.tagged for document in labelled):
        raise ModelError(
            "no document is labelled with reviewed text, which training needs to learn what is no entity; "
            "suggestions and predictions do not count"
        )
    schema = schema or Schema.of(labelled)
    if not schema.entities:
        raise ModelError("there is no entity label to learn; label at least one span")
    labelled = [kept for document in labelled if (kept := schema.restrict(document)).is_labelled]
    if not labelled:
        raise ModelError(f"no document has any of the labels {', '.join(schema.entities)}; label some first")
    return labelled, schema


def train(
    documents: Iterable[Document],
    *,
    schema: Schema | None = None,
    encoder: str | None = None,
    effort: Effort = "auto",
    decoder: Decoder = "pairs",
    seed: int = 0,
    updatable: bool = False,
    cache_dir: Path | None = None,
    progress: Progress | None = None,
) -> Extractor:
    """Learn from the labelled documents, which may be partly reviewed.

    `schema` defaults to the labels in use; others are ignored. `encoder` is a hub id or a folder, and
    defaults by language. `progress` gets a stage ("encoding", "training", then at full effort "preparing"
    and "tuning"), the work done, and the most that there can be. A quick model that is `updatable` keeps what
    `update` needs, which doubles its size.
    """
    for value, choices in ((effort, get_args(Effort)), (decoder, get_args(Decoder))):
        if value not in choices:
            raise ModelError(f"{value!r} is not one of {', '.join(choices)}")
    labelled, schema = usable_documents(documents, schema)
    if decoder == "roles" and not schema.relations:
        raise ModelError("role tags need relations, and there are none; use the pairs decoder")
    full = effort == "full" or (effort == "auto" and hardware().is_gpu)
    pretrained = default_encoder(d.text for d in labelled) if encoder is None else load_encoder(encoder)
    if full and not pretrained.layers:
        raise EncoderError(
            f"the layers of {pretrained.name} share their weights and cannot be tuned; use quick effort"
        )
    labels = Labels.learn(labelled, schema, decoder)
    memory = Memory.learn(labelled, labels)
    validating = validation_texts(labelled)
    lessons = Lessons(labelled, pretrained, memory, validating)
    cache = VectorCache(cache_dir) if cache_dir else None
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        run = Run(lessons, labels, pretrained, seed, progress)
        with closing(run.spool):
            run.encode(cache)
            readers = run.train(full=full)
    midpoint = None
    if updatable and run.before_absorbing is not None:
        learned = frozenset(text_hash(one.text) for one in labelled if one.text not in validating)
        midpoint = Midpoint(run.before_absorbing, learned)
    return Extractor(readers, memory, run.calibration, midpoint, cache)
