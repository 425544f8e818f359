"""Settings of an installation (the environment) and of a project (its "extra params")."""

import json
from pathlib import Path
from typing import Any, Self

from platformdirs import user_data_path
from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from spanloop.corpus import SpanloopError
from spanloop.loop.settings import RoundSettings

# How Label Studio names a project to a backend: its id and its creation time.
PROJECT_UID = r"^[0-9]{1,10}\.[0-9]{1,12}$"


class SettingsError(SpanloopError):
    """A setting is missing or has a value that cannot be used."""


def describe(error: ValidationError) -> str:
    """Name each offending key. Values are left out: they may be secrets or task text."""
    problems = []
    for problem in error.errors()[:3]:
        key = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ")
        problems.append(f"{key}: {message}" if key else message)
    return "; ".join(problems)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        case_sensitive=True,
        env_ignore_empty=True,
        frozen=True,
        # Each field is SPANLOOP_<NAME>, unless it names a variable that other tools share.
        alias_generator=lambda name: f"SPANLOOP_{name.upper()}",
    )

    label_studio_url: str | None = Field(default=None, alias="LABEL_STUDIO_URL", pattern=r"^https?://\S+$")
    label_studio_api_key: SecretStr | None = Field(default=None, alias="LABEL_STUDIO_API_KEY")
    # Label Studio's address for browsers, where that is another. The pages link to it.
    studio_public_url: str | None = Field(default=None, pattern=r"^https?://\S+$")
    redis_url: SecretStr | None = Field(default=None, alias="REDIS_URL")
    data_dir: Path = Field(default_factory=lambda: user_data_path("spanloop"))
    encoder: str | None = None
    host: str = "127.0.0.1"
    port: int = Field(default=9090, ge=1, le=65535)
    user: str | None = None
    password: SecretStr | None = None
    poll_seconds: float = Field(default=60, gt=0)

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().absolute()

    @field_validator("encoder")
    @classmethod
    def _absolute_if_folder(cls, encoder: str | None) -> str | None:
        # A worker may run in another working folder.
        return str(Path(encoder).absolute()) if encoder and Path(encoder).is_dir() else encoder

    @field_validator("redis_url")
    @classmethod
    def _check_redis_scheme(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("redis://", "rediss://", "unix://")):
            raise ValueError("must begin with redis://, rediss:// or unix://")
        return url

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        if bool(self.label_studio_url) != bool(self.label_studio_api_key):
            raise ValueError("set LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY together")
        if bool(self.user) != bool(self.password):
            raise ValueError("set SPANLOOP_USER and SPANLOOP_PASSWORD together")
        return self


def load_settings(**flags: Any) -> Settings:
    """Read the environment. Flags that are not None win over it."""
    given = {str(Settings.model_fields[name].alias): value for name, value in flags.items()}
    try:
        return Settings(**{key: value for key, value in given.items() if value is not None})
    except ValidationError as error:
        raise SettingsError(f"Bad settings: {describe(error)}") from None


class ProjectOptions(RoundSettings):
    # A round starts once this many annotations have been added, edited or deleted.
    retrain_every: int = Field(default=20, ge=1)
    # This share of the tasks are whole sentences without suggestions, held out, until there are so many.
    blind_share: float = Field(default=0.1, ge=0, le=0.5)
    blind_cap: int = Field(default=300, ge=0, le=10_000)
    # The project that receives the confirm and relations tasks.
    companion: int | None = Field(default=None, ge=1, lt=2**31)
    # Spanloop writes this into a companion's own extra params.
    companion_of: str | None = Field(default=None, pattern=PROJECT_UID)

    @model_validator(mode="before")
    @classmethod
    def _give_the_companion_work(cls, given: Any) -> Any:
        if (
            isinstance(given, dict)
            and given.get("companion")
            and given.get("method", "spanloop") == "spanloop"
        ):
            return {"asks": "adaptive"} | given
        return given


def read_extra_params(extra_params: object) -> dict[str, Any]:
    """Read "extra params", which the settings form sends as a string and the API as an object."""
    remedy = 'Extra params must be JSON, such as {"top_k": 100}'
    try:
        if isinstance(extra_params, str):
            extra_params = json.loads(extra_params) if extra_params.strip() else None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{remedy}: {error}") from None
    if not isinstance(extra_params, dict | None):
        raise SettingsError(f"{remedy}: an object, in braces.")
    return dict(extra_params or {})


def parse_options(extra_params: object) -> ProjectOptions:
    try:
        return ProjectOptions.model_validate(read_extra_params(extra_params))
    except ValidationError as error:
        keys = ", ".join(key for key in ProjectOptions.model_fields if key != "companion_of")
        raise SettingsError(f"Bad extra params: {describe(error)}. The keys are {keys}.") from None
