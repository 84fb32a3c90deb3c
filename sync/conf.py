"""The settings of repository sync."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ByteSize, Field, HttpUrl, model_validator
from pydantic_settings import NoDecode

from recovery.base.conf import Settings
from recovery.base.durations import Span

_SECOND = timedelta(seconds=1)


def _folders(value: Any) -> Any:
    """Split a list of folders at commas and colons. Not at spaces, which a folder's name may hold."""
    if not isinstance(value, str):
        return value
    return [part.strip() for part in value.replace(":", ",").split(",") if part.strip()]


class SyncSettings(Settings):
    data: Path | None = None
    sync_cache: Path | None = None
    sync_local_roots: Annotated[list[Path], NoDecode, BeforeValidator(_folders)] = []
    sync_credentials: Path | None = None
    sync_cadence: Span = Field(timedelta(minutes=30), ge=_SECOND)
    sync_backoff_cap: Span = Field(timedelta(hours=2), ge=_SECOND)
    sync_probe_interval: Span = Field(timedelta(seconds=30), ge=_SECOND, le=timedelta(minutes=10))
    sync_slice: Span = Field(timedelta(minutes=5), le=timedelta(minutes=5))
    # Git cannot resume a fetch, so this is the one piece of work that may be allowed to outlast a slice.
    sync_fetch_timeout: Span = Field(timedelta(minutes=4), gt=timedelta(0), le=timedelta(days=1))
    sync_max_fetch: ByteSize = Field(ByteSize(20 * 1024**3), gt=0)
    sync_concurrency: int = Field(6, ge=1)
    sync_per_host: int = Field(4, ge=1)
    sync_max_file_bytes: int = Field(1024 * 1024, ge=1, le=16 * 1024 * 1024)
    embeddings_url: HttpUrl | None = Field(None, repr=False)
    embeddings_model: str = Field("", max_length=200)
    embeddings_key: str = Field("", repr=False)
    embeddings_dimensions: int | None = Field(None, ge=1)
    embeddings_batch: int = Field(32, ge=1, le=256)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.embeddings_url) != bool(self.embeddings_model):
            raise ValueError("set BIDE_EMBEDDINGS_URL and BIDE_EMBEDDINGS_MODEL together, or neither")
        if self.sync_backoff_cap < self.sync_cadence:
            raise ValueError("BIDE_SYNC_BACKOFF_CAP cannot be shorter than BIDE_SYNC_CADENCE")
        return self

    @property
    def mirrors(self) -> Path:
        return (self.sync_cache or (self.data or Path.home() / ".cache/bide") / "mirrors").absolute()


def conf() -> SyncSettings:
    return SyncSettings.get()
