"""A simulation's folder. Answers follow from the questions, so those are all that a resumed run needs."""

import shutil
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from spanloop.corpus import SpanloopError
from spanloop.loop.asks import Ask
from spanloop.loop.learning import Lineage

Point = dict[str, Any]  # one line of curve.jsonl


class SimulationError(SpanloopError):
    """A simulation cannot start, or go on."""


class Checkpoint(BaseModel):
    inputs: str  # a digest of the files and the plan
    asks: list[Ask] = []
    points: list[Point] = []
    lineage: Lineage | None = None
    is_finished: bool = False


def replace_file(path: Path, content: str) -> None:
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(content, encoding="utf-8")
    draft.replace(path)


def model_path(folder: Path, number: int) -> Path:
    return folder / "state" / f"model-{number}"


def open_checkpoint(folder: Path, inputs: str) -> Checkpoint:
    path = folder / "state" / "checkpoint.json"
    remedy = "name a new or empty folder with --out"
    if not path.exists():
        if foreign := {entry.name for entry in folder.iterdir()} - {"state", ".DS_Store"}:
            raise SimulationError(f"{folder} holds {min(foreign)}, and no simulation to resume; {remedy}")
        return Checkpoint(inputs=inputs)
    try:
        checkpoint = Checkpoint.model_validate_json(path.read_bytes())
    except ValidationError:
        raise SimulationError(f"{path} is damaged; {remedy}") from None
    if checkpoint.inputs != inputs:
        raise SimulationError(
            f"{folder} holds a simulation with other files or options; give those, or {remedy}"
        )
    return checkpoint


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    replace_file(folder / "state" / "checkpoint.json", checkpoint.model_dump_json())
    for old in (folder / "state").glob("model-[0-9]*"):
        if old != model_path(folder, len(checkpoint.points) - 1):
            shutil.rmtree(old)
