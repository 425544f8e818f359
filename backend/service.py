"""What the backend does for each of Label Studio's calls. Nothing here waits for a job."""

import hashlib
import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any

from spanloop.backend import preannotation
from spanloop.backend.dispatcher import Dispatcher
from spanloop.backend.fold import fold
from spanloop.backend.labeling import LabelingConfig, parse_config
from spanloop.backend.mirror import Mirror
from spanloop.backend.portions import portions
from spanloop.backend.results import question_result, to_result
from spanloop.backend.runners import LocalRunner, RedisRunner
from spanloop.backend.settings import Settings, SettingsError, parse_options
from spanloop.backend.state import ProjectState, Registration, Request, StateError, open_data_folder
from spanloop.backend.suggestions import Suggester
from spanloop.backend.tasks import Task
from spanloop.corpus import Document

logger = logging.getLogger(__name__)

# Label Studio waits 100 s for predictions, and stores none of them if the reply is late.
_PREDICT_SECONDS = 75
_DICTIONARY_SECONDS = 0.0005  # to be left for each task that the model does not get to
# Small enough that an annotator's request gets its turn during a bulk one.
_PREDICT_BATCH_CHARACTERS = 5000


class Service:
    def __init__(self, settings: Settings) -> None:
        open_data_folder(settings.data_dir)
        self.settings = settings
        runner = RedisRunner(settings) if settings.redis_url else LocalRunner(settings)
        self.dispatcher = Dispatcher(settings, runner)
        # Derived from the login, so that it needs no setting; slowly, since project admins can read it.
        self.webhook_secret = None
        if settings.password:
            password = settings.password.get_secret_value().encode()
            self.webhook_secret = hashlib.pbkdf2_hmac("sha256", password, b"spanloop webhook", 100_000).hex()

    def state(self, uid: str) -> ProjectState:
        """A companion's calls are served from its main project."""
        state = ProjectState(self.settings.data_dir, uid)
        return state.main() or state

    def setup(
        self,
        uid: str,
        label_config: str,
        extra_params: object = None,
        *,
        hostname: str | None = None,
        access_token: str | None = None,
        hosted: bool = False,
    ) -> str:
        """Note the project and return its model version. Label Studio calls this before every task."""
        parse_config(label_config)
        options = parse_options(extra_params)
        state = ProjectState(self.settings.data_dir, uid)
        if options.companion == state.project_id:
            raise SettingsError(
                f"Project {options.companion} cannot be its own companion. Name an empty project."
            )
        if options.companion_of:
            if self.state(uid).uid != options.companion_of:
                state.register_as_companion(options.companion_of)
            return Suggester(self.state(uid)).version
        configured = self.settings.label_studio_url is not None
        registration = Registration(
            label_config=label_config,
            options=options.model_copy(update={"encoder": options.encoder or self.settings.encoder}),
            hostname=None if configured else hostname,
            access_token=None if configured else access_token,
            webhook_secret=self.webhook_secret,
            hosted=hosted,
        )
        changed = registration != state.registration()
        if changed:
            state.register(registration)
        if changed or state.status().rank_tag is None:
            self._request(state, "link")
        return Suggester(state).version

    def notify(self, uid: str, action: str) -> bool:
        """Take a webhook as a hint to look. Returns whether the project is known."""
        state = self.state(uid)
        if state.registration() is None:
            return False
        if action == "START_TRAINING":
            self._request(state, "train")
        elif state.status().rank_tag is not None:
            self._request(state, "check")
        return True

    def _request(self, state: ProjectState, request: Request) -> None:
        state.request(request)
        self.dispatcher.wake()

    def projects(self) -> list[str]:
        return [state.uid for state in ProjectState.all(self.settings.data_dir)]

    def versions(self, uid: str) -> list[str]:
        state = self.state(uid)
        return [record.version for record in state.status().history] or [Suggester(state).version]

    def predict(self, uid: str, label_config: str | None, tasks: Sequence[Task]) -> list[dict[str, Any]]:
        """One prediction for each task, in order."""
        deadline = time.monotonic() + _PREDICT_SECONDS
        state = self.state(uid)
        config = parse_config(label_config) if label_config else state.config()
        documents = _known(state, config, tasks)
        suggester = Suggester(state, in_child=True)
        predictions: list[dict[str, Any]] = []
        for batch in portions(documents, lambda one: len(one.text), _PREDICT_BATCH_CHARACTERS):
            left = len(tasks) - len(predictions)
            is_late = time.monotonic() + left * _DICTIONARY_SECONDS > deadline
            if is_late and suggester.version != suggester.dictionary_version:
                suggester.give_up_model()
                self._finish_later(state, tasks[len(predictions) :])
            own = tasks[len(predictions) : len(predictions) + len(batch)]
            # The other kinds show what their task's data says, whichever model is in service.
            wanted = [task.kind in ("window", "entities") for task in own]
            suggested = iter(suggester.suggest(list(compress(batch, wanted)), config.schema))
            for task, known, is_wanted in zip(own, batch, wanted, strict=True):
                document = next(suggested) if is_wanted else known
                if task.window:
                    result = question_result(task.ask(document.id, document.text), document, config)
                else:
                    result = to_result(document, config.field)
                predictions.append(preannotation.as_prediction(document, result, suggester.version))
        return predictions

    def _finish_later(self, state: ProjectState, tasks: Sequence[Task]) -> None:
        logger.warning(
            "Project %d: out of time; %d tasks get dictionary suggestions now, and the model's in the "
            "background. `spanloop status` shows the progress.",
            *(state.project_id, len(tasks)),
        )
        if state.status().rank_tag is not None:
            preannotation.order(state, (task.id for task in tasks))
            self.dispatcher.wake()


def _known(state: ProjectState, config: LabelingConfig, tasks: Sequence[Task]) -> list[Document]:
    """Each task's text, with what people have labelled on it in any task of the same source."""
    texts = ["" if task.is_stop else config.field.text_of(task.data) for task in tasks]
    documents = [Document(str(task.source_id), text) for task, text in zip(tasks, texts, strict=True)]
    if state.mirror_path.exists():
        try:
            with Mirror(state.mirror_path) as mirror:
                for index, task in enumerate(tasks):
                    for folded in fold(mirror.group(task.source_id), config, Counter()):
                        if folded.document.text == texts[index]:
                            documents[index] = folded.document
        except (sqlite3.DatabaseError, StateError) as error:
            logger.error("Project %d: earlier labels cannot be read: %s", state.project_id, error)
    return documents
