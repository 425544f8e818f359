"""The one job, which both runners call: serve a project's requests, and record how that went."""

import logging
import sqlite3

from filelock import Timeout

from spanloop.backend.failures import explain
from spanloop.backend.mirror import Mirror, is_damage
from spanloop.backend.project_job import ProjectJob
from spanloop.backend.settings import Settings, SettingsError, load_settings
from spanloop.backend.state import ProjectState, Registration, Request, Status
from spanloop.backend.studio import Project, Studio, StudioError
from spanloop.backend.visit import Visit
from spanloop.corpus import SpanloopError

logger = logging.getLogger(__name__)


def tend(uid: str, settings: Settings | None = None) -> None:
    """A failure leaves the requests in place, and the dispatcher sends the job again."""
    settings = settings or load_settings()
    state = ProjectState(settings.data_dir, uid)
    registration = state.registration()
    if registration is None and state.main():
        return  # It has become a companion since the job was queued.
    if registration is None:
        logger.error(
            "Project %s is not in %s. Give the worker the server's data folder.", uid, settings.data_dir
        )
        return
    try:
        lock = state.lock().acquire(timeout=2)
    except Timeout:
        return  # The dispatcher sends another job when the running one ends.
    with lock:
        unfinished, requests = state.requests("taken"), state.take_requests()
        if not requests:
            return
        status = state.status()
        if unfinished and status.error is None:
            status.error = (
                f"The last job was cut short while {status.activity}, and is being redone. "
                "If that keeps happening, the machine may be short of memory."
            )
        status.activity = "reading"
        try:
            state.reserve_room()
            state.save_status(status)
            problem = _serve(requests, settings, state, registration, status)
            if problem and problem != status.error:
                logger.error("Project %d: %s", state.project_id, problem)
            status.error = problem
            state.save_status(status)
            state.finish_requests()
        except Exception as error:  # Not raised to the runner: RQ would copy the traceback into Redis.
            status.error = explain(error, f"Project {state.project_id}")
            state.release_room()
            state.save_status(status)


def log_in(settings: Settings, registration: Registration) -> Studio:
    """The configured token goes only to the configured address, and a request's only to the request's."""
    if settings.label_studio_url:
        return Studio.configured(settings)
    if registration.hostname and registration.access_token:
        return Studio(registration.hostname, registration.access_token)
    raise SettingsError("Set LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY, for the server and for its workers.")


def _serve(
    requests: set[Request],
    settings: Settings,
    state: ProjectState,
    registration: Registration,
    status: Status,
) -> str | None:
    """Returns what the user has to mend, though the job went through."""
    studio = log_in(settings, registration)
    try:
        project: Project | None = studio.project(state.project_id)
    except StudioError as error:
        if error.status != 404:
            raise
        project = None
    if project is None or project.uid != state.uid:
        status.rank_tag = None
        state.finish_requests()  # Trying again cannot help.
        raise SpanloopError(f"Label Studio at {studio.url} does not have this project. Was it deleted?")
    status.title = project.title
    try:
        with Mirror(state.mirror_path) as mirror:
            visit = Visit(studio, project, state, registration, status, mirror, settings)
            if visit.is_connected(verify="link" in requests):
                ProjectJob(visit).run(requests)
            return " ".join(visit.problems.values()) or None
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            raise
        for path in state.folder.glob(f"{state.mirror_path.name}*"):
            path.unlink()
        raise SpanloopError("The copy of the project's tasks was damaged, and will be read again.") from None
