"""What to ask next: uncertainty measures, window selection and a first batch with no model."""

from spanloop.sampling.coverage import cover
from spanloop.sampling.diversity import diverse_order
from spanloop.sampling.uncertainty import Measure, token_uncertainty
from spanloop.sampling.windows import TokenScores, Window, select_windows

__all__ = [
    "Measure",
    "TokenScores",
    "Window",
    "cover",
    "diverse_order",
    "select_windows",
    "token_uncertainty",
]
