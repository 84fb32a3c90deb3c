"""The settings that only the assembled service has."""

import os
import sys
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

from dotenv import dotenv_values, load_dotenv
from pydantic import Field, field_validator

from recovery.base.conf import Settings
from recovery.base.durations import Span

DATA = Path(os.environ.get("BIDE_DATA", ".bide"))


def load_saved() -> Path:
    """With no database named, use the one that `bide up` made. Returns the data folder that is in use."""
    if sys.argv[1:2] == ["up"]:  # it writes them
        return DATA
    data = _data_above() or DATA
    if not os.access(data / "env", os.R_OK):
        return DATA
    # A replay needs the flows of `bide up`, also where both were given a database of the user's own.
    is_replay = sys.argv[1:2] == ["replay"] or sys.argv[1:3] == ["runs", "export"]
    named = os.environ.get("DATABASE_URL")
    if named and not (
        is_replay and named == dotenv_values(data / "env", interpolate=False).get("DATABASE_URL")
    ):
        return DATA
    load_dotenv(data / "env", interpolate=False)
    if data != DATA:
        # The flows are there. It is late on the path, yet before this folder, where a namesake may be.
        sys.path.insert(len(sys.path) - (sys.path[-1] == os.getcwd()), str(data.parent))
    return data


def _data_above() -> Path | None:
    """The nearest `.bide` in a parent folder. It names code to run, so it must be this user's own."""
    if "BIDE_DATA" in os.environ or os.path.lexists(DATA):
        return None
    with suppress(OSError):
        for data in (folder / DATA for folder in Path.cwd().parents):
            if os.path.lexists(data):
                owners = {path.lstat().st_uid for path in (data.parent, data, data / "env")}
                return data if owners == {os.geteuid()} else None
    return None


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
