"""The route that downloads a connected project."""

import json
import logging
import tempfile
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile

from flask import Blueprint, Response, request, send_file
from werkzeug.exceptions import BadGateway, BadRequest, NotFound, TooManyRequests

from spanloop.backend.settings import Settings
from spanloop.backend.state import ProjectState, StateError
from spanloop.backend.transfer.export import project_documents
from spanloop.backend.transfer.outputs import FILE_WRITERS, SUFFIXES
from spanloop.corpus import Document
from spanloop.corpus.formats import Notes, brat

logger = logging.getLogger(__name__)

NOTES_HEADER = "X-Spanloop-Notes"


def _write(documents: Iterable[Document], format: str, notes: Notes, file: IO[bytes]) -> None:
    if format == "brat":
        with ZipFile(file, "w", ZIP_DEFLATED) as archive:
            for name, content in brat.write_files(documents, notes):
                archive.writestr(name, content)
    else:
        file.writelines(chunk.encode() for chunk in FILE_WRITERS[format](documents, notes))


def _export(settings: Settings, project_id: int, format: str, *, suggestions: bool) -> Response:
    from spanloop.backend.jobs import log_in
    from spanloop.backend.studio import StudioError

    # The backend's token may see projects that were never connected, and those stay closed.
    unknown = NotFound(f"Project {project_id} is not connected to this backend. Use `spanloop export`.")
    try:
        state = ProjectState.find(settings.data_dir, project_id)
    except StateError:
        raise unknown from None
    if (registration := state.registration()) is None:
        raise unknown
    notes = Notes()
    with ExitStack() as on_failure:
        # The whole file is built first, so that a failure is an error and never a short download.
        file = on_failure.enter_context(tempfile.TemporaryFile())
        try:
            studio = log_in(settings, registration)
            project = studio.project(project_id)
            if project.uid != state.uid:
                raise unknown
            folder = settings.data_dir if suggestions else None
            _write(project_documents(studio, project, notes, suggestions_from=folder), format, notes, file)
        except StudioError as error:
            raise BadGateway(str(error)) from None
        on_failure.pop_all()
    length = file.tell()
    file.seek(0)
    name = f"project-{project_id}{SUFFIXES[format]}"
    response = send_file(file, "application/octet-stream", as_attachment=True, download_name=name)
    response.content_length = length
    response.cache_control.no_store = True
    response.headers[NOTES_HEADER] = json.dumps(notes.counts)
    for line in notes.lines():
        logger.warning("Project %d, download as %s: %s", project_id, format, line)
    return response


def downloads(settings: Settings) -> Blueprint:
    blueprint = Blueprint("downloads", __name__)
    # Downloads are slow, and must leave threads for Label Studio's health checks.
    busy = threading.Lock()

    @blueprint.get("/projects/<int(max=2147483647):project_id>/export")
    def export(project_id: int) -> Response:
        format, suggestions = request.args.get("to", "jsonl"), request.args.get("suggestions", "false")
        if format not in SUFFIXES:
            raise BadRequest(f"to={format!r:.40} is no format. Choose from {', '.join(SUFFIXES)}.")
        if suggestions not in ("true", "false"):
            raise BadRequest(f"suggestions is true or false, not {suggestions!r:.40}.")
        if not busy.acquire(blocking=False):
            raise TooManyRequests("Another download is being prepared. Try again shortly.", retry_after=10)
        try:
            return _export(settings, project_id, format, suggestions=suggestions == "true")
        finally:
            busy.release()

    return blueprint
