"""The training loss. Whatever nobody reviewed stays out of it."""

import torch
from torch import Tensor
from torch.nn import functional

from spanloop.model.batches import Answers, Batch
from spanloop.model.network import IMPOSSIBLE, Network, Spans, likeliest

# Relations are the hardest part and have the fewest terms.
PAIR_WEIGHT = 6.0


def _binary(logits: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    return (functional.softplus(torch.where(truth, -logits, logits)) * known).sum()


def _touching(marked: Tensor) -> Tensor:
    """[rows, first, last]: whether a span has any of the [rows, units] marked."""
    seen = marked.cumsum(1)
    return seen[:, None, :] > (seen - marked.long())[:, :, None]


def total_loss(network: Network, vectors: Tensor, batch: Batch, answers: Answers) -> Tensor:
    """Summed over the batch."""
    states = network.read(vectors, batch)
    likelihood = network.crf.partial_log_likelihood(network.emissions(states), answers.tags, batch.lengths)
    loss = -likelihood.sum()
    if network.tags_roles:
        emissions = network.role_emissions(states)
        loss -= network.role_crf.partial_log_likelihood(emissions, answers.role_tags, batch.lengths).sum()

    pointer = network.point(states, batch.lengths)
    rows = torch.arange(len(states), device=states.device)[:, None]
    present = answers.types.any(-1)  # [rows, labelled spans]
    first, last = answers.spans.unbind(-1)
    labelled = torch.zeros_like(pointer).index_put_((rows, first, last), present.float(), accumulate=True) > 0
    touches_tagged = _touching(answers.tagged)
    loss += _binary(pointer, labelled, labelled | touches_tagged)

    # The labelled spans come first, then the model's best mistakes, from which it learns most.
    wrong = pointer.detach().masked_fill(labelled | ~touches_tagged, IMPOSSIBLE)
    places, logits = likeliest(wrong, 4 + states.shape[1] // 16)
    spans = network.describe(states, batch, torch.cat([answers.spans, places], dim=1))
    types = functional.pad(answers.types, (0, 0, 0, places.shape[1]))
    loss += _binary(spans.types, types, torch.cat([present, logits > IMPOSSIBLE], dim=1)[..., None])
    if network.relations:
        paired = torch.cat([present, network.worth_pairing(logits)], dim=1)
        # A wrong span in reviewed text is in no triple, so its pairs are all known.
        refuted = _touching(answers.reviewed)[rows, places[..., 0], places[..., 1]]
        settled = torch.cat([answers.settled, refuted], dim=1)
        loss += PAIR_WEIGHT * _pair_loss(
            network, states, batch, answers, spans, types.any(-1), paired, settled
        )
    return loss


def _pair_loss(
    network: Network,
    states: Tensor,
    batch: Batch,
    answers: Answers,
    spans: Spans,
    true: Tensor,
    paired: Tensor,
    settled: Tensor,
) -> Tensor:
    known = settled[:, :, None] | settled[:, None, :]
    checked = torch.zeros_like(known)
    checked[answers.checked.unbind(-1)] = True
    checked = checked | checked.mT
    known |= checked
    row = torch.arange(len(states), device=states.device)[:, None]
    only_tagged = _touching(answers.tagged & ~answers.reviewed)[row, *spans.places.unbind(-1)]
    unasked = (only_tagged[:, :, None] | only_tagged[:, None, :]) & ~known
    wanted = paired[:, :, None] & paired[:, None, :] & (known | unasked) | checked
    link_rows, link_heads, link_tails, link_labels, bags = answers.links.unbind(-1)
    wanted[link_rows, link_heads, link_tails] = True
    unasked[link_rows, link_heads, link_tails] = False
    pairs = wanted.nonzero()
    rows, heads, tails = pairs.unbind(-1)
    logits = network.relate(states, batch, spans, pairs)

    linked = (wanted.flatten().cumsum(0) - 1).view_as(wanted)[link_rows, link_heads, link_tails]
    both_true = true[rows, heads] & true[rows, tails] | checked[rows, heads, tails]
    negative = (
        torch.stack([torch.ones_like(both_true), both_true], dim=1) & known[rows, heads, tails][:, None]
    )
    negative = negative[..., None].repeat(1, 1, network.relations)
    negative[linked, :, link_labels] = False
    # The odds of a bag are the sum of its links' odds, so any one of them can satisfy it.
    odds = logits[linked, :, link_labels].double().exp()
    bag_logits = odds.new_zeros(answers.bags, 2).index_add(0, bags, odds).log().float()
    # Where only entities were asked for, a triple with a wrong end is false. Such negatives alone would
    # sink all triples, so one between true entities is taken to be as likely as the linker thinks.
    expected = logits[:, 1].detach().sigmoid() * both_true[:, None]
    guessed = functional.binary_cross_entropy_with_logits(logits[:, 0], expected, reduction="none")
    return (
        (functional.softplus(logits) * negative).sum()
        + functional.softplus(-bag_logits).sum()
        + (guessed * unasked[rows, heads, tails][:, None]).sum()
    )
