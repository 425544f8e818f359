"""Muon (Keller Jordan and others, 2024): momentum, with each matrix's update made nearly orthogonal.

Rare directions then advance as quickly as common ones, and the heads learn more in far fewer epochs than
under Adam. torch.optim.Muon always works in bfloat16, which most CPUs only emulate.
"""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor, nn

from spanloop.model.device import hardware

_MOMENTUM = 0.9
STEPS = 5
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315


def _by_products(wide: Tensor) -> Tensor:
    for _ in range(STEPS):
        gram = wide @ wide.T
        wide = torch.addmm(
            wide, torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC), wide, beta=_LINEAR
        )
    return wide


def _by_eigenvalues(wide: Tensor) -> Tensor:
    """The same steps, taken on the squared singular values alone. In float32 that halves a CPU's work."""
    squares, axes = torch.linalg.eigh(wide @ wide.T)
    gains = torch.ones_like(squares)
    for _ in range(STEPS):
        now = squares.clamp(min=0) * gains**2
        gains *= _LINEAR + _CUBIC * now + _QUINTIC * now**2
    result: Tensor = (axes * gains) @ axes.T @ wide
    return result


def orthogonalise(matrix: Tensor) -> Tensor:
    """Move all singular values near 1, by Newton-Schulz steps with Muon's published coefficients."""
    tall = matrix.shape[0] > matrix.shape[1]
    wide = matrix.T if tall else matrix
    wide = (wide / (wide.norm() + 1e-7)).to(hardware().dtype).contiguous()
    result: Tensor | None = None
    if wide.dtype == torch.float32 and wide.is_cpu:
        # LAPACK may give up on a matrix of low rank.
        with suppress(torch.linalg.LinAlgError):  # type: ignore[attr-defined]
            result = _by_eigenvalues(wide)
    result = _by_products(wide) if result is None else result
    return result.T if tall else result


class Muon(torch.optim.Optimizer):
    """Updates have about the size of AdamW's, so the two can share a learning rate."""

    def __init__(self, matrices: Sequence[nn.Parameter], *, weight_decay: float) -> None:
        super().__init__([{"params": matrices}], {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            if matrix.grad is not None:
                if not self.state[matrix]:
                    self.state[matrix]["momentum"] = torch.zeros_like(matrix)
                momentum = self.state[matrix]["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM)
                update = orthogonalise(matrix.grad.lerp(momentum, _MOMENTUM))
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.add_(update, alpha=-0.2 * group["lr"] * max(matrix.shape) ** 0.5)
