"""The CRF against the enumeration of every path, and against pytorch-crf's own recursions."""

from itertools import product

import numpy as np
import torch
import torchcrf
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from spanloop.model.crf import CRF, NOT_INSIDE, UNKNOWN, read_tags, write_tags

cases = given(
    seed=st.integers(0, 10_000),
    labels=st.integers(1, 2),
    lengths=st.lists(st.integers(1, 4), min_size=1, max_size=3),
    scale=st.sampled_from([0.1, 2.0, 30.0]),
)
quick = settings(derandomize=True, deadline=None, max_examples=30)


def make(seed, labels, lengths, scale):
    torch.manual_seed(seed)
    crf = CRF(labels).double()
    for weight in crf.parameters():
        torch.nn.init.normal_(weight)
    emissions = torch.randn(len(lengths), max(lengths) + seed % 2, crf.num_tags, dtype=torch.float64) * scale
    return crf, emissions.requires_grad_(), torch.tensor(lengths)


def is_inside(tag):
    return tag > 0 and tag % 2 == 0


def enumerate_paths(crf, emissions, length):
    """Every valid path, and its log probability."""
    paths = [
        path
        for path in product(range(crf.num_tags), repeat=length)
        if all(
            not is_inside(tag) or before in (tag, tag - 1)
            for before, tag in zip((0, *path), path, strict=False)
        )
    ]
    tags = torch.tensor(paths)
    scores = crf.start_transitions[tags[:, 0]] + crf.end_transitions[tags[:, -1]]
    scores = (
        scores
        + emissions[torch.arange(length), tags].sum(1)
        + crf.transitions[tags[:, :-1], tags[:, 1:]].sum(1)
    )
    return paths, scores.log_softmax(0)


def agrees(path, partial):
    return all(
        known in (tag, UNKNOWN) or (known == NOT_INSIDE and not is_inside(tag))
        for tag, known in zip(path, partial, strict=True)
    )


@quick
@cases
def test_partial_likelihood_and_its_gradients(seed, labels, lengths, scale):
    crf, emissions, length_tensor = make(seed, labels, lengths, scale)
    random = np.random.default_rng(seed)
    tags, expected = torch.zeros(emissions.shape[:2], dtype=torch.long), []
    for row, length in enumerate(lengths):
        paths, logs = enumerate_paths(crf, emissions[row], length)
        truth = paths[random.integers(len(paths))]
        partial = [random.choice([tag, UNKNOWN, UNKNOWN if is_inside(tag) else NOT_INSIDE]) for tag in truth]
        tags[row, :length] = torch.tensor(partial)
        expected.append(logs[[agrees(path, partial) for path in paths]].logsumexp(0))
    actual, expected = crf.partial_log_likelihood(emissions, tags, length_tensor), torch.stack(expected)
    assert_close(actual, expected)
    inputs, weights = [emissions, *crf.parameters()], torch.randn(len(lengths), dtype=torch.float64)
    assert_close(
        torch.autograd.grad(actual @ weights, inputs), torch.autograd.grad(expected @ weights, inputs)
    )


@quick
@cases
def test_marginals_span_probabilities_and_decoding(seed, labels, lengths, scale):
    crf, emissions, length_tensor = make(seed, labels, lengths, scale)
    posterior, best = crf.posterior(emissions, length_tensor), crf.best_paths(emissions, length_tensor)
    first, last = torch.triu_indices(max(lengths), max(lengths))[:, None].expand(-1, len(lengths), -1)
    spans = posterior.span_probabilities(first, last)
    for row, length in enumerate(lengths):
        paths, logs = enumerate_paths(crf, emissions[row], length)
        marginals = torch.zeros_like(emissions[row])
        by_span = torch.zeros(max(lengths), max(lengths), labels, dtype=torch.float64)
        for path, probability in zip(paths, logs.detach().exp(), strict=True):
            marginals[range(length), path] += probability
            for span in read_tags(list(path)):
                by_span[span] += probability
        assert_close(posterior.marginals[row], marginals)
        within = last[row] < length
        assert_close(spans[row][within], by_span[first[row], last[row]][within])
        assert best[row].tolist() == [*paths[logs.argmax()], *[0] * (emissions.shape[1] - length)]


def test_long_rows_agree_with_pytorch_crf():
    crf, emissions, lengths = make(0, 3, [500, 37], 10.0)
    stock = torchcrf.CRF(crf.num_tags, batch_first=True).double()
    stock.load_state_dict(crf.state_dict())
    with torch.no_grad():
        for before, tag in product(range(7), (2, 4, 6)):
            stock.start_transitions[tag] = -1e4
            if before not in (tag, tag - 1):
                stock.transitions[before, tag] = -1e4
    mask = torch.arange(500) < lengths[:, None]
    paths = crf.best_paths(emissions, lengths)
    assert [path[:length] for path, length in zip(paths.tolist(), lengths, strict=True)] == stock.decode(
        emissions, mask
    )
    assert_close(crf.partial_log_likelihood(emissions, paths, lengths), stock(emissions, paths, mask, "none"))


def test_unreviewed_steps_stay_unknown_and_the_longest_span_wins():
    reviewed = np.array([True, True, True, False, False, False, False])
    tags = write_tags([(1, 1, 0), (1, 2, 1), (4, 4, 0)], reviewed)
    assert tags.tolist() == [0, 3, 4, NOT_INSIDE, 1, NOT_INSIDE, UNKNOWN]


@quick
@cases
def test_path_logs_sum_to_the_probability_of_the_best_path(seed, labels, lengths, scale):
    crf, emissions, length_tensor = make(seed, labels, lengths, scale)
    logs = crf.posterior(emissions, length_tensor).path_logs(crf.best_paths(emissions, length_tensor))
    for row, length in enumerate(lengths):
        assert_close(logs[row, :length].sum(), enumerate_paths(crf, emissions[row], length)[1].max())
