"""On the PYTHONPATH of a backend under test: freezes its job at a chosen stage, to be killed or continued.

The test writes the stage to PAUSE_FOLDER/stage, and finds the job's process id in PAUSE_FOLDER/paused.
PAUSE_FOLDER/job always holds the id of the latest job.
"""

import json
import os
import signal
import sys
from pathlib import Path

FOLDER = Path(os.environ["PAUSE_FOLDER"])


def has_reached(stage, source, target):
    if stage == "saving":  # The model is written, and about to be moved into place.
        return target.parent.name == "models"
    if stage == "shard":  # A worker has scored it, and is about to hand it in.
        return target.suffix == ".npz"
    return target.name == "status.json" and json.loads(source.read_text())["activity"].startswith(stage)


def watch(event, arguments):
    if event != "os.rename":
        return
    source, target = (Path(os.fsdecode(path)) for path in arguments[:2])
    if target.name == "status.json":
        (FOLDER / "job").write_text(str(os.getpid()))
    if (FOLDER / "stage").exists() and has_reached((FOLDER / "stage").read_text(), source, target):
        (FOLDER / "stage").unlink()
        (FOLDER / "paused").write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGSTOP)


sys.addaudithook(watch)
