"""Label Studio's tasks, and the data keys that make one a window or the end of the queue."""

from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, field_validator

from spanloop.backend.labeling import HINT_KEY
from spanloop.corpus import Stretch

_STOP_NOTE = "End of the spanloop queue. Leave this task as it is."
# Names the import that made a task, so that one whose answer was lost can be recognised.
BATCH_KEY = "spanloop_batch"


class Annotation(BaseModel):
    id: int = 0
    result: list[dict[str, Any]] = []
    was_cancelled: bool = False
    updated_at: datetime = datetime.min.replace(tzinfo=UTC)

    @field_validator("result", mode="before")
    @classmethod
    def _keep_regions(cls, result: object) -> object:
        # The API stores any JSON as a result.
        return [item for item in result if isinstance(item, dict)] if isinstance(result, list) else []

    @field_validator("updated_at")
    @classmethod
    def _comparable(cls, moment: datetime) -> datetime:
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


class Task(BaseModel):
    id: int
    data: dict[str, Any]
    annotations: list[Annotation] = []
    overlap: int = 1
    is_labeled: bool | None = None
    # Stands in for a task that Label Studio has, but fails to send.
    unreadable: bool = False

    @property
    def window(self) -> Stretch | None:
        """The stretch that a window task asks about; None for any other task."""
        source, start, end = (self.data.get(key) for key in ("source_task", "window_start", "window_end"))
        if type(source) is int and type(start) is int and type(end) is int:
            return (start, end) if 0 <= start < end and 0 <= source < 2**63 else None
        return None

    @property
    def source_id(self) -> int:
        return int(self.data["source_task"]) if self.window else self.id

    @property
    def is_stop(self) -> bool:
        return self.data.get(HINT_KEY) == _STOP_NOTE

    @property
    def submitted(self) -> list[Annotation]:
        """A skip still holds the pre-annotations, and is not a label."""
        return [annotation for annotation in self.annotations if not annotation.was_cancelled]

    @property
    def is_skipped(self) -> bool:
        return bool(self.annotations) and not self.submitted

    @property
    def is_parked(self) -> bool:
        """Label Studio never serves a task that wants no annotations."""
        return self.overlap == 0


def window_data(source: Task, text: str, window: Stretch) -> dict[str, Any]:
    """All of the source's data comes along, since the labeling config may show any of it."""
    start, end = window
    whole = end - start == len(text)
    return {
        "ask": "window",  # A column of the user's own by this name keeps its value.
        **source.data,
        "source_task": source.id,
        "window_start": start,
        "window_end": end,
        HINT_KEY: "Label the whole text." if whole else f"Label only: {text[start:end].strip()}",
    }


def stop_data(source: Task) -> dict[str, Any]:
    """Data that the config accepts, because it has a source's shape, with none of the source's text."""

    def blank(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: blank(item) for key, item in value.items()}
        if isinstance(value, list):
            return []
        return _STOP_NOTE if isinstance(value, str) else value

    return {**blank(source.data), "ask": "stop", HINT_KEY: _STOP_NOTE}
