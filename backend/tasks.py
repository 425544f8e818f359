"""Label Studio's tasks, and the data keys that make one a question or the end of the queue."""

import math
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    StrictInt,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from spanloop.backend.labeling import HINT_KEY
from spanloop.backend.results import was_accepted
from spanloop.corpus import Stretch
from spanloop.loop.asks import Ask, Kind

_STOP_NOTE = "End of the spanloop queue. Leave this task as it is."
# Names the import that made a task, so that one whose answer was lost can be recognised.
BATCH_KEY = "spanloop_batch"
# The whole question of a task that is no plain window. `ask` cannot hold it: it may be the user's column.
QUESTION_KEY = "spanloop_question"
# On a source task: the stretches that were held out in the project from which it was exported.
HELD_OUT_KEY = "spanloop_held_out"
# On a companion's tasks, the main project; and on the main project's stop task, its companions.
MAIN_KEY, COMPANIONS_KEY = "source_project", "spanloop_companions"


def _or_none(value: object, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError:
        return None


# For what is merely recorded about an annotation: a file's odd value there must not cost the labels.
_LENIENT = WrapValidator(_or_none)
_STRETCHES: TypeAdapter[list[Stretch] | None] = TypeAdapter(
    Annotated[list[tuple[StrictInt, StrictInt]] | None, _LENIENT]
)


class Annotation(BaseModel):
    id: int = 0
    result: list[dict[str, Any]] = []
    was_cancelled: bool = False
    updated_at: datetime = datetime.min.replace(tzinfo=UTC)
    created_at: Annotated[datetime | None, _LENIENT] = None
    lead_time: Annotated[float | None, _LENIENT] = None  # seconds
    parent_prediction: Annotated[int | None, _LENIENT] = None
    completed_by: Annotated[int | None, _LENIENT] = None
    # Label Studio writes "First Last email, id".
    created_username: Annotated[str | None, _LENIENT] = None

    @model_validator(mode="before")
    @classmethod
    def _flatten_user(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(user := given.get("completed_by"), dict):
            return {"created_username": user.get("email"), **given, "completed_by": user.get("id")}
        return given

    @field_validator("result", mode="before")
    @classmethod
    def _keep_regions(cls, result: object) -> object:
        # The API stores any JSON as a result.
        return [item for item in result if isinstance(item, dict)] if isinstance(result, list) else []

    @field_validator("updated_at", "created_at")
    @classmethod
    def _comparable(cls, moment: datetime | None) -> datetime | None:
        return moment.replace(tzinfo=UTC) if moment and not moment.tzinfo else moment

    @field_validator("lead_time")
    @classmethod
    def _measured(cls, seconds: float | None) -> float | None:
        return seconds if seconds and 0 < seconds < math.inf else None

    @property
    def who(self) -> str:
        """The annotator's email, where it is known."""
        words = (self.created_username or "").removesuffix(f", {self.completed_by}").split()
        return words[-1] if words else f"user {self.completed_by}" if self.completed_by else ""

    @property
    def is_unread(self) -> bool:
        """The action "Create Annotations From Predictions" copies a prediction that no editor has shown."""
        is_edited = self.lead_time or any("origin" in item for item in self.result)
        return self.parent_prediction is not None and not is_edited

    @property
    def accepted(self) -> bool | None:
        """Whether the suggestions were submitted unchanged. None where nothing tells of any."""
        return was_accepted(self.result)


class _Question(BaseModel):
    kind: Kind
    spans: tuple[tuple[StrictInt, StrictInt, str], ...] = ()
    label: str | None = None


_PLAIN_WINDOW = _Question(kind="window")


class Task(BaseModel):
    id: int
    data: dict[str, Any]
    annotations: list[Annotation] = []
    overlap: int = 1
    is_labeled: bool | None = None
    # Stands in for a task that Label Studio has, but fails to send.
    unreadable: bool = False
    project: Annotated[int, WrapValidator(lambda value, validate: _or_none(value, validate) or 0)] = 0

    @property
    def window(self) -> Stretch | None:
        """The stretch that a question is about; None for a source task or a stop task."""
        data = self.data
        source, start, end = data.get("source_task"), data.get("window_start"), data.get("window_end")
        if type(source) is int and type(start) is int and type(end) is int:
            return (start, end) if 0 <= start < end and 0 <= source < 2**63 else None
        return None

    def _question(self) -> _Question:
        if not self.data.get(QUESTION_KEY) or not self.window:
            return _PLAIN_WINDOW
        try:
            return _Question.model_validate(self.data[QUESTION_KEY])
        except ValidationError:
            return _Question(kind="confirm")  # Of a damaged question, assume the one that teaches least.

    @property
    def kind(self) -> Kind:
        """A source task counts as a window over its whole text."""
        return self._question().kind

    def ask(self, document_id: str, text: str) -> Ask:
        """What the task asks, as far as that lies within its text."""
        question, (start, end) = self._question(), self.window or (0, len(text))
        spans = tuple(key for key in question.spans if 0 <= key[0] < key[1] <= len(text))
        label = question.label if len(spans) == 2 else None
        return Ask(document_id, (min(start, len(text)), min(end, len(text))), question.kind, spans, label)

    def held_out(self, text: str) -> list[Stretch]:
        """The stretches that this task keeps from training. A skip gives a blind task's up."""
        if self.window:
            return [self.ask("", text).window] if self.kind == "blind" and not self.is_skipped else []
        stretches = _STRETCHES.validate_python(self.data.get(HELD_OUT_KEY)) or ()
        return [(start, end) for start, end in stretches if 0 <= start < end <= len(text)]

    @property
    def source_id(self) -> int:
        return int(self.data["source_task"]) if self.window else self.id

    @property
    def is_stop(self) -> bool:
        return self.data.get(HINT_KEY) == _STOP_NOTE

    @property
    def companions(self) -> list[int]:
        """Every project that has been sent questions. Kept in Label Studio, so that any export finds them."""
        ids = self.data.get(COMPANIONS_KEY) if self.is_stop else None
        return [one for one in ids if type(one) is int and 0 < one < 2**31] if isinstance(ids, list) else []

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


def _hint(ask: Ask, text: str, with_links: bool) -> str:
    """The one line that tells an annotator what is wanted."""
    start, end = ask.window
    whole, quote = end - start == len(text), text[start:end].strip()
    if ask.kind == "confirm":
        head, tail = (text[key[0] : key[1]] for key in ask.spans)
        return (
            f"Does the text say this? {head} → {ask.label} → {tail}. "
            "If so, submit (Ctrl+Enter). If not, correct or delete the link."
        )
    if ask.kind == "relations":
        return "Link the marked entities that are related. If none are, submit without links."
    if ask.kind == "entities":
        return (
            "Mark the entities. No links are needed."
            if whole
            else f"Mark the entities, no links, in: {quote}"
        )
    # Most links leave a short window, and one that is not drawn is learned as absent.
    part = "Label this part, with all its links into the grey" if with_links else "Label only"
    wanted = "Label the whole text." if whole else f"{part}: {quote}"
    return f"No suggestions this time. {wanted}" if ask.kind == "blind" else wanted


def _users_data(source: Task) -> dict[str, Any]:
    ours = QUESTION_KEY, HELD_OUT_KEY, COMPANIONS_KEY
    return {key: value for key, value in source.data.items() if key not in ours}


def question_data(source: Task, text: str, ask: Ask, *, with_links: bool = False) -> dict[str, Any]:
    """All of the source's data comes along, since the labeling config may show any of it."""
    data = {
        # A blind task asks what a window does. A column of the user's own by this name keeps its value.
        "ask": "window" if ask.kind == "blind" else ask.kind,
        **_users_data(source),
        "source_task": source.id,
        "window_start": ask.window[0],
        "window_end": ask.window[1],
        HINT_KEY: _hint(ask, text, with_links),
    }
    if ask.kind != "window":
        question = _Question(kind=ask.kind, spans=ask.spans, label=ask.label)
        data[QUESTION_KEY] = question.model_dump(mode="json", exclude_defaults=True)
    return data


def stop_data(source: Task) -> dict[str, Any]:
    """Data that the config accepts, because it has a source's shape, with none of the source's text."""

    def blank(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: blank(item) for key, item in value.items()}
        if isinstance(value, list):
            return []
        return _STOP_NOTE if isinstance(value, str) else value

    return {**blank(_users_data(source)), "ask": "stop", HINT_KEY: _STOP_NOTE}
