"""Where jobs run: on RQ when there is a Redis, else in a child process."""

import gc
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar
from uuid import uuid4

from spanloop.backend.settings import Settings, SettingsError

if TYPE_CHECKING:
    from rq import Queue

Result = TypeVar("Result")

QUEUE_NAME, SHARD_QUEUE_NAME = "spanloop", "spanloop-shards"
JOB_TIMEOUT = 24 * 3600
_SHARD_SECONDS = 3600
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


def _start_child(in_background: bool) -> None:
    log_with_time()
    if in_background:
        _yield_to_annotators()
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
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


class Children:
    """Processes that last, so that what one job has imported, loaded and folded is there for the next."""

    def __init__(self, most: int, *, in_background: bool = True) -> None:
        self._most, self._start = most, partial(_start_child, in_background)
        self._pool = self._new_pool()

    def _new_pool(self) -> ProcessPoolExecutor:
        # Spawned, because a fork would inherit the parent's threads and CUDA state.
        return ProcessPoolExecutor(self._most, multiprocessing.get_context("spawn"), self._start)

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        try:
            return self._pool.submit(function, *arguments)
        except BrokenProcessPool:
            self._pool = self._new_pool()
            return self._pool.submit(function, *arguments)

    def kill(self) -> None:
        """A round that is cut short is redone."""
        for child in multiprocessing.active_children():
            child.kill()

    def close(self) -> None:
        self.kill()
        self._pool.shutdown(cancel_futures=True)


class LocalRunner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._jobs: dict[str, Future[None]] = {}
        self._children = Children(_CHILDREN)

    def has_job(self, uid: str) -> bool:
        return uid in self._jobs and not self._jobs[uid].done()

    def submit(self, uid: str) -> None:
        self._jobs[uid] = self._children.submit(_tend, uid, self._settings)
        self._jobs[uid].add_done_callback(_log_failure)

    def close(self) -> None:
        self._children.close()


def open_queue(settings: Settings, name: str, *, socket_timeout: float | None) -> "Queue":
    from redis import Redis
    from rq import Queue
    from rq.serializers import JSONSerializer

    if settings.redis_url is None:
        raise SettingsError(
            "Set REDIS_URL, here and for the server. Without it, the server runs its own jobs."
        )
    connection = Redis.from_url(settings.redis_url.get_secret_value(), socket_timeout=socket_timeout)
    return Queue(name, connection=connection, serializer=JSONSerializer)


class RedisRunner:
    """A job holds only the project's name: no token and no text passes through Redis."""

    def __init__(self, settings: Settings) -> None:
        self._queue = open_queue(settings, QUEUE_NAME, socket_timeout=10)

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


def offer_shards(settings: Settings, shards: Iterable[tuple[str, str, str]]) -> None:
    """Queue a job for each shard, by its name alone. Without Redis's help the work only takes longer."""
    from redis.exceptions import RedisError

    queue, seconds = open_queue(settings, SHARD_QUEUE_NAME, socket_timeout=10), _SHARD_SECONDS
    lifetimes: dict[str, Any] = {"timeout": seconds, "ttl": seconds, "failure_ttl": seconds, "result_ttl": 0}
    try:
        with closing(queue.connection):
            queue.enqueue_many(
                [queue.prepare_data("spanloop.backend.shards.take", one, **lifetimes) for one in shards]
            )
    except RedisError as error:
        logging.getLogger(__name__).warning("Other workers cannot be asked to help: %s", error)
