"""An RQ worker whose jobs run in one lasting child process.

A fork for each job, as RQ has it, would import torch, load the encoder and fold the project every time.
The child also keeps a job that runs out of memory from taking the worker along.
"""

import os
from concurrent.futures import wait
from contextlib import closing, suppress
from typing import Any

from redis.exceptions import RedisError
from rq import SimpleWorker, Worker
from rq.job import Job
from rq.serializers import JSONSerializer
from rq.timeouts import JobTimeoutException
from rq.utils import import_attribute

from spanloop.backend.runners import QUEUE_NAME, SHARD_QUEUE_NAME, Children, open_queue
from spanloop.backend.settings import Settings, SettingsError


class _Worker(SimpleWorker):
    # SimpleWorker expects no heartbeat during a job, and would list a dead worker for a day.
    get_heartbeat_ttl = Worker.get_heartbeat_ttl


def _call(name: str, *arguments: Any) -> None:
    import_attribute(name)(*arguments)


def work(settings: Settings, *, shards_only: bool = False) -> None:
    """Run until told to stop. Projects' jobs go before shards, which those jobs can also do themselves."""
    connection = open_queue(settings, QUEUE_NAME, socket_timeout=None).connection
    try:
        connection.ping()
    except RedisError as error:
        raise SettingsError(f"The Redis at REDIS_URL cannot be used: {error}") from None
    os.environ["SPANLOOP_DATA_DIR"] = str(settings.data_dir)  # Jobs read their settings from here.
    child = Children(1)

    class ChildsJob(Job):
        def perform(self) -> None:
            running = child.submit(_call, self.func_name, *self.args)
            try:
                while wait([running], timeout=worker.job_monitoring_interval).not_done:
                    with suppress(RedisError):  # The job needs no Redis to go on.
                        if execution := worker.execution:
                            worker.maintain_heartbeats(self, execution)
            except JobTimeoutException:
                child.kill()
                raise
            running.result()

    names = [SHARD_QUEUE_NAME] if shards_only else [QUEUE_NAME, SHARD_QUEUE_NAME]
    worker = _Worker(names, connection=connection, serializer=JSONSerializer, job_class=ChildsJob)
    with closing(child):
        worker.work(logging_level="WARNING")
