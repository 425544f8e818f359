"""What the doctor checks of one project in Label Studio."""

import re
from typing import Any

from spanloop.backend.checkup import Verdict
from spanloop.backend.connection import RANKED_ORDER
from spanloop.backend.labeling import LabelingConfigError, parse_config
from spanloop.backend.settings import Settings, SettingsError, parse_options
from spanloop.backend.state import VERSION_PREFIX, WEBHOOK_HEADER, ProjectState
from spanloop.backend.studio import Project, Studio

_ADOPT = 'Press "Start Training" under Settings > Model, and the backend puts it right.'


class ProjectChecks:
    """Each check may rely on what those that it needs have found."""

    studio: Studio
    project: Project
    state: ProjectState  # for a companion, its main project's

    def __init__(self, settings: Settings, project_id: int | None) -> None:
        self.settings = settings
        self.id = project_id or 0
        # Label Studio's record of the backend, with the outcome of calling it just now.
        self.backend: Any = None

    def find(self, studio: Studio) -> str:
        if not self.id:
            raise Verdict("Give --project N.", outcome="not checked")
        self.studio, self.project = studio, studio.project(self.id)
        state = ProjectState(self.settings.data_dir, self.project.uid)
        self.state = state.main() or state
        with studio.calling(f"list the backends of project {self.id}"):
            backends = studio.sdk.ml.list(project=self.id)
        ours = (one for one in backends if self._is_ours(one))
        self.backend = next(ours, backends[0] if backends else None)
        return f"Project {self.id} is {self.project.title!r}."

    def _is_ours(self, backend: Any) -> bool:
        is_hosted = backend.id == self.state.status().hosted_backend
        return is_hosted or (backend.model_version or "").startswith(VERSION_PREFIX)

    def labeling_config(self) -> str:
        try:
            config = parse_config(self.project.label_config)
        except LabelingConfigError as error:
            raise Verdict(str(error), "Edit it under Settings > Labeling Interface.") from None
        if self.backend and self._is_ours(self.backend) and not config.field.context_control:
            raise Verdict("The hidden context control is missing, so windows do not show.", _ADOPT)
        return f"Entity labels: {len(config.schema.entities)}. Relation labels: {len(config.relations)}."

    def connection(self) -> str:
        backend, connect = self.backend, f"`spanloop connect --project {self.id}`"
        if backend is None:
            raise Verdict("The project has no backend.", f"Run {connect}.")
        if backend.state == "DI":
            raise Verdict(
                f"Label Studio gets no answer from {backend.url} within a second.",
                f"Start `spanloop serve`, or run {connect} with --backend-url set to an "
                "address at which Label Studio can reach it.",
            )
        if backend.state == "ER":
            # Label Studio keeps the status line, to which its HTTP library adds the address.
            error = re.sub(r" for url: \S+$", "", backend.error_message or "")[:400]
            if error.startswith("401"):
                fix = f"Run {connect}, with the backend's SPANLOOP_USER and SPANLOOP_PASSWORD set."
                raise Verdict("The backend refuses the login that Label Studio has for it.", fix)
            raise Verdict(f"The backend refuses the project: {error}", "Mend that under Settings > Model.")
        if not self._is_ours(backend):
            fix = f"Delete it under Settings > Model. Then run {connect}."
            raise Verdict(f"The project uses another backend, at {backend.url}.", fix)
        return f"Label Studio reaches the backend at {backend.url}."

    def data_folder(self) -> str:
        if self.state.registration() is None:
            raise Verdict(
                f"Project {self.id} is not in {self.settings.data_dir}, so this is not the backend's folder.",
                "Run the doctor beside the backend, with its --data-dir. Workers need the same folder.",
            )
        return f"The project is in {self.state.folder}."

    def jobs(self) -> str:
        status = self.state.status()
        if status.error:
            raise Verdict(
                f"The last job failed: {status.error}", "It is tried again; the backend's log has more."
            )
        return f"Rounds so far: {status.rounds}. Tasks in the queue: {status.waiting}."

    def _webhooks(self) -> list[Any]:
        with self.studio.calling(f"list the webhooks of project {self.id}"):
            webhooks = self.studio.sdk.webhooks.list(project=str(self.id))
        return [one for one in webhooks if one.url == f"{self.backend.url.rstrip('/')}/webhook"]

    def webhook(self) -> str:
        url, webhooks = f"{self.backend.url.rstrip('/')}/webhook", self._webhooks()
        late = f"so annotations are noticed only every {self.settings.poll_seconds:.0f} s"
        if not webhooks:
            raise Verdict(
                f"There is no webhook to {url}, {late}.",
                "Add it under Settings > Webhooks, or delete the model and connect again.",
            )
        if not any(one.is_active and one.send_payload and one.send_for_all_actions for one in webhooks):
            raise Verdict(
                f"The webhook is switched off, or sends only part of what happens, {late}.",
                "Under Settings > Webhooks, make it active, and have it send its payload for all actions.",
            )
        return f"Label Studio reports changes to {url}."

    def webhook_secret(self) -> str:
        registration = self.state.registration()
        if registration is None or registration.webhook_secret is None:
            return "Not needed, since the backend has no login."
        secrets = [(one.headers or {}).get(WEBHOOK_HEADER) for one in self._webhooks() if one.is_active]
        if registration.webhook_secret not in secrets:
            state = "out of date" if any(secrets) else "missing"
            raise Verdict(f"The webhook's {WEBHOOK_HEADER} header is {state}, so it is refused.", _ADOPT)
        return "The webhook carries it."

    def sampling(self) -> str:
        project = self.project
        if project.sampling != RANKED_ORDER:
            raise Verdict(f"The project uses {project.sampling}, which ignores the ranking.", _ADOPT)
        with self.studio.calling(f"read project {self.id}"):
            if not self.studio.sdk.projects.get(self.id).show_collab_predictions:
                raise Verdict(
                    "Annotators see neither suggestions nor the grey around a window.",
                    'Under Settings > Annotation, switch on "Use predictions to prelabel tasks".',
                )
        if project.model_version != self.backend.title:
            found = (
                f"The project takes its predictions from {project.model_version!r}, so the order is random."
            )
            raise Verdict(found, _ADOPT)
        return "Tasks are served by rank, with suggestions."

    def option(self, name: str) -> Any:
        """One of the project's extra params, if there are any and they can be read."""
        try:
            return getattr(parse_options(self.backend.extra_params), name) if self.backend else None
        except SettingsError:
            return None
