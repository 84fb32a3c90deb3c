"""Typed BIDE_* settings, read from Django's settings or else from the environment."""

from datetime import timedelta
from functools import cache
from typing import Annotated, Any, Self

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from pydantic import BeforeValidator, ByteSize, Field, HttpUrl, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from recovery.base.durations import Span
from recovery.errors import problems

MAX_SKEW_SECONDS = 2  # how far a worker's clock may be from the database's

NO_DATABASE_HOST = "DATABASE_URL-is-not-set"  # where the service connects when it has no database


def _split(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


Names = Annotated[list[str], NoDecode, BeforeValidator(_split)]


class Settings(BaseSettings):
    """A group of BIDE_* settings. Each app subclasses it, and every subclass is checked at start-up."""

    model_config = SettingsConfigDict(env_prefix="BIDE_", env_ignore_empty=True, frozen=True)

    @classmethod
    @cache
    def get(cls) -> Self:
        names = {field: f"BIDE_{field.upper()}" for field in cls.model_fields}
        return cls.read(
            **{field: getattr(settings, name) for field, name in names.items() if hasattr(settings, name)}
        )

    @classmethod
    def read(cls, **given: Any) -> Self:
        """Read and validate without Django's settings, so that a settings module can call it."""
        try:
            return cls(**given)
        except SettingsError as error:
            name = str(error).split('"')[1].upper()
            raise ImproperlyConfigured(f"BIDE_{name}: it is not valid JSON ({error.__cause__}).") from None
        except ValidationError as error:
            raise ImproperlyConfigured(
                "; ".join(
                    f"{f'BIDE_{field.upper()}: ' if field else ''}{text.removeprefix('Value error, ')}"
                    for field, text in problems(error)
                )
            ) from None


@receiver(setting_changed)
def _clear_cache(**_: Any) -> None:
    Settings.get.cache_clear()


class CoreSettings(Settings):
    url: HttpUrl = HttpUrl("http://127.0.0.1:8000")
    flows: Names = []
    flows_path: str = ""
    long_polls: int = Field(10_000, ge=1)
    lease: Span = Field(timedelta(seconds=15), ge=timedelta(seconds=1))
    stall_timeout: Span = Field(timedelta(minutes=30), ge=timedelta(seconds=1))
    body_timeout: Span = Field(timedelta(minutes=10), ge=timedelta(seconds=1))
    parallel_steps: int = Field(64, ge=1, le=1000)
    warm_runs: int = Field(100, ge=0)
    # Well below Redis's visibility timeout of an hour, past which a held ETA task is delivered again.
    eta_horizon: Span = Field(timedelta(minutes=2), le=timedelta(minutes=30))
    deploy_grace: Span = timedelta(minutes=1)
    code_version: str = Field("", max_length=64)
    max_file: ByteSize = Field(ByteSize(5 * 1024**3), gt=0)
    strict: bool = False
    step_logs: bool = False
    print_tracebacks: bool = False
    allow_hosts: Names = []
    calls_per_worker: int = Field(32, ge=1)
    encryption_keys: Names = Field([], repr=False)
    watch_database_url: str = Field("", repr=False)


def conf() -> CoreSettings:
    return CoreSettings.get()
