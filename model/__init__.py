"""The extractor: train it, save it, load it and predict. Importing loads torch, but makes no CUDA call."""

from spanloop.model.errors import EncoderError, ModelError, ModelFormatError
from spanloop.model.extractor import Analysis, Extractor, load
from spanloop.model.training import Effort, train

__all__ = [
    "Analysis",
    "Effort",
    "EncoderError",
    "Extractor",
    "ModelError",
    "ModelFormatError",
    "load",
    "train",
]
