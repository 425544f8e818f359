"""Models on disk: JSON and safetensors, and never a pickle."""

import json
import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from spanloop.model.candidates import Reader
from spanloop.model.decoding import Calibration
from spanloop.model.device import hardware
from spanloop.model.encoder import load_encoder
from spanloop.model.errors import ModelError, ModelFormatError
from spanloop.model.labels import Labels
from spanloop.model.memory import Counts, Memory
from spanloop.model.network import Network

FORMAT = 1
_MANIFEST, _MEMORY, _LAYERS = "spanloop.json", "memory.json", "layers.safetensors"
_MIDPOINT = "midpoint.safetensors"
_HEADS = ("heads.safetensors", "tuned-heads.safetensors")


@dataclass(frozen=True)
class Midpoint:
    """The heads before they learned the validation texts: where an update starts."""

    network: Network
    learned: frozenset[int]  # the hashes of the texts that they have learned


Parts = tuple[list[Reader], Memory, Calibration, Midpoint | None]


class _Manifest(BaseModel):
    format: int
    encoder: str
    encoder_fingerprint: str
    tuned_from: int | None
    labels: Labels
    calibration: Calibration


class _StoredMemory(BaseModel):
    names: list[str]
    checked: list[tuple[int, int]]
    columns: list[tuple[tuple[int, int], int]]
    triples: list[tuple[tuple[int, int, int], int]]


def check_destination(path: Path) -> None:
    """Refuse a place where saving would destroy anything but a model."""
    parent = next((folder for folder in path.resolve().parents if folder.exists()), path)
    if os.path.ismount(path) or not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise ModelError(
            f"{path} cannot be created or replaced; name a folder inside one that you can write to"
        )
    if not path.exists():
        return
    if not path.is_dir():
        raise ModelError(f"{path} is a file; a model needs a new or empty folder")
    names = {entry.name for entry in path.iterdir()} - {".DS_Store"}
    foreign = names - {_MANIFEST, _MEMORY, *_HEADS, _LAYERS, _MIDPOINT} if _MANIFEST in names else names
    if foreign:
        raise ModelError(
            f"{path} holds {min(foreign)}, which is no part of a spanloop model; give a new or empty folder"
        )


def _weights(module: nn.Module, **others: Tensor) -> bytes:
    return save({name: tensor.to("cpu", copy=True) for name, tensor in module.state_dict().items()} | others)


def write_folder(
    path: Path, readers: Sequence[Reader], memory: Memory, calibration: Calibration, midpoint: Midpoint | None
) -> None:
    encoder = readers[-1].encoder
    path = path.resolve()
    check_destination(path)
    manifest = _Manifest(
        format=FORMAT,
        encoder=encoder.name,
        encoder_fingerprint=encoder.fingerprint,
        tuned_from=encoder.tuned_from,
        labels=memory.labels,
        calibration=calibration,
    )
    counts = {name: list(counter.items()) for name, counter in vars(memory.counts).items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".spanloop-") as scratch:
        draft, old = Path(scratch, "new"), Path(scratch, "old")
        draft.mkdir()
        (draft / _MANIFEST).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
        stored = _StoredMemory.model_validate({"names": memory.names, **counts})
        (draft / _MEMORY).write_text(stored.model_dump_json(), encoding="utf-8")
        for name, reader in zip(_HEADS, readers, strict=False):
            (draft / name).write_bytes(_weights(reader.network))
        if encoder.tuned_from is not None:
            (draft / _LAYERS).write_bytes(_weights(encoder.layers[encoder.tuned_from :]))
        if midpoint:
            learned = torch.tensor(sorted(midpoint.learned))
            (draft / _MIDPOINT).write_bytes(_weights(midpoint.network, learned=learned))
        try:
            if path.exists():
                draft.chmod(path.stat().st_mode)
                path.rename(old)
            draft.rename(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)


def read_folder(path: Path, encoder_name: str | None) -> Parts:
    if not (path / _MANIFEST).is_file():
        raise ModelError(f"{path} has no {_MANIFEST}; give a folder that `spanloop train` wrote")
    try:
        return _read(path, encoder_name)
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError) as error:
        reason = str(error).partition("\n")[0]
        raise ModelError(f"the model in {path} is damaged ({reason}); copy or train it again") from error


def _read(path: Path, encoder_name: str | None) -> Parts:
    fields = json.loads((path / _MANIFEST).read_bytes())
    if fields["format"] != FORMAT:
        raise ModelFormatError(
            f"the model in {path} has format {fields['format']!r}, and this spanloop reads format {FORMAT}; "
            "use the version that wrote it, or train it again"
        )
    manifest = _Manifest.model_validate(fields)
    stored = _StoredMemory.model_validate_json((path / _MEMORY).read_bytes())
    if encoder_name is None and Path(manifest.encoder).is_absolute() and not Path(manifest.encoder).exists():
        raise ModelError(f"the model's encoder was in {manifest.encoder}; name its new place with --encoder")
    encoder = load_encoder(encoder_name or manifest.encoder)
    if encoder.fingerprint != manifest.encoder_fingerprint:
        raise ModelError(
            f"the encoder {encoder.name} has changed since the model in {path} was trained; "
            "restore the encoder, or train again"
        )
    encoders = [encoder]
    if manifest.tuned_from is not None:
        encoders.append(encoder.fork())
        encoders[-1].layers[manifest.tuned_from :].load_state_dict(load((path / _LAYERS).read_bytes()))
    readers = []
    for name, own in zip(_HEADS, encoders, strict=False):
        network = Network(own.width, manifest.labels)
        network.load_state_dict(load((path / name).read_bytes()))
        readers.append(Reader(own, network.to(hardware().device)))
    counts = Counts(
        Counter(dict(stored.checked)), Counter(dict(stored.columns)), Counter(dict(stored.triples))
    )
    memory = Memory(manifest.labels, stored.names, counts)
    midpoint = None
    if (path / _MIDPOINT).exists():
        weights, network = load((path / _MIDPOINT).read_bytes()), Network(encoder.width, manifest.labels)
        midpoint = Midpoint(network.to(hardware().device), frozenset(weights.pop("learned").tolist()))
        network.load_state_dict(weights)
    return readers, memory, manifest.calibration, midpoint
