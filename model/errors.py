"""The errors of training and loading."""

from spanloop.corpus import SpanloopError


class ModelError(SpanloopError):
    """A model cannot be trained, saved or loaded."""


class EncoderError(ModelError):
    """A pretrained encoder is missing or unusable."""
