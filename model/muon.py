"""Muon (Keller Jordan and others, 2024): momentum, with each matrix's update made nearly orthogonal.

Rare directions then advance as quickly as common ones, and the heads learn more in far fewer epochs than
under Adam. torch.optim.Muon always works in bfloat16, which most CPUs only emulate.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from spanloop.model.device import hardware

_MOMENTUM = 0.9
STEPS = 5


def orthogonalise(matrix: Tensor) -> Tensor:
    """Move all singular values near 1, by Newton-Schulz steps with Muon's published coefficients."""
    tall = matrix.shape[0] > matrix.shape[1]
    wide = matrix.T if tall else matrix
    wide = (wide / (wide.norm() + 1e-7)).to(hardware().dtype).contiguous()
    for _ in range(STEPS):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), wide, beta=3.4445)
    return wide.T if tall else wide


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
