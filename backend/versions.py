"""Which of a project's models serves, and which are kept on disk. Nothing here waits for a job."""

import shutil
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from filelock import FileLock

from spanloop.backend.state import ModelRecord, ProjectState, Status, write_atomically
from spanloop.corpus import SpanloopError
from spanloop.loop.learning import Lineage

# How many models that passed the gate stay, to roll back to.
RECENT = 5
LINEAGE = "lineage.json"


class VersionError(SpanloopError):
    """The model that was asked for cannot serve."""


def lineage_in(folder: Path) -> Lineage | None:
    with suppress(OSError, ValueError):
        return Lineage.model_validate_json((folder / LINEAGE).read_bytes())
    return None


@lru_cache(maxsize=4)
def taught_terms(folder: Path) -> frozenset[str]:
    """What the model in this folder, which never changes, was trained on."""
    lineage = lineage_in(folder)
    return lineage.terms if lineage else frozenset()


def _choosing(state: ProjectState) -> FileLock:
    """So that no model is pruned as it is pinned."""
    return FileLock(state.folder / "models.lock")


def kept(state: ProjectState) -> list[str]:
    """The versions that can be pinned, oldest first."""
    return [one.version for one in state.status().history if state.model_path(one.version).is_dir()]


def pin(state: ProjectState, version: str) -> ModelRecord:
    """Serve this model, even one that the gate refused, until it is unpinned. Training goes on."""
    with _choosing(state):
        if version not in (versions := kept(state)):
            remedy = f"Choose from {', '.join(versions)}." if versions else "It has trained none yet."
            raise VersionError(f"Project {state.project_id} keeps no model {version!r:.60}. {remedy}")
        write_atomically(state.pin_path, version)
    state.request("check")
    return next(record for record in state.status().history if record.version == version)


def unpin(state: ProjectState) -> ModelRecord | None:
    """Serve the latest model that passed the gate again, and return it."""
    state.pin_path.unlink(missing_ok=True)
    state.request("check")
    return state.status().model


def roll_back(state: ProjectState) -> ModelRecord:
    """Pin the model that passed the gate before the one in service."""
    status, versions = state.status(), kept(state)
    earlier = takewhile(lambda one: status.model and one.version != status.model.version, status.history)
    for record in reversed(list(earlier)):
        if not record.refused and record.version in versions:
            return pin(state, record.version)
    raise VersionError(
        f"Project {state.project_id} keeps no earlier model to go back to. "
        f"`spanloop models list --project {state.project_id}` shows those that can be pinned."
    )


def prune(state: ProjectState, status: Status) -> None:
    """Keep the recent models, the latest even if refused, and the pinned one. Half-written ones go too."""
    with _choosing(state):
        state.follow_pin(status)
        wanted = {
            one.version for one in (*status.passed[-RECENT:], *status.history[-1:], status.model) if one
        }
        for path in state.folder.glob("models/*"):
            if path.name not in wanted:
                shutil.rmtree(path, ignore_errors=True)
    # Every call from Label Studio reads the status, so its history stays short of detail.
    for record in status.history:
        if record.held_out and record.version not in wanted:
            record.held_out.entities.per_label = record.held_out.triples.per_label = {}
