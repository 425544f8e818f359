"""The SDSAL paper's comparison models, small, on spanloop's trainer and scorer. All four write role tags.

    python -m benchmarks.comparison DATA --out RESULTS [--model NAME] [--tune]

The BERT models read the frozen encoder, unless --tune goes on to tune its upper layers.
"""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.accuracy import CORPORA, data_argument, out_option, print_table, read_corpus
from spanloop.corpus import Document, Schema, Span
from spanloop.corpus.formats.role_tags import HEAD, TAIL, from_role_spans
from spanloop.corpus.scoring import evaluate
from spanloop.model import training
from spanloop.model.cache import VectorCache, VectorSpool
from spanloop.model.crf import CRF, read_tags
from spanloop.model.device import hardware, map_batches, on_device, pad, pad_vectors, padded_length
from spanloop.model.encoder import load_encoder
from spanloop.model.examples import FORMS, surface_of
from spanloop.model.labels import Labels
from spanloop.model.lessons import Lessons, validation_texts
from spanloop.model.memory import Memory
from spanloop.model.network import IMPOSSIBLE, BiLSTM, drop_channels
from spanloop.model.trainer import Plan, Trainer
from spanloop.model.tuning import tuning

CORPUS = "cmeie-disease"
MODELS = ("CNN-CNN-LSTM", "BiLSTM-LSTM", "BERT-LSTM", "BERT-CRF")
PLAN = Plan(fewest_epochs=6, most_epochs=20, blind_epochs=6, patience=2)
WIDTH = 192


class Convolutions(nn.Module):
    """A narrow CNN over characters, where the original spells words, and a dilated one over the sentence."""

    def __init__(self) -> None:
        super().__init__()
        self.dilations = (1, 1, 2, 4, 8)
        self.layers = nn.ModuleList(nn.Linear(3 * WIDTH, WIDTH) for _ in self.dilations)

    def forward(self, values: Tensor, lengths: Tensor) -> Tensor:
        mask = (torch.arange(values.shape[1], device=lengths.device) < lengths[:, None])[..., None]
        for layer, step in zip(self.layers, self.dilations, strict=True):
            padded = functional.pad(values * mask, (0, 0, step, step))
            neighbours = torch.cat([padded[:, : -2 * step], values, padded[:, 2 * step :]], dim=-1)
            values = values + drop_channels(functional.relu(layer(neighbours)), 0.2, self.training)
        return values


class LSTMDecoder(nn.Module):
    """Reads the previous tag: the true one in training, and its own best guess afterwards."""

    def __init__(self, roles: int) -> None:
        super().__init__()
        self.constraints = CRF(roles).requires_grad_(False)  # only for its table of forbidden transitions
        self.tags = nn.Embedding(2 * roles + 1, 32)
        self.lstm = nn.LSTM(WIDTH + 32, WIDTH, batch_first=True)
        self.output = nn.Linear(WIDTH, 2 * roles + 1)

    def loss(self, states: Tensor, tags: Tensor, lengths: Tensor) -> Tensor:
        previous = self.tags(functional.pad(tags.clamp(min=0), (1, 0))[:, :-1])
        with hardware().autocast():
            hidden = self.lstm(torch.cat([states, previous], dim=-1).to(hardware().dtype))[0]
        known = (torch.arange(tags.shape[1], device=tags.device) < lengths[:, None]) & (tags >= 0)
        return functional.cross_entropy(self.output(hidden.float())[known], tags[known], reduction="sum")

    def decode(self, states: Tensor, lengths: Tensor) -> Tensor:
        path, memory = [torch.zeros_like(lengths)], None
        for state in states.unbind(1):
            hidden, memory = self.lstm(torch.cat([state, self.tags(path[-1])], dim=-1)[:, None], memory)
            logits = self.output(hidden[:, 0]).masked_fill(self.constraints.forbidden[path[-1]], IMPOSSIBLE)
            path.append(logits.argmax(-1))
        return torch.stack(path[1:], dim=1)


class CRFDecoder(nn.Module):
    def __init__(self, roles: int) -> None:
        super().__init__()
        self.emissions, self.crf = nn.Linear(WIDTH, 2 * roles + 1), CRF(roles)

    def loss(self, states: Tensor, tags: Tensor, lengths: Tensor) -> Tensor:
        return -self.crf.partial_log_likelihood(self.emissions(states), tags, lengths).sum()

    def decode(self, states: Tensor, lengths: Tensor) -> Tensor:
        return self.crf.best_paths(self.emissions(states), lengths)


class Tagger(nn.Module):
    def __init__(self, name: str, vector_width: int, roles: int) -> None:
        super().__init__()
        self.context: nn.Module | None = None
        if name.startswith("BERT"):
            self.inputs: nn.Module = nn.Sequential(nn.Linear(vector_width, WIDTH), nn.GELU())
        else:
            self.inputs = nn.Embedding(FORMS, WIDTH, _weight=0.1 * torch.randn(FORMS, WIDTH))
            self.context = Convolutions() if name.startswith("CNN") else BiLSTM(WIDTH, WIDTH // 2)
        self.decoder = CRFDecoder(roles) if name.endswith("CRF") else LSTMDecoder(roles)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        with hardware().autocast():
            states = self.inputs(inputs if self.context else inputs.float()).to(hardware().dtype)
            states = drop_channels(states, 0.3, self.training)
            return (self.context(states, lengths) if self.context else states).float()


def measure(name: str, data: Path, cache: VectorCache, encoder_name: str, *, tune: bool) -> dict[str, float]:
    documents, gold, notes = read_corpus(data, CORPUS)
    encoder, labels = load_encoder(encoder_name), Labels.learn(documents, Schema.of(documents), "roles")
    lessons = Lessons(documents, encoder, Memory.learn(documents, labels), validation_texts(documents))
    # Every sentence of this corpus is one chunk. The held-back ones go last, and get no targets.
    chunks = [example.chunk for example in lessons.examples] + [encoder.chunks(d.text)[0] for d in gold]
    roles = [f"{relation}-{role}" for relation in labels.schema.relations for role in (HEAD, TAIL)]
    torch.manual_seed(0)
    tagger = Tagger(name, encoder.width, len(roles)).to(hardware().device)

    def run(
        inputs_of: Callable[[Sequence[int]], Tensor], plan: Plan, *, absorb: bool, **rates: object
    ) -> list[Document]:
        def read(indices: Sequence[int]) -> tuple[Tensor, Tensor]:
            lengths = on_device(np.array([len(chunks[index]) for index in indices]))
            return tagger(inputs_of(indices), lengths), lengths

        def loss(indices: Sequence[int]) -> Tensor:
            states, lengths = read(indices)
            tags = [targets.role_tags for index in indices if (targets := lessons.examples[index].targets)]
            return tagger.decoder.loss(states, pad(tags, states.shape[1]), lengths)

        @torch.no_grad()
        def predict(truths: Sequence[Document], indices: Sequence[int]) -> list[Document]:
            sizes = [len(chunks[index]) for index in indices]
            paths = map_batches(lambda batch: tagger.decoder.decode(*read(batch)).tolist(), indices, sizes)
            predicted = []
            for truth, index, path in zip(truths, indices, paths, strict=True):
                offsets = chunks[index].offsets.tolist()
                spans = [
                    Span(offsets[first][0], offsets[last][1], roles[role])
                    for first, last, role in read_tags(path[: len(offsets)])
                ]
                predicted.append(replace(from_role_spans(truth, spans), reviewed=()))
            return predicted

        def merit() -> float:
            truths = [document for document, _ in lessons.validation]
            return evaluate(truths, predict(truths, [own[0] for _, own in lessons.validation])).triples.f1

        trainer = Trainer(tagger, loss, lessons.lengths, np.random.default_rng(0), **rates)  # type: ignore[arg-type]
        trainer.fit(plan, lessons.training, lessons.held_out, merit, lambda done, total: None, absorb=absorb)
        return predict(gold, range(len(lessons.examples), len(chunks)))

    def forms(indices: Sequence[int]) -> Tensor:
        rows = [surface_of(chunks[index])[:, 0] for index in indices]
        return pad(rows, padded_length(max(map(len, rows))))

    with closing(VectorSpool()) as spool:
        for vectors in () if tagger.context else encoder.vectors(chunks, cache):
            spool.append(vectors)
        started = time.process_time()
        inputs_of = (
            forms if tagger.context else lambda indices: pad_vectors([spool[index] for index in indices])
        )
        predicted = run(inputs_of, PLAN, absorb=not tune, rate=training.HEAD_RATE)
    if tune:
        with tuning(encoder, chunks) as upper:
            predicted = run(
                upper.forward,
                training.FULL,
                absorb=True,
                rate=training.HEAD_RATE_WHILE_TUNING,
                pretrained=upper.weights,
                pretrained_rate=training.TUNING_RATE,
            )
    score = evaluate(gold, predicted, unplaced=notes.unplaced).triples
    rates = {"precision": score.precision, "recall": score.recall, "F1": score.f1}
    return {key: 100 * rate for key, rate in rates.items()} | {"CPU s": time.process_time() - started}


@click.command(help=__doc__)
@data_argument
@out_option
@click.option("--model", "models", multiple=True, type=click.Choice(MODELS), default=MODELS)
@click.option("--tune", is_flag=True)
def main(data: Path, out: Path, models: Sequence[str], tune: bool) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name in models:
        tuned = tune and name.startswith("BERT")
        path = out / f"{CORPUS}_{name}{'-tuned' * tuned}_0.json"
        if not path.exists():
            result = measure(name, data, VectorCache(out / "cache"), CORPORA[CORPUS][2], tune=tuned)
            path.write_text(json.dumps(result))
    print_table(out)


if __name__ == "__main__":
    main()
