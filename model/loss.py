"""The training loss. Whatever nobody was asked stays out of it."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from spanloop.model.batches import Answers, Batch
from spanloop.model.network import IMPOSSIBLE, Network, Spans, likeliest

# Relations are the hardest part and have the fewest terms.
PAIR_WEIGHT = 6.0


@dataclass(frozen=True)
class _Standing:
    """What the labels say of each span, as [rows, spans]."""

    true: Tensor
    paired: Tensor  # likely enough to be scored in pairs
    settled: Tensor  # all of its relations are known
    unread: Tensor  # the model's guess in a window's context, which may be right or wrong
    chance: Tensor  # that it is an entity: the model's if it is unread, and otherwise 1 or 0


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

    def guesses(allowed: Tensor) -> tuple[Tensor, Tensor]:
        return likeliest(
            pointer.detach().masked_fill(labelled | ~allowed, IMPOSSIBLE), 4 + states.shape[1] // 16
        )

    # The labelled spans come first, then the model's best mistakes, from which it learns most.
    found = [guesses(touches_tagged)]
    if answers.has_context and network.relations:
        found.append(guesses(~touches_tagged & answers.reviewed.any(1)[:, None, None]))
    places, logits = (torch.cat(parts, dim=1) for parts in zip(*found, strict=True))
    at, before = (rows, *places.unbind(-1)), (present.shape[1], 0)
    spans = network.describe(states, batch, torch.cat([answers.spans, places], dim=1))
    types = functional.pad(answers.types, (0, 0, 0, places.shape[1]))
    wrong = (logits > IMPOSSIBLE) & touches_tagged[at]
    loss += _binary(spans.types, types, torch.cat([present, wrong], dim=1)[..., None])
    if network.relations:
        true, unread = types.any(-1), functional.pad(~touches_tagged[at], before)
        believed = (functional.pad(pointer[at], before) + spans.types.amax(-1)) / 2
        standing = _Standing(
            true,
            torch.cat([present, network.worth_pairing(logits)], dim=1),
            # A wrong span in reviewed text is in no triple, so its pairs are all known.
            torch.cat([answers.settled, _touching(answers.reviewed)[at]], dim=1),
            unread,
            torch.where(unread, believed.sigmoid(), true),
        )
        loss += PAIR_WEIGHT * _pair_loss(network, states, batch, answers, spans, standing)
    return loss


def _either(marked: Tensor) -> Tensor:
    """[rows, heads, tails] from [rows, spans]."""
    return marked[:, :, None] | marked[:, None, :]


def _pair_loss(
    network: Network, states: Tensor, batch: Batch, answers: Answers, spans: Spans, standing: _Standing
) -> Tensor:
    true, paired, unread = standing.true, standing.paired, _either(standing.unread)
    known = _either(standing.settled)
    checked = torch.zeros_like(known)
    checked[answers.checked.unbind(-1)] = True
    checked = checked | checked.mT
    known |= checked
    row = torch.arange(len(states), device=states.device)[:, None]
    only_tagged = _touching(answers.tagged & ~answers.reviewed)[row, *spans.places.unbind(-1)]
    unasked = _either(only_tagged) & ~known & ~unread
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
    # A guess in the context that the annotator did not link to is no entity, or else is not linked. The
    # surer the linker is that it would be, the more this teaches the tagger.
    both = standing.chance[rows, heads] * standing.chance[rows, tails] * unread[rows, heads, tails]
    unseen = (both[:, None] * logits[:, 1].sigmoid()).clamp(max=0.999)
    return (
        (functional.softplus(logits) * negative).sum()
        - torch.log1p(-unseen).sum()
        + functional.softplus(-bag_logits).sum()
        + (guessed * unasked[rows, heads, tails][:, None]).sum()
    )
