"""Turn projects' requests into jobs: one at a time for each project, again after a failure."""

import logging
import threading
import time
from collections import Counter

from spanloop.backend.runners import Runner
from spanloop.backend.settings import Settings
from spanloop.backend.state import ProjectState

logger = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_EAGER_TICK_SECONDS = 0.1  # while a request waits for a running job to end
_LONGEST_BACK_OFF = 300
# When something has happened meanwhile: even a job that cannot train can refill the queue.
_LONGEST_BACK_OFF_WITH_NEWS = 10


class Dispatcher:
    def __init__(self, settings: Settings, runner: Runner) -> None:
        self._settings = settings
        self._runner = runner
        self._wake = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="dispatcher", daemon=True)
        self._failures: Counter[str] = Counter()
        self._failed_at: dict[str, float] = {}
        self._poll_at: float | None = None
        self._is_eager = False

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self.wake()
        if self._thread.is_alive():
            self._thread.join()
        self._runner.close()

    def _run(self) -> None:
        last_problem = ""
        while not self._stopping:
            self._wake.clear()
            try:
                self.tick(time.monotonic())
                last_problem = ""
            except Exception as error:  # Redis is down, or the disk is full: the requests keep.
                if str(error) != last_problem:
                    logger.error("Jobs cannot be started, and will be tried again: %s", error)
                last_problem = str(error)
            self._wake.wait(_EAGER_TICK_SECONDS if self._is_eager and not last_problem else _TICK_SECONDS)

    def tick(self, now: float) -> None:
        states = ProjectState.all(self._settings.data_dir)
        # Label Studio never resends a webhook, and sends none for an edited task.
        if self._poll_at is None or now >= self._poll_at:
            for state in states:
                if state.status().rank_tag is not None and not state.requests("taken"):
                    state.request("catch-up" if self._poll_at is None else "check")
            self._poll_at = now + self._settings.poll_seconds
        for state in states:
            if self._is_due(state, now):
                self._runner.submit(state.uid)
        self._is_eager = any(state.requests("wanted") for state in states)

    def _is_due(self, state: ProjectState, now: float) -> bool:
        uid, wanted, unfinished = state.uid, state.requests("wanted"), state.requests("taken")
        if not unfinished:
            self._failures.pop(uid, None)
            self._failed_at.pop(uid, None)
        if not (wanted or unfinished) or self._runner.has_job(uid) or state.is_busy():
            return False
        # "Start Training" is how a person says that the cause has been mended.
        if unfinished and "train" not in wanted:
            if uid not in self._failed_at:
                self._failures[uid] += 1
                self._failed_at[uid] = now
            longest = _LONGEST_BACK_OFF_WITH_NEWS if wanted else _LONGEST_BACK_OFF
            if now < self._failed_at[uid] + min(2 ** self._failures[uid], longest):
                return False
        self._failed_at.pop(uid, None)
        return True
