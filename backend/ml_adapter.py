"""Spanloop as a model class, for people who run label-studio-ml's own server (1.0.9 or 2.x)."""

import threading
from functools import cache
from typing import Any

from label_studio_ml.model import LabelStudioMLBase

from spanloop.backend.service import Service
from spanloop.backend.settings import load_settings
from spanloop.backend.studio import Project, Studio
from spanloop.backend.tasks import Task

_starting = threading.Lock()


@cache
def _service() -> Service:
    """label-studio-ml makes a new model object for every request, so the service lives here."""
    return Service(load_settings())


@cache
def _running_service() -> Service:
    _service().dispatcher.start()
    return _service()


def _register(project_id: int) -> Project:
    """Neither version tells a model the project's full name, and 1.0.9 mixes up projects' configs."""
    project = Studio.configured(_service().settings).project(project_id)
    _service().setup(project.uid, project.label_config, hosted=True)
    return project


class SpanloopModel(LabelStudioMLBase):  # type: ignore[misc]
    def predict(self, tasks: list[dict[str, Any]], *_: Any, **__: Any) -> list[dict[str, Any]]:
        if not tasks:
            return []
        with _starting:
            service = _running_service()
        project = _register(tasks[0]["project"])
        asked = [Task(id=task["id"], data=task["data"]) for task in tasks]
        return service.predict(project.uid, project.label_config, asked)

    def fit(self, event: Any, data: Any = None, **_: Any) -> dict[str, Any]:
        """Only leaves a request, since 1.0.9 calls this in a process that ends at once."""
        _service().notify(_register(data["project"]["id"]).uid, event)
        return {}

    def process_event(self, event: str, data: Any, *_: Any, **__: Any) -> dict[str, Any]:
        """Left to itself, 1.0.9 passes on neither "Start Training" nor deletions."""
        return self.fit(event, data)
