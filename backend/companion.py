"""A second project, for the people who judge relations. Label Studio's free edition cannot assign tasks."""

import json
from collections.abc import Iterable
from contextlib import suppress

from spanloop.backend import connection
from spanloop.backend.labeling import (
    LabelingConfigError,
    add_window_controls,
    parse_config,
    remove_window_controls,
)
from spanloop.backend.mirror import Mirror
from spanloop.backend.settings import Settings, SettingsError, parse_options
from spanloop.backend.state import Companion, Registration, Status
from spanloop.backend.studio import Backend, Project, Studio, StudioError
from spanloop.backend.tasks import MAIN_KEY
from spanloop.corpus import SpanloopError

# What a project has until someone sets it up.
_BLANK_CONFIGS = ("", "<View></View>")


class CompanionError(SpanloopError):
    """The project that was named cannot be the companion."""


def _find(studio: Studio, project_id: int) -> Project | None:
    try:
        return studio.project(project_id)
    except StudioError as error:
        if error.status != 404:
            raise
        return None


def _main_of(backend: Backend) -> str | None:
    with suppress(SettingsError):
        return parse_options(backend.extra_params).companion_of
    return None


def _has_same_labels(main: Project, project: Project) -> bool:
    try:
        ours, theirs = (parse_config(add_window_controls(one.label_config)) for one in (main, project))
    except LabelingConfigError:
        return False
    return ours.field == theirs.field and set(ours.relations) == set(theirs.relations)


def _usable(studio: Studio, main: Project, project_id: int) -> Project:
    if project_id == main.id:
        raise CompanionError(
            f"Project {main.id} cannot be its own companion. Create an empty project for that."
        )
    if not parse_config(main.label_config).relations:
        raise CompanionError(
            f"Project {main.id} has no relation labels, so a companion would get no tasks. "
            "Add Relations to its labeling config, or remove companion from its extra params."
        )
    project = _find(studio, project_id)
    if project is None:
        raise CompanionError(
            f"The companion, project {project_id}, does not exist. Was it deleted? "
            "Name a new, empty project, or remove companion from the extra params."
        )
    if project.label_config.strip() not in _BLANK_CONFIGS and not _has_same_labels(main, project):
        raise CompanionError(
            f"The companion, project {project_id}, has other labels or tags than project {main.id}. "
            f"Copy the labeling config of project {main.id} into it, under Settings > Labeling Interface."
        )
    return project


def check(studio: Studio, main: Project, project_id: int) -> Project:
    """The project, if it can become the companion."""
    project = _usable(studio, main, project_id)
    tasks = next(studio.task_pages(project_id))
    # One that has been the companion is taken back, whatever was added to it since.
    if tasks and not any(task.data.get(MAIN_KEY) == main.id for task in tasks):
        raise CompanionError(
            f"The companion, project {project_id}, has tasks of its own. "
            f"Name an empty project, and import all texts into project {main.id}."
        )
    for backend in studio.backends(project_id):
        if (other := _main_of(backend)) not in (None, main.uid):
            raise CompanionError(
                f"Project {project_id} is already the companion of project {str(other).partition('.')[0]}. "
                "Name another, or delete its backend under Settings > Model."
            )
    return project


def attach(
    studio: Studio,
    main: Project,
    status: Status,
    registration: Registration,
    settings: Settings,
    *,
    verify: bool,
) -> Project:
    """Connect the companion to the main project's backend, and set it up in the same way."""
    project_id = registration.options.companion
    assert project_id is not None
    project = (_usable if status.companion else check)(studio, main, project_id)
    link = status.companion = status.companion or Companion(project_id=project_id)
    is_blank = project.label_config.strip() in _BLANK_CONFIGS
    if not (is_blank or verify) and project.model_version == link.rank_tag and connection.is_adopted(project):
        return project

    if registration.webhook_secret and not settings.password:
        raise CompanionError(
            "To connect a companion, give the workers SPANLOOP_USER and SPANLOOP_PASSWORD too."
        )
    if is_blank:
        studio.update_project(project_id, label_config=remove_window_controls(main.label_config))
    # Connecting changes the version, so only now can it be noted.
    if project.model_version and link.rank_tag is None:
        link.settings_before.setdefault("model_version", project.model_version)
    for own in connection.our_backends(studio, main.id, status)[:1]:
        extra_params = json.dumps({"companion_of": main.uid})
        connection.add_backend(studio, project_id, own.url, settings, extra_params=extra_params)
    for backend in connection.our_backends(studio, project_id, link)[:1]:
        connection.adopt(studio, studio.project(project_id), backend, link, registration.webhook_secret)
    if link.rank_tag is None:
        raise CompanionError(
            f"The backend did not answer for project {project_id}. See Settings > Model there."
        )
    return studio.project(project_id)


def release(studio: Studio, main: Project, link: Companion, mirror: Mirror) -> list[str]:
    """Undo `attach`, and say what was done. Its answers stay, and stay in the main project's exports."""
    project = _find(studio, link.project_id)
    if project is None:
        return []
    mains = {_main_of(backend) for backend in studio.backends(project.id)}
    if mains - {main.uid} or not (mains or link.settings_before):
        return []  # It has gone on to other work.
    return [f"Project {project.id}: {line}" for line in connection.disconnect(studio, project, link, mirror)]


def refuse_companion(project: Project, backends: Iterable[Backend]) -> None:
    """A companion is connected and disconnected through its main project."""
    for owner in filter(None, map(_main_of, backends)):
        raise CompanionError(
            f"Project {project.id} is the companion of project {owner.partition('.')[0]}. "
            "Disconnect that project, or remove companion from its extra params."
        )


def disconnect_all(studio: Studio, main: Project, status: Status, mirror: Mirror) -> list[str]:
    """Disconnect a project and its companions, which Label Studio can name even if the status is lost."""
    refuse_companion(main, studio.backends(main.id))
    mirror.sync(studio, main.id)
    done = connection.disconnect(studio, main, status, mirror)
    status.queued_from = ""
    links = {one: Companion(project_id=one) for one in mirror.companions(main.id)}
    if status.companion:
        links[status.companion.project_id] = status.companion
    for link in links.values():
        done += release(studio, main, link, mirror)
    status.companion = None
    return done
