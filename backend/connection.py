"""The changes that spanloop makes to a project's settings, and their undoing."""

import logging
from typing import Any

from spanloop.backend.labeling import add_window_controls, remove_window_controls
from spanloop.backend.mirror import Mirror
from spanloop.backend.settings import Settings
from spanloop.backend.state import VERSION_PREFIX, WEBHOOK_HEADER, Link
from spanloop.backend.studio import Backend, Project, Studio, StudioError
from spanloop.corpus import SpanloopError

logger = logging.getLogger(__name__)

RANKED_ORDER = "Uncertainty sampling"
DEFAULT_ORDER = "Sequential sampling"


def is_ours(backend: Backend, link: Link | None = None) -> bool:
    """Label Studio keeps the version that a backend last reported. Under label-studio-ml it is not ours."""
    hosted = link is not None and link.hosted_backend == backend.id
    return hosted or backend.model_version.startswith(VERSION_PREFIX)


def our_backends(studio: Studio, project_id: int, link: Link | None = None) -> list[Backend]:
    return [backend for backend in studio.backends(project_id) if is_ours(backend, link)]


def is_adopted(project: Project) -> bool:
    config = project.label_config
    return project.sampling == RANKED_ORDER and add_window_controls(config) == config


def _webhooks(studio: Studio, project_id: int, backend: Backend) -> list[Any]:
    with studio.calling(f"list the webhooks of project {project_id}"):
        webhooks = studio.sdk.webhooks.list(project=str(project_id))
    return [webhook for webhook in webhooks if webhook.url == backend.url.rstrip("/") + "/webhook"]


def add_backend(
    studio: Studio, project_id: int, url: str, settings: Settings, *, extra_params: str | None
) -> None:
    """Do what the settings form does. The backend's first job then adopts the project."""
    studio.project(project_id)
    existing = next(iter(studio.backends(project_id)), None)
    if existing and not is_ours(existing) and existing.url.rstrip("/") != url.rstrip("/"):
        raise SpanloopError(
            f"Project {project_id} already uses another backend, at {existing.url}. "
            "Delete it under Settings > Model first."
        )
    form: dict[str, Any] = {"project": project_id, "url": url, "auth_method": "NONE"}
    if settings.user and settings.password:
        form |= {
            "auth_method": "BASIC_AUTH",
            "basic_auth_user": settings.user,
            "basic_auth_pass": settings.password.get_secret_value(),
        }
    form["extra_params"] = existing.extra_params if existing and extra_params is None else extra_params
    try:
        with studio.calling(f"connect project {project_id} to {url}"):
            if existing and existing.url.rstrip("/") == url.rstrip("/"):
                studio.sdk.ml.update(existing.id, **form)
                return
            # Only a new backend gets a webhook, so a backend that has moved is replaced.
            studio.sdk.ml.create(title="spanloop", **form)
            if existing:
                _remove_backend(studio, project_id, existing)
    except StudioError as error:
        if error.status == 403:
            raise SpanloopError(
                f"Label Studio refuses the private address {url}. Start it with ML_BLOCK_LOCAL_IP=false "
                "and SSRF_PROTECTION_ENABLED=false."
            ) from None
        if error.status == 400:
            raise SpanloopError(f"Label Studio could not use the backend at {url}: {error.detail}") from None
        raise


def _remove_backend(studio: Studio, project_id: int, backend: Backend) -> None:
    webhooks = _webhooks(studio, project_id, backend)
    with studio.calling(f"remove the backend from project {project_id}"):
        studio.sdk.ml.delete(backend.id)
        for webhook in webhooks:
            studio.sdk.webhooks.delete(webhook.id)


def adopt(studio: Studio, project: Project, backend: Backend, link: Link, webhook_secret: str | None) -> None:
    """Make the project serve tasks by rank and show windows. `link` remembers how it was."""
    if not backend.title:
        raise SpanloopError("The backend has no title, and ranks need one. Name it under Settings > Model.")
    config = add_window_controls(project.label_config)
    # An order that is ranked in a project with our controls is our own doing, from a lost data folder.
    if project.sampling != RANKED_ORDER or (config != project.label_config and not link.settings_before):
        link.settings_before["sampling"] = project.sampling
    if config != project.label_config:
        studio.update_project(project.id, label_config=config)
        logger.info("Project %d: added the hidden context control to the labeling config", project.id)
    if project.sampling != RANKED_ORDER:
        studio.update_project(project.id, sampling=RANKED_ORDER)
        logger.info("Project %d: switched from %s to ranked order", project.id, project.sampling)
    if project.model_version != backend.title:
        if project.model_version and project.model_version != link.rank_tag:
            link.settings_before["model_version"] = project.model_version
        studio.update_project(project.id, model_version=backend.title)
        logger.info("Project %d: pre-annotations now come from '%s'", project.id, backend.title)
    # Label Studio sends the backend's login with everything but webhooks.
    for webhook in _webhooks(studio, project.id, backend) if webhook_secret else ():
        headers = webhook.headers or {}
        if headers.get(WEBHOOK_HEADER) != webhook_secret:
            with studio.calling(f"set the webhook's secret in project {project.id}"):
                studio.sdk.webhooks.update(webhook.id, headers=headers | {WEBHOOK_HEADER: webhook_secret})
    link.rank_tag = backend.title
    link.hosted_backend = None if is_ours(backend) else backend.id


def disconnect(studio: Studio, project: Project, link: Link, mirror: Mirror) -> list[str]:
    """Undo what Label Studio allows, and say what was done. Annotations stay. `mirror` must be current."""
    done = []
    ours = our_backends(studio, project.id, link)
    if not (ours or link.settings_before):
        return []
    for backend in ours:
        _remove_backend(studio, project.id, backend)
        done.append(f"Removed the backend '{backend.title}' and its webhook.")
    link.rank_tag = None

    sampling = link.settings_before.get("sampling", DEFAULT_ORDER)
    if project.sampling == RANKED_ORDER != sampling:
        studio.update_project(project.id, sampling=sampling)
        done.append(f"Switched the task order back to {sampling}.")

    def restore(description: str, obstacle: str, **change: str) -> None:
        try:
            studio.update_project(project.id, **change)
            done.append(description)
        except StudioError as error:
            if error.status != 400:
                raise
            done.append(obstacle)

    # Label Studio clears this with the backend, but not always once it has deleted some project.
    if any(project.model_version == backend.title for backend in ours):
        studio.update_project(project.id, model_version="")
    if version := link.settings_before.get("model_version"):
        restore(
            f"Pre-annotations come from '{version}' again.",
            f"The earlier predictions, '{version}', no longer exist.",
            model_version=version,
        )
    if (config := remove_window_controls(project.label_config)) != project.label_config:
        restore(
            "Removed the hidden context control.",
            "Kept the hidden context control: Label Studio cannot drop a control that annotations use.",
            label_config=config,
        )

    unanswered = [
        task.id
        for tasks in mirror.groups()
        for task in tasks
        if task.project == project.id and task.window and not task.submitted and not task.is_parked
    ]
    for task_id in unanswered:
        studio.set_overlap(task_id, 0)
    if unanswered:
        done.append(
            f"Took {len(unanswered)} unanswered questions out of the queue; they stay in the task table."
        )
    link.settings_before = {}
    return done
