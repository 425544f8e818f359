"""The errors of training and loading."""

from spanloop.corpus import SpanloopError


class ModelError(SpanloopError):
    """A model cannot be trained, saved or loaded."""


class EncoderError(ModelError):
    """A pretrained encoder is missing or unusable."""


class ModelFormatError(ModelError):
    """A model is intact, but another version of spanloop wrote it."""
