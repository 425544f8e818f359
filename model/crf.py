"""A BIO-constrained CRF with partial labels, token marginals and span probabilities.

The parameters and the definition of the model are pytorch-crf's. Its recursions are replaced by one scaled
forward-backward pass, which yields the likelihood, its gradient and the marginals from four small
operations a step, and never waits for the device.

Tag 0 is O. Label k has the tags 2k+1 (B) and 2k+2 (I).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torchcrf
from torch import Tensor

from spanloop.model.units import Booleans, Integers

UNKNOWN = -1
NOT_INSIDE = -2  # unknown, but it does not continue the entity before it
_FORBIDDEN = -1e4  # finite, since gradients through -inf are NaN; its exponential is exactly 0
_TINY = 1e-300


def reverse(values: Tensor, lengths: Tensor) -> Tensor:
    """Reverse each row of [rows, steps, width] within its length, and leave the padding at the end."""
    rows, steps, width = values.shape
    position = torch.arange(steps, device=values.device)
    source = torch.where(position < lengths[:, None], lengths[:, None] - 1 - position, position)
    source = source + steps * torch.arange(rows, device=values.device)[:, None]
    return values.reshape(-1, width).index_select(0, source.flatten()).view_as(values)


@dataclass(frozen=True)
class Posterior:
    """The distribution over tag paths, in float64. Padding has zero marginals."""

    log_normaliser: Tensor  # [rows]
    marginals: Tensor  # [rows, steps, tags]
    _transitions: Tensor  # [tags, tags], exponentiated
    _ahead: Tensor  # [rows, steps, tags]: the weight of all paths from the next step on, by their next tag
    _behind: Tensor  # [rows, steps, tags]: _ahead summed over the transitions from each tag

    def transition_counts(self, row_weights: Tensor) -> Tensor:
        sources = self.marginals / self._behind * row_weights[:, None, None]
        return self._transitions * (sources.flatten(0, 1).T @ self._ahead.flatten(0, 1))

    def path_logs(self, paths: Tensor) -> Tensor:
        """[rows, steps]: the log probability of each tag of the [rows, steps] paths, given the tag before."""
        before, after = paths[:, :-1, None], paths[:, 1:, None]
        moves = self._transitions[before, after] * self._ahead[:, :-1].gather(2, after)
        moves = moves / self._behind[:, :-1].gather(2, before)
        first = self.marginals[:, :1].gather(2, paths[:, :1, None])
        return torch.cat([first, moves], dim=1)[..., 0].clamp(_TINY, 1).log()

    def span_probabilities(self, first: Tensor, last: Tensor) -> Tensor:
        """[rows, spans, labels]: the probability that exactly these steps are one entity."""
        transitions, into_inside = self._transitions, self._ahead[..., 2::2]
        after_begin = transitions[1::2, 2::2].diagonal() * into_inside / self._behind[..., 1::2]
        after_inside = transitions[2::2, 2::2].diagonal() * into_inside / self._behind[..., 2::2]
        runs = after_inside.clamp(min=_TINY).log().cumsum(1)

        def at(values: Tensor, steps: Tensor) -> Tensor:
            return values.take_along_dim(steps[..., None], dim=1)

        through = (at(runs, (last - 1).clamp(min=0)) - at(runs, first)).exp()
        longer = at(after_begin, first) * through * (1 - at(after_inside, last))
        rest = torch.where((first == last)[..., None], 1 - at(after_begin, first), longer)
        return (at(self.marginals[..., 1::2], first) * rest).clamp(0, 1)


def _forward_backward(emissions: Tensor, transitions: Tensor, lengths: Tensor) -> Posterior:
    position = torch.arange(emissions.shape[1], device=lengths.device)
    mask = (position < lengths[:, None])[..., None]
    peak = emissions.amax(-1, keepdim=True)
    weights = (emissions - peak).double().exp().masked_fill(~mask, 1.0)
    matrix = transitions.double().exp()
    # Both directions advance together: [steps, 2, rows, tags].
    scaled = torch.stack([weights, reverse(weights, lengths)]).permute(2, 0, 1, 3).contiguous()
    matrices = torch.stack([matrix, matrix.T])
    totals, previous = [], None
    for current in scaled.unbind():
        if previous is not None:
            current.mul_(torch.bmm(previous, matrices))
        totals.append(current.sum(-1, keepdim=True))
        previous = current.div_(totals[-1].clamp_(min=_TINY))
    log_totals = torch.stack(totals)[:, 0].transpose(0, 1).log() + peak
    forward, backward = scaled[:, 0].transpose(0, 1), reverse(scaled[:, 1].transpose(0, 1), lengths)
    ahead = torch.nn.functional.pad((backward * mask)[:, 1:], (0, 0, 0, 1))
    behind = (ahead @ matrix.T).clamp(min=_TINY)
    behind.masked_fill_((position == lengths[:, None] - 1)[..., None], 1.0)
    marginals = torch.nn.functional.normalize(forward * behind * mask, p=1, dim=-1, eps=_TINY)
    return Posterior((log_totals * mask).sum((1, 2)), marginals, matrix, ahead, behind)


class _LogNormaliser(torch.autograd.Function):
    """Its gradients are the expected counts, which the forward-backward pass already has."""

    @staticmethod
    def forward(context: Any, emissions: Tensor, transitions: Tensor, lengths: Tensor) -> Tensor:
        posterior = context.posterior = _forward_backward(emissions, transitions, lengths)
        return posterior.log_normaliser.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        posterior: Posterior = context.posterior
        return posterior.marginals * gradient[:, None, None], posterior.transition_counts(gradient), None


class CRF(torchcrf.CRF):  # type: ignore[misc]
    """All methods take emissions of [rows, steps, tags] and lengths of [rows], none of them 0."""

    inside: Tensor
    forbidden: Tensor

    def __init__(self, labels: int) -> None:
        super().__init__(2 * labels + 1, batch_first=True)
        tags = torch.arange(self.num_tags)
        inside = (tags > 0) & (tags % 2 == 0)
        continues = (tags[:, None] == tags) | (tags[:, None] == tags - 1)
        self.register_buffer("inside", inside, persistent=False)
        self.register_buffer("forbidden", inside & ~continues, persistent=False)

    def _scores(self, emissions: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Emissions with the start and end scores folded in, and the constrained transitions."""
        position = torch.arange(emissions.shape[1], device=lengths.device)[:, None]
        start = self.start_transitions.masked_fill(self.inside, _FORBIDDEN) * (position == 0)
        end = self.end_transitions * (position == lengths[:, None, None] - 1)
        return emissions + start + end, self.transitions.masked_fill(self.forbidden, _FORBIDDEN)

    def partial_log_likelihood(self, emissions: Tensor, tags: Tensor, lengths: Tensor) -> Tensor:
        """[rows]: the log probability of all paths that agree with tags, UNKNOWN and NOT_INSIDE."""
        emissions, transitions = self._scores(emissions, lengths)
        tags = tags[..., None]
        allowed = (tags == torch.arange(self.num_tags, device=tags.device)) | (tags == UNKNOWN)
        allowed |= (tags == NOT_INSIDE) & ~self.inside
        both = torch.cat([emissions.masked_fill(~allowed, _FORBIDDEN), emissions])
        normalisers = _LogNormaliser.apply(both, transitions, lengths.repeat(2))  # type: ignore[no-untyped-call]
        agreeing, every = normalisers.chunk(2)
        difference: Tensor = agreeing - every
        return difference.to(emissions.dtype)

    @torch.no_grad()
    def posterior(self, emissions: Tensor, lengths: Tensor) -> Posterior:
        return _forward_backward(*self._scores(emissions, lengths), lengths)

    @torch.no_grad()
    def best_paths(self, emissions: Tensor, lengths: Tensor) -> Tensor:
        """[rows, steps]: Viterbi's paths, padded with O."""
        emissions, transitions = self._scores(emissions, lengths)
        first, *later = emissions[..., None].unbind(1)  # [rows, tags, 1] each
        best, into = [first], transitions.T
        for step in later:
            best.append((best[-1].mT + into).amax(2, keepdim=True) + step)
        scores, arrivals = torch.stack(best, dim=1)[..., 0].cpu().numpy(), into.cpu().numpy()
        paths = np.zeros(scores.shape[:2], dtype=np.int64)
        for path, own, length in zip(paths, scores, lengths.tolist(), strict=True):
            path[length - 1] = own[length - 1].argmax()
            for position in range(length - 2, -1, -1):
                path[position] = (own[position] + arrivals[path[position + 1]]).argmax()
        return torch.from_numpy(paths).to(lengths.device)


def write_tags(spans: list[tuple[int, int, int]], reviewed: Booleans) -> Integers:
    """Tags for (first, last, label) spans, given which steps were reviewed. Of overlapping spans, the
    longest is written."""
    tags = np.where(reviewed, 0, UNKNOWN)
    for first, last, label in sorted(spans, key=lambda span: (span[0] - span[1], span)):
        if not (tags[first : last + 1] > 0).any():
            tags[first], tags[first + 1 : last + 1] = 2 * label + 1, 2 * label + 2
            if last + 1 < len(tags) and tags[last + 1] == UNKNOWN:
                tags[last + 1] = NOT_INSIDE
    return tags


def read_tags(tags: list[int]) -> list[tuple[int, int, int]]:
    """The (first, last, label) spans of a valid path."""
    spans: list[tuple[int, int, int]] = []
    for step, tag in enumerate(tags):
        if tag > 0 and tag % 2:
            spans.append((step, step, tag // 2))
        elif tag > 0:
            spans[-1] = (spans[-1][0], step, spans[-1][2])
    return spans
