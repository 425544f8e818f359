"""Encoder vectors on disk: a cache that processes share, and a spool for one training run."""

import contextlib
import logging
import os
import tempfile
import uuid
import zlib
from pathlib import Path

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

DEFAULT_LIMIT = 10 * 10**9
STORED = torch.float16
_SHARDS = 256


def _to_bytes(vectors: Tensor) -> bytes:
    return vectors.to("cpu", STORED).numpy().tobytes()


def _from_bytes(data: bytes | memoryview, rows: int) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=STORED).view(rows, -1)


class VectorCache:
    """One file for each entry, under a hexadecimal key. The entries used longest ago go first.

    Files appear by renaming and carry a checksum, so no lock is needed. Each shard keeps to its share
    of the limit, so a write looks at a small part of the cache only.
    """

    def __init__(self, folder: Path, *, limit: int = DEFAULT_LIMIT) -> None:
        self.folder = Path(folder) / "vectors"
        self.limit = limit
        self._warned = False

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key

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
        draft = path.with_name(uuid.uuid4().hex)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(zlib.crc32(data).to_bytes(4) + data)
            draft.replace(path)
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
        excess = sum(size for _, size, _ in entries) - self.limit // _SHARDS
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
