"""Copies of a transformer that share its weights and run only some of its layers."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import Tensor, nn

_given: ContextVar[Tensor | None] = ContextVar("given", default=None)


def partial_copy(
    transformer: Any, layers: nn.ModuleList, probe: Callable[[Any], object], *, run: range, own: bool = False
) -> tuple[Any, nn.ModuleList]:
    """A copy, and its layers, of which those in `run` work. With `own`, these get weights of their own.

    The others keep their places, on which some architectures depend, but pass their input on.
    `probe` runs a transformer on any text.
    """
    private = {id(weight) for index in run for weight in layers[index].parameters()} if own else set()
    shared = {id(weight): weight for weight in transformer.parameters() if id(weight) not in private}
    transformer, layers = copy.deepcopy((transformer, layers), shared)

    # Some architectures' layers return their states, and others a tuple that begins with them.
    outputs: list[Any] = []
    with layers[0].register_forward_hook(lambda layer, inputs, output: outputs.append(output)):
        probe(transformer)
    rest = None if isinstance(outputs[0], Tensor) else [None] * (len(outputs[0]) - 1)

    def idle(states: Tensor, *_: Any, **__: Any) -> Any:
        if (given := _given.get()) is not None:
            states = given
        return states if rest is None else (states, *rest)

    for index, layer in enumerate(layers):
        if index not in run:
            layer.forward = idle
    return transformer, layers


@contextmanager
def idle_layers_give(states: Tensor) -> Iterator[None]:
    """In this thread, idle layers return these states in place of their input."""
    token = _given.set(states)
    try:
        yield
    finally:
        _given.reset(token)
