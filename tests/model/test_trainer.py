import numpy as np
import pytest
import torch

from spanloop.model.muon import _by_eigenvalues, _by_products, orthogonalise
from spanloop.model.trainer import Plan, Trainer


def test_training_stops_with_the_merit_and_then_takes_in_the_held_out_examples():
    line, seen, merits = torch.nn.Linear(2, 2), [set()], iter([0.1, 0.2, 0.3, 0.3, 0.9])

    def loss(indices):
        seen[-1].update(indices)
        return line(torch.ones(2)).square().sum()

    def merit():
        seen.append(set())
        return next(merits)

    trainer = Trainer(line, loss, [5] * 10, np.random.default_rng(0), rate=0.01)
    trainer.fit(Plan(1, 9, 1, 1), range(8), [8, 9], merit, lambda done, total: None)
    assert seen == [set(range(8))] * 4 + [set(range(10))]


def test_orthogonalising_keeps_the_singular_vectors_and_evens_their_values():
    matrix = torch.randn(40, 16, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.2, 5, 16)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    torch.testing.assert_close(
        left.T @ orthogonalise(matrix).float() @ right.T, torch.eye(16), atol=0.35, rtol=0
    )


@pytest.mark.parametrize("rank", [0, 1, 5, 48])
def test_both_ways_to_orthogonalise_agree(rank):
    generator = torch.Generator().manual_seed(rank)
    matrix = torch.randn(48, rank, generator=generator) @ torch.randn(rank, 120, generator=generator)
    matrix /= matrix.norm() + 1e-7
    torch.testing.assert_close(_by_eigenvalues(matrix), _by_products(matrix), atol=1e-3, rtol=0)
