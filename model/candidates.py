"""Run the network on chunks, and gather for a whole text the evidence for each likely span and pair."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from spanloop.corpus.formats.role_tags import HEAD, TAIL, pair_roles
from spanloop.model.batches import make_batch
from spanloop.model.crf import read_tags
from spanloop.model.device import map_batches, on_device, pad, pad_vectors
from spanloop.model.examples import Example
from spanloop.model.memory import Floats
from spanloop.model.network import IMPOSSIBLE, Network, likeliest
from spanloop.model.units import Chunk, Integers

_PAIRS_AT_ONCE = 1 << 14
_CRF_FLOOR = 1e-3  # the CRF cannot express a nested span, so its "no" must not be final


@dataclass(frozen=True)
class Candidates:
    """For a chunk or a whole text."""

    offsets: Integers  # [units, 2]
    marginals: Floats  # [units, tags]
    spans: Integers  # [spans, 2], first and last unit
    span_evidence: Floats  # [spans, entity labels, 3]: the logits of type, pointer and CRF
    pairs: Integers  # [pairs, 2], head and tail span
    pair_evidence: Floats  # [pairs, 2, relations], as from `Network.relate`

    def gaps(self) -> Integers:
        """[pairs]: the characters between the two spans."""
        ends = self.spans[self.pairs]
        gaps: Integers = self.offsets[ends[..., 0], 0].max(1) - self.offsets[ends[..., 1], 1].min(1)
        return gaps


def _propose(network: Network, pointer: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """The [rows, spans, 2] places of the likely spans, best first, and how many each row has."""
    places, logits = likeliest(pointer, 8 + pointer.shape[1] // 2)
    # Each row has its own limit, so that its neighbours in the batch do not matter.
    counts = torch.minimum(network.worth_pairing(logits).sum(1), 8 + lengths // 2)
    return places[:, : int(counts.max())], counts


def _read_roles(network: Network, states: Tensor, lengths: Tensor) -> tuple[list[Integers], list[Floats]]:
    """For each row, the role CRF's spans, and evidence for their pairs as the pair scorer would give it."""
    emissions = network.role_emissions(states)
    paths = network.role_crf.best_paths(emissions, lengths).tolist()
    found = [np.array(read_tags(path), dtype=np.int64).reshape(-1, 3) for path in paths]
    first, last, roles = pad(found).unbind(-1)
    probabilities = network.role_crf.posterior(emissions, lengths).span_probabilities(first, last)
    certainty = probabilities.gather(-1, roles[..., None])[..., 0].logit(1e-2).tolist()
    evidence = []
    for spans, logits in zip(found, certainty, strict=True):
        grid = np.full((len(spans), len(spans), 2, network.relations), IMPOSSIBLE, dtype=np.float32)
        for link in pair_roles(f"{role // 2}-{(HEAD, TAIL)[role % 2]}" for role in spans[:, 2]):
            grid[link.head, link.tail, :, int(link.label)] = min(logits[link.head], logits[link.tail])
        evidence.append(grid.reshape(-1, 2, network.relations))
    return [spans[:, :2] for spans in found], evidence


@torch.no_grad()
def _read_batch(
    network: Network, examples: Sequence[Example], vectors: Sequence[Tensor], given: Sequence[Integers] | None
) -> list[Candidates]:
    batch = make_batch(examples, network.relations)
    states = network.read(pad_vectors(vectors), batch)
    pointer = network.point(states, batch.lengths)
    pair_evidence = None
    if given is None and network.tags_roles:
        given, pair_evidence = _read_roles(network, states, batch.lengths)
    if given is None:
        places, counts = _propose(network, pointer, batch.lengths)
    else:
        places, counts = pad(given), on_device(np.array([len(spans) for spans in given]))
    first, last = places.unbind(-1)
    spans = network.describe(states, batch, places)
    posterior = network.crf.posterior(network.emissions(states), batch.lengths)
    from_crf = posterior.span_probabilities(first, last).logit(_CRF_FLOOR).float()
    from_pointer = pointer.flatten(1).gather(1, first * pointer.shape[1] + last)[..., None]
    evidence = torch.stack([spans.types, from_pointer.expand_as(from_crf), from_crf], dim=-1)

    kept = torch.arange(places.shape[1], device=counts.device) < counts[:, None]
    pairs = (kept[:, :, None] & kept[:, None, :] & bool(network.relations)).nonzero()
    marginals, span_places, span_evidence, sizes, pair_places = (
        tensor.cpu().numpy() for tensor in (posterior.marginals.float(), places, evidence, counts, pairs)
    )
    bounds = np.searchsorted(pair_places[:, 0], np.arange(1, len(examples)))
    if pair_evidence is None:
        logits = [
            network.relate(states, batch, spans, part) for part in pairs.split(_PAIRS_AT_ONCE) if len(part)
        ]
        joined = torch.cat([states.new_zeros(0, 2, network.relations), *logits])
        pair_evidence = np.split(joined.cpu().numpy(), bounds)
    return [
        Candidates(
            example.chunk.offsets,
            marginals[row, : len(example.chunk)],
            span_places[row, : sizes[row]],
            span_evidence[row, : sizes[row]],
            own_pairs[:, 1:],
            pair_evidence[row],
        )
        for row, (example, own_pairs) in enumerate(zip(examples, np.split(pair_places, bounds), strict=True))
    ]


def read_chunks(
    network: Network,
    examples: Sequence[Example],
    vectors: Sequence[Tensor],
    given: Sequence[Integers] | None = None,
) -> list[Candidates]:
    """The candidates of each example: its likely spans, or the `given` [spans, 2], and all their pairs."""

    def read(indices: Sequence[int]) -> list[Candidates]:
        spans = None if given is None else [given[index] for index in indices]
        return _read_batch(network, [examples[i] for i in indices], [vectors[i] for i in indices], spans)

    return map_batches(read, range(len(examples)), [len(example.chunk) for example in examples])


def _most_central(keys: Integers, margins: Integers) -> tuple[Integers, Integers]:
    """For each distinct key, the entry with the widest margin; and for each entry, its key's index."""
    order = np.argsort(-margins, kind="stable")
    _, first, inverse = np.unique(keys[order], axis=0, return_index=True, return_inverse=True)
    return order[first], inverse[np.argsort(order)]


def join_chunks(chunks: Sequence[Chunk], parts: Sequence[Candidates]) -> Candidates:
    """Where chunks overlap, each unit, span and pair is taken from the chunk that has most context for it."""
    if len(parts) == 1:
        return parts[0]
    total = chunks[-1].first_unit + len(chunks[-1])
    units, spans, pairs, unit_margins, span_margins, pair_margins = ([] for _ in range(6))
    before = 0
    for chunk, part in zip(chunks, parts, strict=True):
        position = np.arange(len(chunk))
        # The text's own ends cut nothing off.
        left = position + (total if chunk.first_unit == 0 else 0)
        right = position[::-1] + (total if chunk is chunks[-1] else 0)
        units.append(position + chunk.first_unit)
        spans.append(part.spans + chunk.first_unit)
        pairs.append(part.pairs + before)
        unit_margins.append(np.minimum(left, right))
        span_margins.append(unit_margins[-1][part.spans].min(1))
        pair_margins.append(span_margins[-1][part.pairs].min(1))
        before += len(part.spans)
    unit_rows, _ = _most_central(np.concatenate(units), np.concatenate(unit_margins))
    all_spans, margins = np.concatenate(spans), np.concatenate(span_margins)
    span_rows, span_index = _most_central(all_spans, margins)
    all_pairs = span_index[np.concatenate(pairs)]
    pair_rows, _ = _most_central(all_pairs, np.concatenate(pair_margins))
    # A span that only a chunk's edge proposes is most likely the stump of a longer one.
    stump = margins[span_rows] == 0
    span_evidence = np.concatenate([part.span_evidence for part in parts])[span_rows]
    span_evidence[stump] = IMPOSSIBLE
    return Candidates(
        np.concatenate([part.offsets for part in parts])[unit_rows],
        np.concatenate([part.marginals for part in parts])[unit_rows],
        all_spans[span_rows],
        span_evidence,
        all_pairs[pair_rows],
        np.concatenate([part.pair_evidence for part in parts])[pair_rows],
    )
