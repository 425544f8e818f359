"""A project's folder: what the server, its jobs and the commands tell each other."""

import json
import random
import re
from datetime import datetime
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Literal, Self, TypeVar, get_args

from filelock import FileLock, Timeout
from pydantic import BaseModel

from spanloop.backend.labeling import LabelingConfig, parse_config
from spanloop.backend.settings import PROJECT_UID as PROJECT_UID
from spanloop.backend.settings import ProjectOptions
from spanloop.corpus import SpanloopError
from spanloop.loop.cost import Cost
from spanloop.loop.held_out import HeldOutScore

FORMAT_VERSION = 1
VERSION_PREFIX = "spanloop-"
WEBHOOK_HEADER = "X-Spanloop-Secret"
_RESERVED_BYTES = 256 * 1024

# What a job can be asked for, beyond reading changes and starting a round if one is due:
# check: nothing more. link: look at the project's settings again.
# catch-up: train if any label changed. repair: train if the model cannot be loaded. train: in any case.
# review: look for label errors with models that have not seen the labels.
Request = Literal["check", "link", "catch-up", "repair", "train", "review"]

Record = TypeVar("Record", bound=BaseModel)


class StateError(SpanloopError):
    """The data folder cannot be used."""


class Registration(BaseModel):
    """What the server knows of a project. Only the server writes it."""

    label_config: str
    options: ProjectOptions = ProjectOptions()
    # From Label Studio's setup request, and only where LABEL_STUDIO_URL is not set.
    hostname: str | None = None
    access_token: str | None = None
    webhook_secret: str | None = None
    # True under label-studio-ml's own server, which reports versions of its own.
    hosted: bool = False


class ModelRecord(BaseModel):
    version: str
    encoder: str
    trained_at: datetime
    annotations: int
    # What it learned from: the characters that people checked, and their answered tasks. Held-out ones aside.
    characters: int = 0
    tasks: int = 0
    held_out: HeldOutScore | None = None
    # The share of its predictions, on a fixed sample of texts, that differ from the previous model's.
    changed: float | None = None
    # Why the gate kept it out of service.
    refused: str | None = None


class FittedCost(BaseModel):
    """See `loop.cost`."""

    context: float = Cost.context
    task: float = Cost.task
    timings: int = 0


class Link(BaseModel):
    """How a project in Label Studio is tied to this backend."""

    # The backend's title, which rank predictions must carry. None while the project is not connected.
    rank_tag: str | None = None
    hosted_backend: int | None = None
    # The project's settings before spanloop changed them.
    settings_before: dict[str, str] = {}
    # The tasks that were last ranked in this project, and under which tag.
    ranked: list[int] = []
    ranked_under: str | None = None
    overlap: int = 1


class Companion(Link):
    project_id: int


class Preannotation(BaseModel):
    """How far an order to pre-annotate has got, in tasks."""

    order: str
    last_task: int = 0
    done: int = 0
    total: int = 0
    added: int = 0  # the others had this version's prediction already, or were refused by Label Studio
    refused: int = 0
    version: str = ""


class Status(Link):
    """What the jobs know of a project. Only the holder of the project's lock writes it."""

    title: str = ""
    companion: Companion | None = None
    # The model in service. The latest in `history` may have been refused, or another may be pinned.
    model: ModelRecord | None = None
    history: list[ModelRecord] = []
    pinned: str | None = None
    cost: FittedCost = FittedCost()
    held_out_texts: int = 0  # those that have been answered
    rounds: int = 0
    # The time of the last import, and whether it may still be under way.
    rank_tick: int = 0
    importing: bool = False
    # Digests of what the latest model was trained under, and the queue chosen from.
    trained_under: str = ""
    queued_from: str = ""
    # Whether the last round found fewer windows than it wanted.
    pool_exhausted: bool = False
    annotations: int = 0
    waiting: int = 0
    reviewed_at: float = 0  # Unix seconds
    preannotation: Preannotation | None = None  # the running one, or the last
    notes: dict[str, int] = {}
    activity: str = "reading"
    error: str | None = None

    @property
    def passed(self) -> list[ModelRecord]:
        """The models that the gate let through, oldest first."""
        return [record for record in self.history if not record.refused]


def project_uid(project_id: int, created_at: datetime) -> str:
    """How Label Studio names a project to a backend. Unlike the id, it is never reused."""
    return f"{project_id}.{int(created_at.timestamp())}"


def write_atomically(path: Path, content: str | bytes) -> None:
    with NamedTemporaryFile(dir=path.parent, prefix=".writing-", delete=False) as file:
        temporary = Path(file.name)
    try:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _read_line(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except FileNotFoundError:
        return None


def open_data_folder(data_dir: Path) -> None:
    """Create the data folder's contents, private to this user, or check the format of what is there."""
    data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
    for name in ("projects", "vectors"):
        (data_dir / name).mkdir(exist_ok=True, mode=0o700)
    marker = data_dir / "projects" / "format"
    if not marker.exists():
        write_atomically(marker, f"{FORMAT_VERSION}\n")
    found = marker.read_text().strip()
    if found != str(FORMAT_VERSION):
        raise StateError(
            f"{data_dir} has format {found}, and this spanloop reads format {FORMAT_VERSION}. "
            "Upgrade spanloop, or name another --data-dir."
        )


class ProjectState:
    def __init__(self, data_dir: Path, uid: str) -> None:
        if not re.fullmatch(PROJECT_UID, uid):
            raise StateError("A project is named by its id and creation time, such as 3.1798899953.")
        self.uid = uid
        self.project_id = int(uid.partition(".")[0])
        self.folder = data_dir / "projects" / uid
        self.vectors = data_dir / "vectors"
        self.mirror_path = self.folder / "tasks.sqlite"
        self.suggestions_path = self.folder / "suggestions.json"
        # Which annotations the latest training has seen.
        self.trained_on_path = self.folder / "trained-on.json"
        # The held-out sentences, for the server to suggest nothing in.
        self.held_out_path = self.folder / "held-out.json"
        # Apart from the status, so that pinning never waits for a job.
        self.pin_path = self.folder / "pin"
        # A companion's folder holds only this file, which names its main project.
        self.main_path = self.folder / "companion-of"

    @classmethod
    def all(cls, data_dir: Path) -> list[Self]:
        names = sorted(path.parent.name for path in data_dir.glob("projects/*/project.json"))
        return [cls(data_dir, name) for name in names if re.fullmatch(PROJECT_UID, name)]

    @classmethod
    def find(cls, data_dir: Path, project_id: int) -> Self:
        """Where an id has been reused, the connected project, and else the newest."""
        states = [state for state in cls.all(data_dir) if state.project_id == project_id]
        if not states:
            for path in data_dir.glob(f"projects/{project_id}.*/companion-of"):
                if main := cls(data_dir, path.parent.name).main():
                    raise StateError(
                        f"Project {project_id} is a companion. Name its main project, {main.project_id}."
                    )
            raise StateError(
                f"Project {project_id} is not known in {data_dir}. Connect the backend to it first, "
                "and give the --data-dir that the backend uses."
            )
        open_data_folder(data_dir)
        return max(states, key=lambda state: (state.status().rank_tag is not None, state.uid))

    def _read(self, name: str, kind: type[Record]) -> Record | None:
        """A missing or damaged record reads as None: Label Studio has what is needed to write it again."""
        try:
            return kind.model_validate(json.loads((self.folder / name).read_bytes()))
        except (FileNotFoundError, ValueError):
            return None

    def registration(self) -> Registration | None:
        return self._read("project.json", Registration)

    def register(self, registration: Registration) -> None:
        open_data_folder(self.vectors.parent)
        self.folder.mkdir(exist_ok=True, mode=0o700)
        write_atomically(self.folder / "project.json", json.dumps(registration.model_dump(), indent=1))
        self.main_path.unlink(missing_ok=True)

    def register_as_companion(self, main_uid: str) -> None:
        self.folder.mkdir(exist_ok=True, mode=0o700)
        write_atomically(self.main_path, main_uid)
        (self.folder / "project.json").unlink(missing_ok=True)

    def main(self) -> Self | None:
        """The project whose companion this is."""
        uid = _read_line(self.main_path) or ""
        return type(self)(self.vectors.parent, uid) if re.fullmatch(PROJECT_UID, uid) else None

    def config(self) -> LabelingConfig:
        registration = self.registration()
        if registration is None:
            raise StateError(f"Project {self.project_id} has not been connected to the backend.")
        return parse_config(registration.label_config)

    def status(self) -> Status:
        status = self._read("status.json", Status) or Status()
        self.follow_pin(status)
        return status

    def follow_pin(self, status: Status) -> None:
        """Take in a pin that was set or lifted since the status was saved."""
        version = _read_line(self.pin_path)
        pinned = [record for record in status.history if record.version == version]
        if (version if pinned else None) != status.pinned:
            status.pinned = version if pinned else None
            status.model = next(reversed(pinned or status.passed), None)

    def save_status(self, status: Status) -> None:
        write_atomically(self.folder / "status.json", json.dumps(status.model_dump(), indent=1, default=str))

    def model_path(self, version: str) -> Path:
        return self.folder / "models" / version

    def reserve_room(self) -> None:
        """Hold back a little of the disk, so that the status can still say that the disk is full."""
        path = self.folder / "reserve"
        if not path.exists() or path.stat().st_size < _RESERVED_BYTES:
            path.write_bytes(random.randbytes(_RESERVED_BYTES))  # Zeros might take no room.

    def release_room(self) -> None:
        (self.folder / "reserve").unlink(missing_ok=True)

    def lock(self) -> FileLock:
        """Held by the running job. The system frees it when a process dies."""
        return FileLock(self.folder / "job.lock")

    def is_busy(self) -> bool:
        try:
            with self.lock().acquire(blocking=False):
                return False
        except Timeout:
            return True

    # Requests are empty files: making one never waits, a burst makes one, and a crash loses none.

    def request(self, request: Request) -> None:
        (self.folder / f"{request}.wanted").touch()

    def requests(self, stage: Literal["wanted", "taken"]) -> set[Request]:
        return {request for request in get_args(Request) if (self.folder / f"{request}.{stage}").exists()}

    def was_requested_after(self, request: Request, moment: float) -> bool:
        path = self.folder / f"{request}.wanted"
        return path.exists() and path.stat().st_mtime > moment

    def has_work(self) -> bool:
        """Whether a job is running or asked for. A running job can ask for another, hence the second look."""
        return bool(
            self.requests("wanted") or self.requests("taken") or self.is_busy() or self.requests("wanted")
        )

    def take_requests(self) -> set[Request]:
        """All that is wanted, and all that an earlier job took but did not finish."""
        for request in self.requests("wanted"):
            (self.folder / f"{request}.wanted").replace(self.folder / f"{request}.taken")
        return self.requests("taken")

    def finish_training(self) -> None:
        """If the job now dies, the next one has only the publishing to redo."""
        (self.folder / "check.taken").touch()
        (self.folder / "train.taken").unlink(missing_ok=True)

    def finish_all_but_check(self) -> None:
        (self.folder / "check.taken").touch()
        self.finish_requests(but="check")

    def finish_requests(self, *, but: Request | None = None) -> None:
        for request in set(get_args(Request)) - {but}:
            (self.folder / f"{request}.taken").unlink(missing_ok=True)
