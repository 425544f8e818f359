"""Gradient descent with weight averaging, for any model that gives a loss for some examples."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from spanloop.model.device import hardware, pack, shrinking, split
from spanloop.model.muon import Muon

logger = logging.getLogger(__name__)

BATCH = 16
_BATCH_UNITS = 4096
DECAY = 0.05
_WARM_UP = 10
# An epoch is one pass over the examples, but within these numbers of steps.
_EPOCH_STEPS = (40, 1000)


@dataclass(frozen=True)
class Plan:
    fewest_epochs: int
    most_epochs: int
    blind_epochs: int  # with no validation cut
    patience: int


class Trainer:
    """Trains `module` at `rate`, and any `pretrained` weights outside it at their own.

    `loss` takes indices into `lengths`, and returns the sum of those examples' losses.
    """

    def __init__(
        self,
        module: nn.Module,
        loss: Callable[[Sequence[int]], Tensor],
        lengths: Sequence[int],
        generator: np.random.Generator,
        *,
        rate: float,
        pretrained: Sequence[nn.Parameter] = (),
        pretrained_rate: float = 0.0,
    ) -> None:
        self._module, self._loss, self._lengths, self._generator = module, loss, lengths, generator
        self._weights: list[Tensor] = [*module.parameters(), *pretrained]
        self._average = [weight.detach().clone() for weight in self._weights]
        # Muon suits the matrices inside a network, but not its tables or its narrow inputs and outputs.
        matrices = [
            weight
            for layer in module.modules()
            if not isinstance(layer, nn.Embedding)
            for weight in layer.parameters(recurse=False)
            if weight.dim() == 2
        ]
        widest = max(min(matrix.shape) for matrix in matrices)
        matrices = [matrix for matrix in matrices if 3 * min(matrix.shape) > widest]
        others = [
            weight for weight in module.parameters() if all(weight is not matrix for matrix in matrices)
        ]
        groups = [{"params": others}, {"params": list(pretrained)}]
        self._optimisers = (
            Muon(matrices, weight_decay=DECAY),
            torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=DECAY, fused=True),
        )
        self._rates = rate, rate, pretrained_rate
        self._scaler = torch.amp.GradScaler(hardware().device.type, enabled=hardware().dtype == torch.float16)
        self._batch_size = min(BATCH, max(4, len(lengths) // 32))
        self._steps = 0

    def _batches(self, indices: Sequence[int]) -> Iterator[list[int]]:
        """Endless passes, in batches of about one length."""
        while True:
            jittered = [int(self._lengths[i] * self._generator.uniform(0.9, 1.1)) + 1 for i in indices]
            batches = pack(jittered, tokens=_BATCH_UNITS, size=self._batch_size)
            for batch in self._generator.permutation(len(batches)):
                yield [indices[position] for position in batches[batch]]

    def _forget_gradients(self) -> None:
        for optimiser in self._optimisers:
            optimiser.zero_grad()

    def _gradients(self, batch: Sequence[int], parts: int) -> None:
        self._forget_gradients()
        for part in split(batch, parts):
            self._scaler.scale(self._loss(part) / self._batch_size).backward()

    def _step(self, batch: Sequence[int], pace: float, horizon: int) -> None:
        self._steps += 1
        groups = [group for optimiser in self._optimisers for group in optimiser.param_groups]
        for group, rate in zip(groups, self._rates, strict=True):
            group["lr"] = rate * pace * min(1, self._steps / _WARM_UP)
        shrinking(partial(self._gradients, batch), len(batch))
        for optimiser in self._optimisers:
            self._scaler.unscale_(optimiser)
        # Clipping spreads a float16 overflow to all gradients, so both optimisers must sit it out.
        if nn.utils.clip_grad_norm_(self._weights, 5.0, foreach=True).isfinite():
            for optimiser in self._optimisers:
                self._scaler.step(optimiser)
        self._scaler.update()
        with torch.no_grad():
            torch._foreach_lerp_(self._average, self._weights, 1 / min(horizon, 1 + self._steps / 5))

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        self._swap()
        yield
        self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        # By copying, since cuDNN wants an LSTM's weights to stay where they are.
        for index, weight in enumerate(self._weights):
            current = weight.detach().clone()
            weight.copy_(self._average[index])
            self._average[index] = current

    def fit(
        self,
        plan: Plan,
        training: Sequence[int],
        held_out: Sequence[int],
        merit: Callable[[], float],
        progress: Callable[[int, int], None],
        *,
        absorb: bool = True,
        before_absorbing: Callable[[], None] = lambda: None,
    ) -> None:
        """Train until `merit` stops rising, and leave the averaged weights in the module."""
        one_pass, steps = self._one_pass(training)
        per_pass = math.ceil(one_pass / steps)  # a large corpus still gets whole passes
        fewest = max(plan.fewest_epochs, per_pass)
        most = (plan.most_epochs if held_out else plan.blind_epochs) * math.ceil(per_pass / 2)
        total = (most + 1) * steps
        batches = self._batches(training)
        best, best_epoch, epoch = -math.inf, 0, 0
        while epoch < most and (not held_out or epoch < best_epoch + plan.patience or epoch < fewest):
            self._module.train()
            for batch in islice(batches, steps):
                self._step(batch, 1.0, 2 * steps)
                progress(self._steps, total)
            epoch += 1
            self._module.eval()
            if held_out and (epoch >= fewest - plan.patience or epoch == most):
                with self._averaged():
                    score = merit()
                logger.debug("Epoch %d: merit %.4f", epoch, score)
                if score > best + 0.002:
                    best, best_epoch = score, epoch
        self._swap()
        if absorb:
            self._forget_gradients()
            before_absorbing()
            self.absorb(training, held_out, lambda: progress(min(self._steps, total - 1), total))
        progress(total, total)

    def _one_pass(self, indices: Sequence[int]) -> tuple[int, int]:
        """The steps of one pass over these examples, and of one epoch."""
        count = len(pack([self._lengths[i] for i in indices], tokens=_BATCH_UNITS, size=self._batch_size))
        return count, min(max(count, _EPOCH_STEPS[0]), _EPOCH_STEPS[1])

    def absorb(
        self, training: Sequence[int], held_out: Sequence[int], stepped: Callable[[], None] = lambda: None
    ) -> None:
        """A last, slowing epoch that takes in the held-out examples, so that no label goes unlearned."""
        _, steps = self._one_pass(training)
        last = [
            *self._generator.permutation(training)[: steps * self._batch_size].tolist(),
            *held_out,
            *held_out,
        ]
        self._swap()
        self.slow_down(last, lambda share: stepped(), fewest_steps=steps)

    def slow_down(
        self,
        indices: Sequence[int],
        progress: Callable[[float], None],
        *,
        fewest_steps: int = 2,
        pace: float = 1.0,
    ) -> None:
        """One pass at a rate that falls to nothing. It leaves the averaged weights in the module."""
        count = max(fewest_steps, math.ceil(len(indices) / self._batch_size))
        self._module.train()
        for done, batch in enumerate(islice(self._batches(indices), count)):
            self._step(batch, pace * (1 - done / count), max(fewest_steps, count // 2) // 2)
            progress((done + 1) / count)
        self._swap()
        self._module.eval()
        self._forget_gradients()
