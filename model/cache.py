"""Encoder vectors on disk: a cache that processes share, and a spool for one training run."""

import contextlib
import logging
import math
import os
import tempfile
import uuid
import zlib
from pathlib import Path

import torch
from torch import Tensor

from spanloop.model.errors import ModelError

logger = logging.getLogger(__name__)

DEFAULT_GB = 10
STORED = torch.float16
_SHARDS = 256


def cache_limit() -> int:
    """In bytes."""
    setting = os.environ.get("SPANLOOP_CACHE_GB") or DEFAULT_GB
    with contextlib.suppress(ValueError):
        if 0 <= float(setting) < math.inf:
            return int(float(setting) * 10**9)
    raise ModelError(f"SPANLOOP_CACHE_GB is {setting!r}; give a number of gigabytes, such as 10 or 0.5")


def _to_bytes(vectors: Tensor) -> bytes:
    return vectors.to("cpu", STORED).numpy().tobytes()


def _from_bytes(data: bytes | memoryview, rows: int) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=STORED).view(rows, -1)


class VectorCache:
    """One file for each entry, under a hexadecimal key. The entries used longest ago go first.

    Files appear by renaming and carry a checksum, so no lock is needed. Each shard keeps to its share
    of the limit, and is looked over only when this object has written a sixteenth of that share.
    """

    def __init__(self, folder: Path, *, limit: int | None = None) -> None:
        self.folder = Path(folder) / "vectors"
        self.limit = cache_limit() if limit is None else limit
        self._room: dict[str, int] = {}  # by shard: the bytes that may be written before the next look
        self._warned = False

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key

    def __contains__(self, key: str) -> bool:
        return os.path.exists(self._path(key))  # noqa: PTH110 (this one is False for a forbidden folder)

    def get(self, key: str, rows: int) -> Tensor | None:
        path = self._path(key)
        try:
            data = memoryview(path.read_bytes())
        except OSError:
            return None
        if len(data) <= 4 or zlib.crc32(data[4:]).to_bytes(4) != data[:4]:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return _from_bytes(data[4:], rows)

    def put(self, key: str, vectors: Tensor) -> None:
        path, data = self._path(key), _to_bytes(vectors)
        if len(data) > self.limit // _SHARDS:
            return
        draft = path.with_name(uuid.uuid4().hex)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(zlib.crc32(data).to_bytes(4) + data)
            draft.replace(path)
            self._room[key[:2]] = self._room.get(key[:2], 0) - len(data) - 4
            if self._room[key[:2]] < 0:
                self._trim(path.parent)
        except OSError as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            if not self._warned:
                logger.warning("Vectors are not being cached, so rounds will be slow: %s", error)
                self._warned = True

    def _trim(self, shard: Path) -> None:
        entries = []
        for entry in os.scandir(shard):
            with contextlib.suppress(FileNotFoundError):  # another process was quicker
                status = entry.stat()
                entries.append((status.st_mtime_ns, status.st_size, entry.path))
        share = self.limit // _SHARDS
        self._room[shard.name] = share // 16
        excess = sum(size for _, size, _ in entries) + share // 16 - share
        for _, size, path in sorted(entries):
            if excess <= 0:
                break
            Path(path).unlink(missing_ok=True)
            excess -= size


class VectorSpool:
    """A list of matrices that moves to a nameless file when it grows large."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(max_size=1 << 28)  # noqa: SIM115
        self._places: list[tuple[int, int, int]] = []

    def append(self, vectors: Tensor) -> None:
        position = self._file.seek(0, os.SEEK_END)
        self._places.append((position, self._file.write(_to_bytes(vectors)), len(vectors)))

    def __getitem__(self, index: int) -> Tensor:
        position, size, rows = self._places[index]
        self._file.seek(position)
        return _from_bytes(self._file.read(size), rows)

    def close(self) -> None:
        self._file.close()
