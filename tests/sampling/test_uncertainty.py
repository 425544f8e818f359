import math

import numpy as np
import pytest

from spanloop.corpus import SpanloopError
from spanloop.sampling import token_uncertainty

MARGINALS = np.array([[1, 0, 0], [0.2, 0.5, 0.3], [0.5, 0, 0.5], [-1e-7, 1 + 1e-7, 0]], dtype=np.float32)
EXPECTED = {
    "least-confidence": [0, 0.5, 0.5, 0],
    "margin": [0, 0.8, 1, 0],
    "entropy": [0, -sum(p * math.log(p) for p in (0.2, 0.5, 0.3)), math.log(2), 0],
}


@pytest.mark.parametrize("measure", EXPECTED)
def test_each_measure(measure):
    assert token_uncertainty(MARGINALS, measure).tolist() == pytest.approx(EXPECTED[measure])
    assert token_uncertainty(np.empty((0, 3)), measure).tolist() == []
    assert token_uncertainty(np.ones((2, 1)), measure).tolist() == [0, 0]


def test_an_unknown_measure_is_named():
    with pytest.raises(SpanloopError, match=r"'variance'.*entropy"):
        token_uncertainty(MARGINALS, "variance")
