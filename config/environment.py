"""The settings that only the assembled service has."""

import os
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

from dotenv import dotenv_values, load_dotenv
from pydantic import Field, field_validator

from recovery.base.conf import Settings
from recovery.base.durations import Span

DATA = Path(os.environ.get("BIDE_DATA", ".bide"))


def load_saved() -> None:
    """With no database named, use the one that `bide up` made, so that other commands find it too."""
    writes_them = sys.argv[1:2] == ["up"]
    if writes_them or not os.access(DATA / "env", os.R_OK):
        return
    # A replay needs the flows of `bide up`, also where both were given a database of the user's own.
    is_replay = sys.argv[1:2] == ["replay"] or sys.argv[1:3] == ["runs", "export"]
    named = os.environ.get("DATABASE_URL")
    if not named or (
        is_replay and named == dotenv_values(DATA / "env", interpolate=False).get("DATABASE_URL")
    ):
        load_dotenv(DATA / "env", interpolate=False)


class ServiceSettings(Settings):
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"
    files: Path | None = None
    files_bucket: str = ""
    time_zone: str = "UTC"
    locale: Path | None = None
    redis_options: dict[str, Any] = Field({}, repr=False)  # Celery's `broker_transport_options`
    web_connections: int = Field(10, ge=2)
    # Under the year that browsers' preload lists ask for, so that joining them takes a choice.
    hsts: Span = timedelta(days=180)

    @field_validator("log_level", mode="before")
    @classmethod
    def _any_case(cls, value: str) -> str:
        return value.strip().upper()
