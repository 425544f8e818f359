"""A private Label Studio on loopback, for the demo and the tests."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from spanloop.corpus import SpanloopError

LABEL_STUDIO = Path(__file__).parent.parent / ".venv-label-studio" / "bin" / "label-studio"
USER = "admin@example.com"
_START_SECONDS = 600


def free_port(preferred: int = 0) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def environment(variables: Mapping[str, str]) -> dict[str, str]:
    """The caller's own Label Studio, Redis and spanloop settings must not reach these processes."""
    theirs = ("LABEL_STUDIO_", "SPANLOOP_", "REDIS_", "DJANGO_", "POSTGRE_")
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(theirs)}
    # Label Studio would otherwise send task text to the backend by way of the caller's proxy.
    direct = ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy") or os.environ.get("NO_PROXY")]))
    return inherited | {"no_proxy": direct, "NO_PROXY": direct} | dict(variables)


def _is_up(url: str) -> bool:
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


@contextmanager
def running(
    command: Sequence[str | Path], variables: Mapping[str, str], log: Path, *, url: str | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a server for the length of the block, which begins once `url` is healthy."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command,
            env=environment(variables),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while url and not _is_up(url):
            if process.poll() is not None or time.monotonic() > deadline:
                raise SpanloopError(f"{Path(command[0]).name} did not start. See {log}.")
            time.sleep(0.2)
        yield process
    finally:
        # The whole group, since a launcher may not pass a signal on to its server.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(15)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def label_studio(folder: Path, *, port: int, password: str, token: str) -> Iterator[subprocess.Popen[bytes]]:
    """The login and the token take effect only when `folder` is new."""
    folder.mkdir(parents=True, exist_ok=True)
    url = f"http://127.0.0.1:{port}"
    variables = {
        "LABEL_STUDIO_BASE_DATA_DIR": str(folder),
        "LABEL_STUDIO_HOST": url,
        "LABEL_STUDIO_USERNAME": USER,
        "LABEL_STUDIO_PASSWORD": password,
        "LABEL_STUDIO_USER_TOKEN": token,
        "LABEL_STUDIO_ENABLE_LEGACY_API_TOKEN": "true",
        "LABEL_STUDIO_DISABLE_SIGNUP_WITHOUT_LINK": "true",
        # No analytics, error reports, update checks or remote flags.
        "COLLECT_ANALYTICS": "false",
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
        "LATEST_VERSION_CHECK": "false",
        "FEATURE_FLAGS_OFFLINE": "true",
        "CONVERTER_DOWNLOAD_RESOURCES": "false",
        # Label Studio calls a private address only with both of these off.
        "ML_BLOCK_LOCAL_IP": "false",
        "SSRF_PROTECTION_ENABLED": "false",
    }
    command = [
        str(LABEL_STUDIO),
        "start",
        "--no-browser",
        "--internal-host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with running(command, variables, folder / "server.log", url=url) as process:
        yield process
