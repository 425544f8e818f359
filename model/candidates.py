"""Run the network on chunks, and gather for a whole text the evidence for each likely span and pair."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from spanloop.corpus.formats.role_tags import HEAD, TAIL, pair_roles
from spanloop.model.batches import make_batch
from spanloop.model.crf import read_tags
from spanloop.model.device import map_batches, on_device, one_thread, pad, pad_vectors
from spanloop.model.encoder import Encoder
from spanloop.model.examples import Example
from spanloop.model.network import IMPOSSIBLE, Network, likeliest
from spanloop.model.units import Booleans, Chunk, Floats, Integers

NEGLIGIBLE = -5.0  # a logit
_PAIRS_AT_ONCE = 1 << 14
_WORTH_THREADS = 512  # units; for fewer, waking a thread takes longer than its share of a step
_CRF_FLOOR = 1e-3  # the CRF cannot express a nested span, so its "no" must not be final


@dataclass(frozen=True)
class Reader:
    """An encoder and its heads. A model has a frozen one and, after full effort, a tuned one too."""

    encoder: Encoder
    network: Network


@dataclass(frozen=True)
class Candidates:
    """For a chunk or a whole text."""

    offsets: Integers  # [units, 2]
    marginals: Floats  # [units, tags]
    path_logs: Floats  # [units]
    spans: Integers  # [spans, 2], first and last unit
    span_evidence: Floats  # [spans, entity labels, 3]: the logits of type, pointer and CRF
    pairs: Integers  # [pairs, 2], head and tail span
    pair_evidence: Floats  # [pairs, 2, relations], as from `Network.relate`

    def gaps(self) -> Integers:
        """[pairs]: the characters between the two spans."""
        ends = self.spans[self.pairs]
        gaps: Integers = self.offsets[ends[..., 0], 0].max(1) - self.offsets[ends[..., 1], 1].min(1)
        return gaps


def _propose(pointer: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """The [rows, spans, 2] places of the likely spans, best first, and how many each row has."""
    places, logits = likeliest(pointer, 8 + pointer.shape[1] // 2)
    # Each row has its own limit, so that its neighbours in the batch do not matter.
    counts = torch.minimum(Network.worth_pairing(logits).sum(1), 8 + lengths // 2)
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


def _mean(tensors: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(tensors)).mean(0)


@torch.inference_mode()
def _read_batch(
    networks: Sequence[Network],
    examples: Sequence[Example],
    vectors: Sequence[Tensor],
    given: Sequence[Integers] | None,
) -> list[Candidates]:
    relations = networks[0].relations
    batch = make_batch(examples, relations)
    readers = [
        (network, network.read(own, batch))
        for network, own in zip(networks, pad_vectors(vectors).chunk(len(networks), dim=-1), strict=True)
    ]
    pointer = _mean(network.point(states, batch.lengths) for network, states in readers)
    pair_evidence = None
    if given is None and networks[-1].tags_roles:
        given, pair_evidence = _read_roles(*readers[-1], batch.lengths)
    if given is None:
        places, counts = _propose(pointer, batch.lengths)
    else:
        places, counts = pad(given), on_device(np.array([len(spans) for spans in given]))
    first, last = places.unbind(-1)
    described = [(network, states, network.describe(states, batch, places)) for network, states in readers]
    tagging = [(network.crf, network.emissions(states)) for network, states in readers]
    posteriors = [crf.posterior(emissions, batch.lengths) for crf, emissions in tagging]
    crf, emissions = tagging[-1]
    path_logs = posteriors[-1].path_logs(crf.best_paths(emissions, batch.lengths)).float().cpu().numpy()
    tags = _mean(posterior.marginals.float() for posterior in posteriors)
    from_crf = _mean(each.span_probabilities(first, last).logit(_CRF_FLOOR).float() for each in posteriors)
    from_pointer = pointer.flatten(1).gather(1, first * pointer.shape[1] + last)[..., None]
    from_types = _mean(spans.types for _, _, spans in described)
    evidence = torch.stack([from_types, from_pointer.expand_as(from_crf), from_crf], dim=-1)

    kept = torch.arange(places.shape[1], device=counts.device) < counts[:, None]
    pairs = (kept[:, :, None] & kept[:, None, :] & bool(relations)).nonzero()
    marginals, span_places, span_evidence, sizes, pair_places = (
        tensor.cpu().numpy() for tensor in (tags, places, evidence, counts, pairs)
    )
    bounds = np.searchsorted(pair_places[:, 0], np.arange(1, len(examples)))
    if pair_evidence is None:
        logits = [
            _mean(network.relate(states, batch, spans, part) for network, states, spans in described)
            for part in pairs.split(_PAIRS_AT_ONCE)
            if len(part)
        ]
        joined = torch.cat([pointer.new_zeros(0, 2, relations), *logits])
        pair_evidence = np.split(joined.cpu().numpy(), bounds)
    results = []
    for row, own_pairs in enumerate(np.split(pair_places, bounds)):
        chunk, plausible = examples[row].chunk, (pair_evidence[row] > NEGLIGIBLE).any((1, 2))
        results.append(
            Candidates(
                chunk.offsets,
                marginals[row, : len(chunk)],
                path_logs[row, : len(chunk)],
                span_places[row, : sizes[row]],
                span_evidence[row, : sizes[row]],
                own_pairs[plausible, 1:],
                pair_evidence[row][plausible],
            )
        )
    return results


def read_chunks(
    networks: Sequence[Network],
    examples: Sequence[Example],
    vectors: Sequence[Tensor],
    given: Sequence[Integers] | None = None,
) -> list[Candidates]:
    """The candidates of each example: its likely spans, or the `given` [spans, 2], and their likely pairs.

    Several networks vote by their mean. Their vectors stand side by side, as from `side_by_side`.
    """

    def read(indices: Sequence[int]) -> list[Candidates]:
        spans = None if given is None else [given[index] for index in indices]
        return _read_batch(networks, [examples[i] for i in indices], [vectors[i] for i in indices], spans)

    lengths = [len(example.chunk) for example in examples]
    with one_thread() if sum(lengths) < _WORTH_THREADS else nullcontext():
        return map_batches(read, range(len(examples)), lengths)


def side_by_side(vectors: Iterable[Sequence[Tensor]]) -> list[Tensor]:
    """Join each chunk's vectors from several encoders."""
    return [torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0] for parts in zip(*vectors, strict=True)]


def _owns(chunks: Sequence[Chunk], index: int, first: Integers, last: Integers) -> Booleans:
    """Whether this chunk has more context around these units of the text than its neighbours have."""

    def margin(index: int) -> Floats:
        if not 0 <= index < len(chunks):
            return np.full(len(first), -np.inf, dtype=np.float32)
        # The text's own ends cut nothing off.
        start = chunks[index].first_unit if index else -np.inf
        end = chunks[index].first_unit + len(chunks[index]) - 1 if index + 1 < len(chunks) else np.inf
        margins: Floats = np.minimum(first - start, end - last).astype(np.float32)
        return margins

    return (margin(index) > margin(index - 1)) & (margin(index) >= margin(index + 1))


def join_chunks(chunks: Sequence[Chunk], parts: Sequence[Candidates]) -> Candidates:
    """Where chunks overlap, the one with most context decides on each unit, span and pair."""
    if len(parts) == 1:
        return parts[0]
    offsets = np.empty((chunks[-1].first_unit + len(chunks[-1]), 2), dtype=np.int64)
    marginals = np.empty((len(offsets), parts[0].marginals.shape[1]), dtype=np.float32)
    path_logs = np.empty(len(offsets), dtype=np.float32)
    spans: dict[tuple[int, ...], Floats] = {}
    pairs: dict[tuple[tuple[int, ...], tuple[int, ...]], Floats] = {}
    for index, (chunk, part) in enumerate(zip(chunks, parts, strict=True)):
        units, places = np.arange(len(chunk)) + chunk.first_unit, part.spans + chunk.first_unit
        own = _owns(chunks, index, units, units)
        offsets[units], marginals[units[own]] = part.offsets, part.marginals[own]
        path_logs[units[own]] = part.path_logs[own]
        keys = list(map(tuple, places.tolist()))
        for span in np.flatnonzero(_owns(chunks, index, places[:, 0], places[:, 1])):
            spans[keys[span]] = part.span_evidence[span]
        ends = places[part.pairs]
        for pair in np.flatnonzero(_owns(chunks, index, ends.min((1, 2)), ends.max((1, 2)))):
            pairs[keys[part.pairs[pair, 0]], keys[part.pairs[pair, 1]]] = part.pair_evidence[pair]
    slots = {key: slot for slot, key in enumerate(spans)}
    kept = [(head, tail) for head, tail in pairs if head in slots and tail in slots]
    return Candidates(
        offsets,
        marginals,
        path_logs,
        np.array(list(spans), dtype=np.int64).reshape(-1, 2),
        _stack(list(spans.values()), like=parts[0].span_evidence),
        np.array([(slots[head], slots[tail]) for head, tail in kept], dtype=np.int64).reshape(-1, 2),
        _stack([pairs[pair] for pair in kept], like=parts[0].pair_evidence),
    )


def _stack(rows: list[Floats], *, like: Floats) -> Floats:
    return np.stack(rows) if rows else like[:0]
