"""The web application: Label Studio's ML backend protocol, with the pages and the metrics beside it."""

import json
import re
from datetime import datetime
from typing import Annotated, Any, TypeVar

from flask import Flask, Response, jsonify, request, url_for
from pydantic import BaseModel, Field, ValidationError
from werkzeug.exceptions import BadRequest, HTTPException

from spanloop.backend.failures import explain
from spanloop.backend.guard import check_caller
from spanloop.backend.metrics import metrics
from spanloop.backend.pages.layout import error_page, is_browser, protect
from spanloop.backend.pages.routes import pages
from spanloop.backend.service import Service
from spanloop.backend.settings import describe
from spanloop.backend.state import PROJECT_UID, project_uid
from spanloop.backend.tasks import Task
from spanloop.backend.transfer.download import downloads
from spanloop.corpus import SpanloopError

MAX_REQUEST_BYTES = 100 * 2**20
MAX_JSON_DEPTH = 100
MAX_TASKS = 200_000

Body = TypeVar("Body", bound=BaseModel)


class ProjectCall(BaseModel):
    project: Annotated[str, Field(pattern=PROJECT_UID)]


class SetupCall(ProjectCall):
    label_config: str = Field(alias="schema")
    extra_params: Any = None
    hostname: str | None = None
    access_token: str | None = None


class TaskToPredict(BaseModel):
    id: int = Field(default=0, ge=0, lt=2**63)
    data: dict[str, Any] | None = None


class PredictCall(ProjectCall):
    tasks: list[TaskToPredict] = Field(max_length=MAX_TASKS, fail_fast=True)
    label_config: str | None = None


class WebhookProject(BaseModel):
    id: int = Field(ge=0)
    created_at: datetime


class WebhookCall(BaseModel):
    action: str
    project: WebhookProject


def _body(kind: type[Body]) -> Body:
    too_deep = BadRequest(f"The body is nested over {MAX_JSON_DEPTH} deep.")
    try:
        content = json.loads(request.get_data(cache=False))
    except ValueError as error:
        raise BadRequest(f"The body is not usable JSON: {error}") from None
    except RecursionError:
        raise too_deep from None
    if not isinstance(content, dict):
        raise BadRequest("The body must be a JSON object.")
    level: list[Any] = [content]
    for _ in range(MAX_JSON_DEPTH):
        children = (child for one in level for child in (one.values() if isinstance(one, dict) else one))
        level = [child for child in children if isinstance(child, dict | list)]
    if level:
        raise too_deep
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        raise BadRequest(f"Bad request: {describe(error)}") from None


def _refusal(code: int, cause: str) -> Response:
    response = error_page(code, cause) if is_browser() else jsonify(error=cause)
    # Label Studio shows a user only the status line, as HTML, so the cause goes there in plain ASCII.
    response.status = f"{code} {re.sub(r'[^ -~]|[<>&]', '?', cause)[:400]}"
    return response


def create_app(service: Service) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.before_request(lambda: check_caller(service.settings, service.webhook_secret))
    app.after_request(protect)
    app.register_blueprint(downloads(service.settings))
    app.register_blueprint(pages(service))

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        response = _refusal(error.code or 500, error.description or error.name)
        response.headers.extend([header for header in error.get_headers() if header[0] != "Content-Type"])
        return response

    @app.errorhandler(Exception)
    def fail(error: Exception) -> Response:
        return _refusal(400 if isinstance(error, SpanloopError) else 500, explain(error, request.path))

    @app.get("/health")
    def health() -> Response:
        return jsonify(status="UP", model_class="spanloop")

    @app.get("/")
    def home() -> Response:
        return (
            Response(status=302, headers={"Location": url_for("pages.projects")})
            if is_browser()
            else health()
        )

    @app.get("/metrics")
    def serve_metrics() -> Response:
        return metrics(service.settings.data_dir)

    @app.post("/setup")
    def setup() -> Response:
        call = _body(SetupCall)
        version = service.setup(
            call.project,
            call.label_config,
            call.extra_params,
            hostname=call.hostname,
            access_token=call.access_token,
        )
        return jsonify(model_version=version)

    @app.post("/predict")
    def predict() -> Response:
        call = _body(PredictCall)
        tasks = [Task(id=task.id, data=task.data or {}) for task in call.tasks]
        return jsonify(results=service.predict(call.project, call.label_config, tasks))

    @app.post("/webhook")
    def webhook() -> Response:
        call = _body(WebhookCall)
        known = service.notify(project_uid(call.project.id, call.project.created_at), call.action)
        return jsonify(status="queued" if known else "unknown project")

    @app.post("/train")
    def train() -> Response:
        """The older form of "Start Training". The labels that it carries are read from the API instead."""
        known = service.notify(_body(ProjectCall).project, "START_TRAINING")
        return jsonify(status="queued" if known else "unknown project")

    @app.route("/versions", methods=["GET", "POST"])
    def versions() -> Response:
        # Label Studio's GET does not say which project it means.
        uids = [_body(ProjectCall).project] if request.content_length else service.projects()
        return jsonify(versions=[version for uid in uids for version in service.versions(uid)])

    return app
