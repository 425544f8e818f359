"""Run the backend until it is told to stop."""

import logging
import signal
import sys

from waitress import create_server

from spanloop.backend.app import MAX_REQUEST_BYTES, create_app
from spanloop.backend.guard import is_loopback
from spanloop.backend.runners import log_with_time
from spanloop.backend.service import Service
from spanloop.backend.settings import Settings, SettingsError

logger = logging.getLogger(__name__)

# Enough that health checks, which Label Studio gives one second, never queue behind predictions.
_THREADS = 32


def serve(settings: Settings) -> None:
    if settings.password is None and not is_loopback(settings.host):
        raise SettingsError(
            f"Anyone who can reach {settings.host} could read your texts. Set SPANLOOP_USER and "
            "SPANLOOP_PASSWORD, and give them to Label Studio as the backend's Basic Authentication."
        )
    log_with_time()
    service = Service(settings)
    try:
        server = create_server(
            create_app(service),
            host=settings.host,
            port=settings.port,
            threads=_THREADS,
            max_request_body_size=MAX_REQUEST_BYTES,
            ident="spanloop",
        )
    except (OSError, ValueError) as error:
        raise SettingsError(
            f"Cannot listen on {settings.host}:{settings.port} ({error}). Choose another --host or --port."
        ) from None
    logger.info("Serving on http://%s:%d, with data in %s", settings.host, settings.port, settings.data_dir)
    logger.info(
        "Jobs run %s", "on RQ: start `spanloop worker`" if settings.redis_url else "in a child process"
    )
    if settings.label_studio_url is None:
        logger.warning(
            "LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY are not set. The token that Label Studio offers "
            "instead works only where legacy tokens are enabled."
        )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    service.dispatcher.start()
    try:
        server.run()
    finally:
        service.dispatcher.stop()
