"""What the doctor checks on this machine: the disk, Redis and its workers, the encoder and the GPU."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spanloop.backend.checkup import Verdict
from spanloop.backend.runners import QUEUE_NAME
from spanloop.backend.settings import Settings
from spanloop.backend.state import ProjectState, open_data_folder

if TYPE_CHECKING:
    from redis import Redis

# A round writes a model and its vectors; a full-effort model alone takes a few hundred megabytes.
_LEAST_FREE_BYTES = 10**9
_OLDEST_REDIS = (6, 2)
_NETWORK_SECONDS = 10
_NVIDIA_DEVICE = Path("/dev/nvidiactl")
_WEIGHTS = ("model.safetensors", "pytorch_model.bin", "model.safetensors.index.json")


def disk(data_dir: Path) -> str:
    folder = next(path for path in (data_dir, *data_dir.parents) if path.exists())
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"x")
    except OSError as error:
        raise Verdict(
            f"Cannot write in {folder}: {error.strerror}.",
            "Run as the backend's user, or set SPANLOOP_DATA_DIR to a folder that it may write in.",
        ) from None
    if ProjectState.all(data_dir):
        open_data_folder(data_dir)  # Refuses a newer format.
    free = shutil.disk_usage(folder).free
    found = f"{free / 1e9:.1f} GB free for {data_dir}."
    if free < _LEAST_FREE_BYTES:
        raise Verdict(
            f"Only {found}",
            f"Free some room, or move SPANLOOP_DATA_DIR. {data_dir / 'vectors'} is a cache and may be "
            "emptied; SPANLOOP_CACHE_GB bounds it.",
        )
    return found


def _connect(settings: Settings) -> "Redis":
    from redis import Redis

    assert settings.redis_url is not None
    timeouts = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _NETWORK_SECONDS)
    return Redis.from_url(settings.redis_url.get_secret_value(), retry=None, **timeouts)


def redis(settings: Settings) -> str:
    from redis.exceptions import AuthenticationError, RedisError

    if settings.redis_url is None:
        return "Not needed: without REDIS_URL, the backend runs its own jobs."
    try:
        with _connect(settings) as connection:
            info: Any = connection.info()
    except AuthenticationError:
        raise Verdict(
            "Redis refuses the password.", "Write REDIS_URL as redis://:PASSWORD@HOST:6379/0."
        ) from None
    except ValueError:  # Its message would quote part of the password.
        raise Verdict("REDIS_URL is malformed.", "Percent-encode any /, # or ? in its password.") from None
    except RedisError as error:
        raise Verdict(
            f"Redis cannot be used: {error}",
            "Start it, or correct REDIS_URL. Without REDIS_URL, the backend runs its own jobs.",
        ) from None
    version = str(info["redis_version"])
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_REDIS:
        raise Verdict(f"Redis {version} is too old for RQ.", "Use Redis 6.2 or later, or Valkey.")
    if info.get("role") == "slave":
        raise Verdict("This Redis is a replica, which takes no jobs.", "Point REDIS_URL at its primary.")
    return f"Redis {version} answers."


def worker(settings: Settings) -> str:
    from rq import Queue, Worker
    from rq.command import PUBSUB_CHANNEL_TEMPLATE
    from rq.suspension import is_suspended

    if settings.redis_url is None:
        return "Not needed without Redis."
    with _connect(settings) as connection:
        queue = Queue(QUEUE_NAME, connection=connection)
        names = [
            key.removeprefix(Worker.redis_worker_namespace_prefix) for key in Worker.all_keys(queue=queue)
        ]
        # A killed worker stays registered for minutes, but stops listening for commands at once.
        listeners: Any = connection.pubsub_numsub(*(PUBSUB_CHANNEL_TEMPLATE % name for name in names))
        live, waiting = sum(count > 0 for _, count in listeners), queue.count
        if not live:
            raise Verdict(
                f"No worker is running. Jobs waiting: {waiting}.",
                "Start `spanloop worker` with the backend's variables and data folder.",
            )
        if is_suspended(connection):
            raise Verdict("RQ's workers have been suspended.", "Run `rq resume --url $REDIS_URL`.")
    return f"Workers running: {live}. Jobs waiting: {waiting}."


def _find_encoder(name: str) -> str:
    """Nothing is downloaded. A folder is loaded, since only that shows whether it is whole."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    from spanloop.model import EncoderError
    from spanloop.model.encoder import load_encoder

    if Path(name).expanduser().is_dir():
        try:
            load_encoder(name)
        except EncoderError as error:
            raise Verdict(str(error), "Copy all of the model's files into the folder again.") from None
        return f"{name} loads."
    if name.startswith(("/", ".", "~")):
        raise Verdict(
            f"The folder {name} does not exist.", "Correct SPANLOOP_ENCODER, or the project's encoder."
        )
    try:
        if any(isinstance(try_to_load_from_cache(name, file), str) for file in _WEIGHTS):
            return f"{name} has been downloaded."
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=_NETWORK_SECONDS)
    except Exception as error:  # The hub's client has errors of its own, and lets its HTTP library's through.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, ValueError):
            raise Verdict(
                f"{constants.ENDPOINT} has no model {name} that this machine may read.",
                "Correct SPANLOOP_ENCODER, or the project's encoder. For a private model, set HF_TOKEN.",
            ) from None
        raise Verdict(
            f"{name} is not here yet, and {constants.ENDPOINT} is out of reach ({type(error).__name__}).",
            "Unset HF_HUB_OFFLINE, set HTTPS_PROXY, or set HF_ENDPOINT to a mirror. Or copy the model to a "
            "folder, and name that in SPANLOOP_ENCODER.",
        ) from None
    return f"{name} can be downloaded, and will be for the first round."


def encoder(name: str | None, texts: Sequence[str]) -> str:
    """The named encoder, else the default for these texts, else the defaults for both languages."""
    from spanloop.model.encoder import CHINESE, CHINESE_FALLBACK, ENGLISH, is_chinese

    if name:
        return _find_encoder(name)

    def default(chinese: bool) -> str:
        try:
            return _find_encoder(CHINESE if chinese else ENGLISH)
        except Verdict:
            if not chinese:
                raise
            return _find_encoder(CHINESE_FALLBACK)

    found, missing = [], []
    for chinese in [is_chinese(texts)] if texts else [True, False]:
        try:
            found.append(default(chinese))
        except Verdict as verdict:
            missing.append(verdict)
    if missing:
        # With no texts to go by, the language that lacks an encoder may never be needed.
        raise Verdict(" ".join([*found, str(missing[0])]), missing[0].fix, "warning" if found else "fault")
    return " ".join(found)


def gpu() -> str:
    import numpy as np

    from spanloop.model.device import hardware, on_device

    if hardware().is_gpu:
        try:
            matrix = on_device(np.ones((8, 8), dtype=np.float32)).to(hardware().dtype)
            (matrix @ matrix).sum().item()
        except RuntimeError as error:
            raise Verdict(
                f"The GPU fails: {str(error).strip().splitlines()[0]}",
                "Free its memory, or install a build of torch that supports the card. "
                "To use the CPU, set CUDA_VISIBLE_DEVICES=-1.",
            ) from None
        return "Training runs on the GPU."
    is_declined = (
        os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or os.environ.get("SPANLOOP_PRECISION") == "int8"
    )
    if _NVIDIA_DEVICE.exists() and not is_declined:
        raise Verdict(
            "This machine has an NVIDIA GPU that torch cannot use, so training runs on the CPU.",
            "Install a CUDA build of torch that suits the driver, or set CUDA_VISIBLE_DEVICES=-1.",
            "warning",
        )
    return "None in use. Training runs on the CPU, which suits quick effort."
