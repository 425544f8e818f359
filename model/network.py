"""The heads on an encoder's vectors.

vectors, surface, hints -> BiLSTM -> entity CRF                   token marginals, span probabilities
                                  -> pointer -> the likely spans  these may nest and overlap
                                                -> span types
                                                -> pair scorer    one logit for each relation
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from spanloop.model.batches import Batch, pair_key, span_key
from spanloop.model.crf import CRF, reverse
from spanloop.model.device import hardware
from spanloop.model.examples import FORMS, SHAPES
from spanloop.model.labels import Labels
from spanloop.model.memory import hint_width

IMPOSSIBLE = -1e4
WIDEST = 256
DROPOUT = 0.3
SPAN_DROPOUT = 0.1
_HEADS, _HEAD_WIDTH = 4, 32
_POINTER = 32
_BUCKETS = 20
# A span less likely than this is paired with nothing, which keeps the pairs few.
_WORTH_PAIRING = math.log(0.02 / 0.98)


def _bucket(distance: Tensor) -> Tensor:
    """0 to _BUCKETS - 1, exact for short distances and ever coarser for long ones."""
    return (3 * torch.log1p(distance.clamp(min=0).float())).round().long().clamp(max=_BUCKETS - 1)


def _pick(values: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """values[rows, columns], with a much quicker gradient."""
    index = rows * values.shape[1] + columns
    return values.flatten(0, 1).index_select(0, index.flatten()).view(*index.shape, values.shape[-1])


def _mean_between(values: Tensor, rows: Tensor, start: Tensor, stop: Tensor) -> Tensor:
    sums = functional.pad(values.cumsum(1), (0, 0, 1, 0))
    stop = torch.maximum(start, stop)
    return (_pick(sums, rows, stop) - _pick(sums, rows, start)) / (stop - start).clamp(min=1)[..., None]


def drop_channels(values: Tensor, rate: float, training: bool) -> Tensor:
    """Dropout with one mask for a whole row: drawing a number for each value costs as much as a layer."""
    if not training:
        return values
    return values * functional.dropout(values.new_ones(len(values), 1, values.shape[-1]), rate)


class BiLSTM(nn.Module):
    """Two one-way LSTMs on padded rows. Packed sequences would miss the CPU's fused kernel."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.ahead = nn.LSTM(inputs, hidden, batch_first=True)
        self.back = nn.LSTM(inputs, hidden, batch_first=True)

    def forward(self, values: Tensor, lengths: Tensor) -> Tensor:
        backwards = reverse(self.back(reverse(values, lengths))[0], lengths)
        return torch.cat([self.ahead(values)[0], backwards], dim=-1)


class _Context(nn.Module):
    """Each span attends to the text, where the words that decide its relations may be far away."""

    def __init__(self, width: int, states: int) -> None:
        super().__init__()
        self.queries = nn.Linear(width, _HEADS * _HEAD_WIDTH)
        self.keys_and_values = nn.Linear(states, 2 * _HEADS * _HEAD_WIDTH)
        self.distances = nn.Embedding(2 * _BUCKETS, _HEADS)
        self.output = nn.Linear(_HEADS * _HEAD_WIDTH, width)

    def forward(self, spans: Tensor, places: Tensor, states: Tensor, lengths: Tensor) -> Tensor:
        with hardware().autocast():
            queries, memory = self.queries(spans), self.keys_and_values(states)
        queries = queries.float().unflatten(-1, (_HEADS, _HEAD_WIDTH)).transpose(1, 2)
        keys, values = memory.float().unflatten(-1, (2 * _HEADS, _HEAD_WIDTH)).transpose(1, 2).chunk(2, dim=1)
        position = torch.arange(states.shape[1], device=states.device)
        first, last = places.split(1, dim=-1)
        distance = _bucket(torch.maximum(first - position, position - last)) + _BUCKETS * (position > last)
        scores = queries @ keys.mT * _HEAD_WIDTH**-0.5 + 3 * self.distances(distance).permute(0, 3, 1, 2)
        scores = scores.masked_fill((position >= lengths[:, None])[:, None, None], IMPOSSIBLE)
        context: Tensor = self.output((scores.softmax(-1) @ values).transpose(1, 2).flatten(2))
        return context


@dataclass(frozen=True)
class Spans:
    """The spans under consideration, padded to [rows, spans]."""

    places: Tensor  # [rows, spans, 2], first and last unit
    vectors: Tensor  # [rows, spans, width]
    types: Tensor  # [rows, spans, entity labels] logits
    keys: Tensor  # [rows, spans]
    names: Tensor  # [rows, spans], equal for spans with the same words


class Network(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, vector_width: int, labels: Labels) -> None:
        super().__init__()
        entities, hints = len(labels.schema.entities), hint_width(labels)
        self.relations = relations = len(labels.schema.relations)
        self.width = width = min(WIDEST, max(64, vector_width))
        recurrent, pair = 3 * width // 4, width // 2
        states = 2 * recurrent
        # Encoders have a few huge, nearly constant dimensions, which would drown the others.
        self.register_buffer("centre", torch.zeros(vector_width))
        self.register_buffer("spread", torch.ones(vector_width))
        self.project = nn.Linear(vector_width, width)
        self.forms = nn.Embedding(FORMS, 32)
        self.shapes = nn.Embedding(SHAPES, 32)
        self.unit_hints = nn.Linear(3 * hints, 32)
        self.lstm = BiLSTM(width + 64, recurrent)

        self.emissions = nn.Linear(states, 2 * entities + 1)
        self.crf = CRF(entities)
        self.tags_roles = labels.decoder == "roles"
        if self.tags_roles:
            self.role_emissions = nn.Linear(states, 4 * relations + 1)
            self.role_crf = CRF(2 * relations)

        self.pointer = nn.Linear(states, 2 * _POINTER + 2)
        self.pointer_widths = nn.Embedding(_BUCKETS, 1)
        self.span = nn.Linear(3 * states, width)
        self.span_widths = nn.Embedding(_BUCKETS, width)
        self.span_hints = nn.Linear(hints, width, bias=False)
        self.context = _Context(width, states)
        self.types = nn.Linear(width, entities)

        if relations:
            self.ends = nn.Linear(width, 4 * pair)
            self.between = nn.Linear(states, pair)
            self.distances = nn.Embedding(2 * _BUCKETS + 2, pair)  # before, after, overlapping, same name
            self.pair_hints = nn.Linear(relations, pair, bias=False)
            self.pair = nn.Linear(2 * pair, 2 * relations)
            self.recall = nn.Parameter(torch.ones(2, 1))
            nn.init.constant_(self.pair.bias, -3.0)
        for module in self.modules():
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=0.1)
        with torch.no_grad():  # most text is no entity, and the first steps need not find that out
            self.pointer_widths.weight.copy_(-4 - torch.arange(_BUCKETS)[:, None] / 3)
            self.types.bias.fill_(-2.0)
            self.emissions.bias[0] = 3.0

    def _drop(self, values: Tensor) -> Tensor:
        return drop_channels(values, DROPOUT, self.training)

    def read(self, vectors: Tensor, batch: Batch) -> Tensor:
        """[rows, units, states] from [rows, units, vector width]."""
        scale = self._drop(self.spread.reciprocal().expand(len(vectors), 1, -1))
        standard = (vectors.float() - self.centre) * scale
        with hardware().autocast():
            projected = functional.gelu(self.project(standard))
            extras = self.shapes(batch.surface[..., 1]) + self.unit_hints(batch.unit_hints)
            parts = [projected, self.forms(batch.surface[..., 0]), extras]
            inputs = torch.cat([part.to(projected.dtype) for part in parts], dim=-1)
            states: Tensor = self.lstm(self._drop(inputs), batch.lengths)
        return states.float()

    def point(self, states: Tensor, lengths: Tensor) -> Tensor:
        """[rows, first, last]: a logit for every span, whatever its type."""
        opening, closing, opens, closes = self.pointer(states).split([_POINTER, _POINTER, 1, 1], dim=-1)
        position = torch.arange(states.shape[1], device=states.device)
        widths = position - position[:, None]
        prior = self.pointer_widths.weight[:, 0][_bucket(widths)]
        logits = torch.baddbmm(prior + opens + closes.mT, opening, closing.mT, alpha=_POINTER**-0.5)
        return logits.masked_fill((widths < 0) | (position >= lengths[:, None, None]), IMPOSSIBLE)

    @staticmethod
    def worth_pairing(pointer: Tensor) -> Tensor:
        return pointer > _WORTH_PAIRING

    def describe(self, states: Tensor, batch: Batch, places: Tensor) -> Spans:
        rows = torch.arange(len(states), device=states.device)[:, None]
        first, last = places.unbind(-1)
        keys = span_key(rows, places)
        parts = (
            _pick(states, rows, first),
            _pick(states, rows, last),
            _mean_between(states, rows, first, last + 1),
        )
        with hardware().autocast():
            joined = self.span(torch.cat(parts, dim=-1))
        extras = self.span_widths(_bucket(last - first)) + self.span_hints(batch.span_hints[keys])
        vectors = functional.gelu(joined + extras)
        vectors = vectors + self.context(vectors, places, states, batch.lengths)
        vectors = drop_channels(vectors, SPAN_DROPOUT, self.training)
        sums = functional.pad(batch.surface[..., 0].square().cumsum(1), (1, 0))
        return Spans(places, vectors, self.types(vectors), keys, sums[rows, last + 1] - sums[rows, first])

    def relate(self, states: Tensor, batch: Batch, spans: Spans, pairs: Tensor) -> Tensor:
        """[pairs, 2, relations] logits for [pairs, 3] of row, head and tail.

        The first logit says that the triple holds; the second, that it does if both spans are entities.
        """
        rows, heads, tails = pairs.unbind(-1)
        with hardware().autocast():
            as_head, as_tail = self.ends(spans.vectors).float().chunk(2, dim=-1)
            passage = self.between(states).float()
        head, head_factor = _pick(as_head, rows, heads).chunk(2, dim=-1)
        tail, tail_factor = _pick(as_tail, rows, tails).chunk(2, dim=-1)
        head_first, head_last = spans.places[rows, heads].unbind(-1)
        tail_first, tail_last = spans.places[rows, tails].unbind(-1)
        start, stop = torch.minimum(head_last, tail_last) + 1, torch.maximum(head_first, tail_first)
        distance = _bucket(stop - start) + _BUCKETS * (head_first > tail_first)
        distance = distance.masked_fill(stop < start, 2 * _BUCKETS)  # the spans overlap
        distance = distance.masked_fill(
            spans.names[rows, heads] == spans.names[rows, tails], 2 * _BUCKETS + 1
        )
        hints = batch.pair_hints[pair_key(spans.keys[rows, heads], spans.keys[rows, tails])]
        hidden = head + tail + _mean_between(passage, rows, start, stop)
        hidden = functional.gelu(hidden + self.distances(distance) + self.pair_hints(hints))
        logits: Tensor = self.pair(torch.cat([hidden, head_factor * tail_factor], dim=-1))
        return logits.view(len(pairs), 2, self.relations) + self.recall * hints[:, None]


def likeliest(pointer: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The places and logits of each row's `count` best spans."""
    units = pointer.shape[1]
    logits, index = pointer.flatten(1).topk(min(count, units * units))
    first, last = index // units, index % units
    return torch.stack([first, torch.maximum(first, last)], dim=-1), logits
