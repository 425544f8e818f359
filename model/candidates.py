"""Run the network on chunks, and gather for a whole text the evidence for each likely span and pair."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from spanloop.model.batches import make_batch, pad, pad_vectors
from spanloop.model.crf import read_tags
from spanloop.model.device import map_batches
from spanloop.model.examples import Example
from spanloop.model.memory import Floats
from spanloop.model.network import IMPOSSIBLE, Network, likeliest
from spanloop.model.units import Chunk, Integers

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


def _role_pairs(roles: list[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    """(head, tail, relation): every head of a relation goes with each of its tails."""
    return [
        (head, tail, head_role // 2)
        for head, (_, _, head_role) in enumerate(roles)
        for tail, (_, _, tail_role) in enumerate(roles)
        if head_role % 2 == 0 and tail_role == head_role + 1
    ]


@torch.no_grad()
def _read_batch(
    network: Network, examples: Sequence[Example], vectors: Sequence[Tensor], given: Sequence[Integers] | None
) -> list[Candidates]:
    batch = make_batch(examples, network.relations)
    states = network.read(pad_vectors(vectors), batch)
    pointer = network.point(states, batch.lengths)
    roles = None
    if given is None and hasattr(network, "role_crf"):
        paths = network.role_crf.best_paths(network.role_emissions(states), batch.lengths)
        roles = [read_tags(path) for path in paths.tolist()]
        given = [np.array(found, dtype=np.int64).reshape(-1, 3)[:, :2] for found in roles]
    if given is None:
        places, logits = likeliest(pointer, 8 + states.shape[1] // 2)
        # Each row has its own limit, so that its neighbours in the batch do not matter.
        beyond = torch.arange(logits.shape[1], device=logits.device) >= 8 + batch.lengths[:, None] // 2
        logits = logits.masked_fill(beyond, IMPOSSIBLE)
        count = int(network.worth_pairing(logits).sum(1).max())
        places, logits = places[:, :count], logits[:, :count]
        kept = network.worth_pairing(logits)
    else:
        places, kept = pad(given), pad([np.ones(len(spans), dtype=bool) for spans in given])
        logits = pointer[torch.arange(len(given), device=places.device)[:, None], *places.unbind(-1)]
    spans = network.describe(states, batch, places)
    posterior = network.crf.posterior(network.emissions(states), batch.lengths)
    from_crf = posterior.span_probabilities(*places.unbind(-1)).logit(_CRF_FLOOR).float()
    evidence = torch.stack([spans.types, logits[..., None].expand_as(from_crf), from_crf], dim=-1)

    pairs = (kept[:, :, None] & kept[:, None, :] & bool(network.relations)).nonzero()
    pair_evidence = states.new_zeros(len(pairs), 2, network.relations)
    for start in range(0, len(pairs), 1 << 15):
        part = slice(start, start + (1 << 15))
        pair_evidence[part] = network.relate(states, batch, spans, pairs[part])
    role_logits = None
    if roles is not None:
        role_posterior = network.role_crf.posterior(network.role_emissions(states), batch.lengths)
        role_logits = role_posterior.span_probabilities(*places.unbind(-1)).logit(1e-6).cpu().numpy()

    marginals, span_places, span_evidence, counts, pair_places, pair_logits = (
        tensor.cpu().numpy()
        for tensor in (posterior.marginals.float(), places, evidence, kept.sum(1), pairs, pair_evidence)
    )
    bounds = np.searchsorted(pair_places[:, 0], np.arange(len(examples) + 1))
    results = []
    for row, example in enumerate(examples):
        own, count = slice(bounds[row], bounds[row + 1]), counts[row]
        if roles is not None and role_logits is not None:
            pair_logits[own] = IMPOSSIBLE
            for head, tail, relation in _role_pairs(roles[row]):
                weaker = min(role_logits[row, head, 2 * relation], role_logits[row, tail, 2 * relation + 1])
                pair_logits[bounds[row] + head * count + tail, :, relation] = weaker
        results.append(
            Candidates(
                example.chunk.offsets,
                marginals[row, : len(example.chunk)],
                span_places[row, :count],
                span_evidence[row, :count],
                pair_places[own, 1:],
                pair_logits[own],
            )
        )
    return results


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
