"""Where jobs run: on RQ when there is a Redis, else in a child process."""

import gc
import logging
import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TYPE_CHECKING, Protocol
from uuid import uuid4

from spanloop.backend.settings import Settings, SettingsError

if TYPE_CHECKING:
    from rq import Queue

QUEUE_NAME = "spanloop"
JOB_TIMEOUT = 24 * 3600
# A child starts only when the others are busy, so that one project's training holds up no other project.
_CHILDREN = 3


class Runner(Protocol):
    def has_job(self, uid: str) -> bool:
        """Whether a job for the project is waiting its turn."""

    def submit(self, uid: str) -> None: ...

    def close(self) -> None: ...


def log_with_time() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", force=True)
    logging.getLogger("spanloop").setLevel(logging.INFO)


def _yield_to_annotators() -> None:
    """Label Studio often shares the machine, and its pages matter more than a round's speed."""
    if hasattr(os, "nice"):
        os.nice(5)
    # torch's threads wait for each other at every step, so with one on a busy core all of them crawl.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // 2)))
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def _start_child() -> None:
    log_with_time()
    _yield_to_annotators()
    gc.set_threshold(200_000)  # Importing torch makes a million lasting objects, none of them garbage.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the server, which ends the child.

    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _tend(uid: str, settings: Settings) -> None:
    from spanloop.backend.jobs import tend  # Only the child pays for importing the SDK.

    tend(uid, settings)


def _log_failure(future: Future[None]) -> None:
    if not future.cancelled() and (error := future.exception()):
        logging.getLogger(__name__).error("A job was cut short, and will be redone: %s", error)


class LocalRunner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._jobs: dict[str, Future[None]] = {}
        self._pool = self._new_pool()

    @staticmethod
    def _new_pool() -> ProcessPoolExecutor:
        # Spawned, because a fork would inherit the server's threads and CUDA state.
        return ProcessPoolExecutor(_CHILDREN, multiprocessing.get_context("spawn"), _start_child)

    def has_job(self, uid: str) -> bool:
        return uid in self._jobs and not self._jobs[uid].done()

    def submit(self, uid: str) -> None:
        try:
            self._jobs[uid] = self._pool.submit(_tend, uid, self._settings)
        except BrokenProcessPool:
            self._pool = self._new_pool()
            self._jobs[uid] = self._pool.submit(_tend, uid, self._settings)
        self._jobs[uid].add_done_callback(_log_failure)

    def close(self) -> None:
        """A round that is cut short is redone at the next start."""
        for child in multiprocessing.active_children():
            child.kill()
        self._pool.shutdown(cancel_futures=True)


def _open_queue(settings: Settings, *, socket_timeout: float | None) -> "Queue":
    from redis import Redis
    from rq import Queue
    from rq.serializers import JSONSerializer

    if settings.redis_url is None:
        raise SettingsError(
            "Set REDIS_URL, here and for the server. Without it, the server runs its own jobs."
        )
    connection = Redis.from_url(settings.redis_url.get_secret_value(), socket_timeout=socket_timeout)
    return Queue(QUEUE_NAME, connection=connection, serializer=JSONSerializer)


class RedisRunner:
    """A job holds only the project's name: no token and no text passes through Redis."""

    def __init__(self, settings: Settings) -> None:
        self._queue = _open_queue(settings, socket_timeout=10)

    @staticmethod
    def _prefix(uid: str) -> str:
        return f"project-{uid.replace('.', '-')}-"

    def has_job(self, uid: str) -> bool:
        return any(job_id.startswith(self._prefix(uid)) for job_id in self._queue.job_ids)

    def submit(self, uid: str) -> None:
        self._queue.enqueue(
            "spanloop.backend.jobs.tend",
            uid,
            job_id=self._prefix(uid) + uuid4().hex,
            job_timeout=JOB_TIMEOUT,
            result_ttl=0,
            failure_ttl=24 * 3600,
        )

    def close(self) -> None:
        self._queue.connection.close()


def work(settings: Settings) -> None:
    """Run an RQ worker until it is told to stop. It forks for each job, and touches no GPU itself."""
    from redis.exceptions import RedisError
    from rq import Worker

    import spanloop.backend.jobs  # noqa: F401  (imported once here, rather than in every fork)

    queue = _open_queue(settings, socket_timeout=None)
    try:
        queue.connection.ping()
    except RedisError as error:
        raise SettingsError(f"The Redis at REDIS_URL cannot be used: {error}") from None
    _yield_to_annotators()
    os.environ["SPANLOOP_DATA_DIR"] = str(settings.data_dir)  # Jobs read their settings from here.
    Worker([queue], connection=queue.connection, serializer=queue.serializer).work(logging_level="WARNING")
