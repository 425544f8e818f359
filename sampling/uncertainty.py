"""How unsure a tagger is of each token."""

from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from spanloop.corpus.errors import SpanloopError

Measure = Literal["least-confidence", "entropy", "margin"]


def token_uncertainty(marginals: NDArray[np.floating[Any]], measure: Measure) -> NDArray[np.float32]:
    """Turn tag probabilities [tokens, tags] into scores [tokens]: 0 is certain, higher is less so.

    With p1 and p2 the two largest probabilities, least confidence is 1 - p1 and margin is
    1 - (p1 - p2). Entropy is in nats.
    """
    if measure not in get_args(Measure):
        raise SpanloopError(f"unknown measure {measure!r}; choose from {', '.join(get_args(Measure))}")
    # Marginals that come from a gradient can stray just outside [0, 1].
    probabilities = np.clip(marginals.astype(np.float64), 0, 1)
    if measure == "entropy":
        scores = -(probabilities * np.log(np.where(probabilities > 0, probabilities, 1))).sum(axis=1)
    elif measure == "margin" and probabilities.shape[1] > 1:
        ranked = np.partition(probabilities, -2, axis=1)
        scores = 1 - (ranked[:, -1] - ranked[:, -2])
    else:
        scores = 1 - probabilities.max(axis=1)
    return np.asarray(scores, dtype=np.float32)
