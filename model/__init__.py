"""The extractor: train it, save it, load it and predict. Importing loads torch, but makes no CUDA call."""

from spanloop.model.analysis import Analysis
from spanloop.model.errors import EncoderError, ModelError, ModelFormatError
from spanloop.model.extractor import Extractor, load
from spanloop.model.training import Effort, train
from spanloop.model.updating import update

__all__ = [
    "Analysis",
    "Effort",
    "EncoderError",
    "Extractor",
    "ModelError",
    "ModelFormatError",
    "load",
    "train",
    "update",
]
