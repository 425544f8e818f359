"""What is said of a failure, in the log and in a project's status."""

import errno
import logging
import sqlite3
import traceback

from spanloop.corpus import SpanloopError

logger = logging.getLogger(__name__)

# These speak of files and memory. Any other library's message might quote a task's text or a token.
_QUOTABLE = (OSError, sqlite3.Error, MemoryError, RuntimeError, ImportError)


def explain(error: BaseException, subject: str) -> str:
    """Log a failure, and return what its user should read."""
    frames = ""
    if isinstance(error, SpanloopError):
        message = str(error)
    elif getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        message = "The disk that holds the data folder is full. Free some room, and the work resumes."
    else:
        message = f"Failed with {type(error).__name__}" + (
            f": {error}" if isinstance(error, _QUOTABLE) else ""
        )
        frames = "\n" + "".join(traceback.format_tb(error.__traceback__)).rstrip()
    logger.error("%s: %s%s", subject, message, frames)
    return message
