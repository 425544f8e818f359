"""What running processes have used, from Linux's /proc, and a tiny encoder to run them with."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

from tests.tiny_encoder import build_tiny_encoder


def family(process: int) -> list[Path]:
    folder = Path(f"/proc/{process}")
    found = [folder]
    for thread in folder.glob("task/*"):
        with suppress(FileNotFoundError, ProcessLookupError):  # the thread has just ended
            found += [
                one for child in (thread / "children").read_text().split() for one in family(int(child))
            ]
    return found


def cpu_seconds(processes: Sequence[Path]) -> float:
    ticks = (
        int(n) for one in processes for n in (one / "stat").read_text().rpartition(")")[2].split()[11:13]
    )
    return sum(ticks) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(processes: Sequence[Path]) -> float:
    """Of the largest."""
    peaks = (re.findall(r"VmHWM:\s+(\d+)", (one / "status").read_text()) for one in processes)
    return max(int(n) for peak in peaks for n in peak) / 1024


def tiny_encoder(folder: Path, texts: Sequence[str]) -> Path:
    """Built in another process, which keeps this one small."""
    if not (folder / "model.safetensors").exists():
        with ProcessPoolExecutor(1) as pool:
            pool.submit(build_tiny_encoder, folder, texts).result()
    return folder


def medical_terms(data: Path) -> list[str]:
    lines = (data / "terms" / "thuocl-medical.txt").read_text(encoding="utf-8-sig").splitlines()
    return [line.split()[0] for line in lines if line.strip()]
