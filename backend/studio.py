"""The calls that spanloop makes to Label Studio's API. The SDK is slow to import: jobs and commands only."""

import json
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import httpx
from label_studio_sdk import LabelStudio
from label_studio_sdk.core.api_error import ApiError
from label_studio_sdk.core.request_options import RequestOptions

from spanloop.backend.settings import Settings, SettingsError
from spanloop.backend.state import project_uid
from spanloop.backend.tasks import Task
from spanloop.corpus import SpanloopError

PAGE_SIZE = 1000
_MOST_UNREADABLE = 50  # in one page
_RETRY_SECONDS = (1, 4)
# `include` filters nested keys too, so it names those of annotations.
_TASK_KEYS = (
    "id,data,overlap,is_labeled,annotations,result,was_cancelled,updated_at,"
    "created_at,lead_time,parent_prediction,completed_by,created_username"
)
# A failed import may still have landed, so it is never resent blindly; under load it can take a minute.
_ONCE = RequestOptions(max_retries=0, timeout_in_seconds=600)


class StudioError(SpanloopError):
    """Label Studio could not be reached, or refused a call."""

    def __init__(self, message: str, status: int | None = None, detail: object = None) -> None:
        super().__init__(message)
        self.detail = detail
        self.status = status


@dataclass(frozen=True)
class Project:
    id: int
    uid: str  # how Label Studio names the project to a backend: id and creation time
    title: str
    label_config: str
    sampling: str
    model_version: str
    overlap: int  # how many annotations each task gets


@dataclass(frozen=True)
class Backend:
    id: int
    title: str
    url: str
    model_version: str
    extra_params: object


class Census(NamedTuple):
    """The times are by Label Studio's clock."""

    total: int
    newest: datetime | None  # when a task last changed
    taken_at: datetime | None = None


def task_filter(column: str, operator: str, kind: str, value: object) -> dict[str, object]:
    return {"filter": f"filter:tasks:{column}", "operator": operator, "type": kind, "value": value}


def _among(first: int, last: int) -> list[dict[str, object]]:
    return [task_filter("id", "greater", "Number", first - 1), task_filter("id", "less", "Number", last + 1)]


def _tasks_of(page: Any) -> list[Task]:
    return [Task.model_validate(task, from_attributes=True) for task in page.tasks]


class Studio:
    def __init__(self, url: str, token: str) -> None:
        self.url = url.rstrip("/")
        # A redirect, or a proxy that was set for reaching the model hub, would take the token elsewhere.
        http = httpx.Client(
            follow_redirects=False, trust_env=False, verify=ssl.create_default_context(), timeout=120
        )
        self._clock: datetime | None = None
        http.event_hooks["response"].append(self._read_clock)
        with self.calling("log in"):
            self.sdk = LabelStudio(
                base_url=self.url, api_key=token, httpx_client=http, timeout=120, max_retries=3
            )

    def _read_clock(self, response: httpx.Response) -> None:
        with suppress(ValueError):
            self._clock = parsedate_to_datetime(response.headers.get("Date", "")).astimezone(UTC)

    @classmethod
    def configured(cls, settings: Settings) -> "Studio":
        if not (settings.label_studio_url and settings.label_studio_api_key):
            raise SettingsError(
                "Set LABEL_STUDIO_URL to Label Studio's address, and LABEL_STUDIO_API_KEY to the token "
                "on its Account & Settings page."
            )
        return cls(settings.label_studio_url, settings.label_studio_api_key.get_secret_value())

    @contextmanager
    def calling(self, purpose: str) -> Iterator[None]:
        """Name a failed call's cause and remedy. Response bodies stay out: they can quote task text."""
        failure = f"Could not {purpose}: Label Studio at {self.url}"
        try:
            yield
        except ApiError as error:
            status = error.status_code or 0
            if status == 401:
                remedy = (
                    "Set LABEL_STUDIO_URL, and LABEL_STUDIO_API_KEY to a personal access token from "
                    "Account & Settings. Legacy tokens work only where the organisation has enabled them."
                )
            elif status == 404:
                remedy = "Check the project's id, and that the token's user can see it."
            elif status < 400:
                remedy = "Set LABEL_STUDIO_URL to Label Studio's own address, with no redirect."
            else:
                remedy = "Its log has the reason."
            body = error.body if isinstance(error.body, dict) else {}
            detail = body.get("validation_errors") or body.get("detail")
            raise StudioError(f"{failure} answered {status}. {remedy}", status, detail) from None
        except httpx.HTTPError as error:
            raise StudioError(
                f"{failure} did not answer ({type(error).__name__}). Is it running at that address?"
            ) from None

    def project(self, project_id: int) -> Project:
        with self.calling(f"read project {project_id}"):
            found = self.sdk.projects.get(project_id)
        assert found.created_at is not None
        return Project(
            id=project_id,
            uid=project_uid(project_id, found.created_at),
            title=found.title or "",
            label_config=found.label_config or "",
            sampling=str(found.sampling),
            model_version=found.model_version or "",
            overlap=found.maximum_annotations or 1,
        )

    def update_project(self, project_id: int, **changes: Any) -> None:
        with self.calling(f"change {' and '.join(changes)} of project {project_id}"):
            self.sdk.projects.update(project_id, **changes)

    def _page(self, project_id: int, filters: list[dict[str, object]], order: str, **options: Any) -> Any:
        query = json.dumps({"filters": {"conjunction": "and", "items": filters}, "ordering": [order]})
        with self.calling(f"read the tasks of project {project_id}"):
            # The SDK retries refusals and 5xx, but not a reply that is late, dropped or cut short.
            for pause in _RETRY_SECONDS:
                try:
                    return self.sdk.tasks.list(project=project_id, query=query, **options).response
                except (httpx.ReadTimeout, httpx.ReadError, httpx.RemoteProtocolError):
                    time.sleep(pause)
            return self.sdk.tasks.list(project=project_id, query=query, **options).response

    def census(self, project_id: int) -> Census:
        page = self._page(project_id, [], "-tasks:updated_at", page_size=1, include="id,updated_at")
        return Census(page.total, page.tasks[0].updated_at if page.tasks else None, self._clock)

    def task_pages(self, project_id: int, *, changed_after: datetime | None = None) -> Iterator[list[Task]]:
        """Page by id, not by number, so that tasks added or deleted meanwhile cause no gap or duplicate."""
        last_id = 0
        while True:
            filters = [task_filter("id", "greater", "Number", last_id)]
            if changed_after:
                moment = changed_after.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
                filters.append(task_filter("updated_at", "greater", "Datetime", moment))
            try:
                page = self._page(project_id, filters, "tasks:id", page_size=PAGE_SIZE, include=_TASK_KEYS)
                tasks = _tasks_of(page)
            except StudioError as error:
                if error.status != 500:
                    raise
                page = self._page(project_id, filters, "tasks:id", page_size=PAGE_SIZE, include="id")
                tasks, unreadable = [], 0
                for task in self._salvage(project_id, filters, [task.id for task in page.tasks]):
                    tasks.append(task)
                    if (unreadable := unreadable + task.unreadable) > _MOST_UNREADABLE:
                        raise error from None  # The fault is Label Studio's, not the tasks'.
            for task in tasks:
                task.project = project_id
            yield tasks
            if len(page.tasks) >= page.total or not page.tasks:
                return
            last_id = page.tasks[-1].id

    def _salvage(self, project_id: int, filters: list[dict[str, object]], ids: list[int]) -> Iterator[Task]:
        """One task with a lone surrogate makes Label Studio fail its whole page. Halve until it is alone."""
        middle = len(ids) // 2
        for half in filter(None, (ids[:middle], ids[middle:])):
            among = _among(half[0], half[-1])
            # A task is given up only after failing twice by itself.
            options = {
                "page_size": PAGE_SIZE,
                "request_options": RequestOptions(max_retries=int(len(half) == 1)),
            }
            try:
                yield from _tasks_of(
                    self._page(project_id, filters + among, "tasks:id", include=_TASK_KEYS, **options)
                )
            except StudioError as error:
                if error.status != 500:
                    raise
                if len(half) == 1:
                    yield Task(id=half[0], data={}, unreadable=True)
                else:
                    yield from self._salvage(project_id, filters, half)

    def drafted(self, project_id: int) -> set[int]:
        """The tasks that someone has begun or postponed. A draft does not change a task's time."""
        has_draft = task_filter("draft_exists", "equal", "Boolean", True)
        page = self._page(project_id, [has_draft], "tasks:id", page_size=10 * PAGE_SIZE, include="id")
        return {task.id for task in page.tasks}

    def predicted(self, project_id: int, version: str, first: int, last: int) -> set[int]:
        """The tasks, from the first to the last, that have a prediction of this model version."""
        found: set[int] = set()
        while True:
            has_it = task_filter("predictions_model_versions", "contains", "List", [version])
            filters = [*_among(max(found, default=first - 1) + 1, last), has_it]
            page = self._page(project_id, filters, "tasks:id", page_size=PAGE_SIZE, include="id")
            found.update(task.id for task in page.tasks)
            if len(page.tasks) >= page.total or not page.tasks:
                return found

    def import_tasks(self, project_id: int, tasks: Sequence[dict[str, Any]]) -> list[int]:
        with self.calling(f"add tasks to project {project_id}"):
            reply = self.sdk.projects.import_tasks(
                project_id, request=list[Any](tasks), return_task_ids=True, request_options=_ONCE
            )
        return list(reply.model_dump()["task_ids"])

    def import_predictions(self, project_id: int, predictions: Sequence[dict[str, Any]]) -> int:
        """Returns how many were stored: Label Studio drops what it finds invalid, and still answers 201."""
        with self.calling(f"add predictions to project {project_id}"):
            reply = self.sdk.projects.import_predictions(
                project_id, request=list[Any](predictions), request_options=_ONCE
            )
        return reply.created or 0

    def set_overlap(self, task_id: int, overlap: int) -> None:
        """For a task with no submitted annotation. Any recount at overlap 0 has marked it as finished."""
        try:
            with self.calling(f"change task {task_id}"):
                self.sdk.tasks.update(str(task_id), overlap=overlap, is_labeled=False)
        except StudioError as error:
            if error.status != 404:  # Someone deleted it meanwhile.
                raise

    def set_data(self, task_id: int, data: dict[str, Any]) -> None:
        """Only for a task that is never served: an open one would be submitted against the new data."""
        with self.calling(f"change task {task_id}"):
            self.sdk.tasks.update(str(task_id), data=data)

    def backends(self, project_id: int) -> list[Backend]:
        """Label Studio calls each backend and saves it again before it answers, so ask sparingly."""
        with self.calling(f"list the backends of project {project_id}"):
            found = self.sdk.ml.list(project=project_id)
        return [
            Backend(one.id, one.title or "", one.url, one.model_version or "", one.extra_params)
            for one in found
        ]
