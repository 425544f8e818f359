"""Which part of a large pool a round looks at."""

from collections.abc import Sequence

import numpy as np

from spanloop.loop.pool import PoolText, open_texts


def sample_pool(pool: Sequence[PoolText], size: int, rng: np.random.Generator) -> list[PoolText]:
    items = sorted(open_texts(pool), key=lambda item: not item.waiting)
    if len(items) <= size:
        return items
    # Earlier picks are the best candidates known so far; they get up to half of the places.
    kept = min(sum(bool(item.waiting) for item in items), size // 2)
    drawn = rng.choice(np.arange(kept, len(items)), size - kept, replace=False)
    return items[:kept] + [items[index] for index in sorted(drawn)]
