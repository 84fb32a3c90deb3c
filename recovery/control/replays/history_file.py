"""The JSON form of an exported history. A later release must still read every version that is released."""

import json
from dataclasses import fields
from datetime import datetime
from pathlib import Path
from typing import Any, Literal
from uuid import UUID

from pydantic import BaseModel, ValidationError

from recovery.control.replays.history import History
from recovery.encryption import without_keys
from recovery.errors import BideError, NotFound, problems
from recovery.models import Status
from recovery.runs.failures import Failure
from recovery.runs.history import Record
from recovery.values import digest

FORMAT, VERSION = "bide.history", 1


class BadHistory(BideError):
    code = "bad_history"


class _Error(BaseModel):
    types: list[str]
    message: str
    traceback: str
    snapshot: Any = None  # in the open, so that whoever shares the file can read all that it holds


class _Call(BaseModel):
    id: UUID
    branch: str
    name: str
    count: int
    kind: str
    state: str
    digest: str
    checksums: dict[str, int] | None
    summary: str = ""
    result: str = "null"
    error: _Error | None = None
    attempts: int = 0
    stop_reason: str = ""
    settled_at: datetime | None = None
    number: int | None = None
    settled_number: int | None = None
    races: list[str] | None = None
    read_outside: bool = False
    shown: str = ""
    skippable: bool = False
    lost: bool = False
    inline: bool = False
    cancelled: bool = False


class _Run(BaseModel):
    id: UUID
    flow: str
    key: str | None
    workspace: str
    status: Status
    input: str
    result: str
    reason: str
    next_input: str | None
    parked_number: int
    can_be_retried: bool
    failed_call: UUID | None
    to_retry: list[UUID]
    stand_ins: int
    obstacle: str
    unchecked: dict[UUID, str]


class _File(BaseModel):
    format: Literal["bide.history"]
    version: Literal[1]
    run: _Run
    calls: list[_Call]


def as_data(history: History) -> dict[str, Any]:
    """The content of the file, for a history whose secrets have been taken out."""
    assert history.is_exported
    with without_keys():
        calls = [_Call(**{**vars(call), "error": _error(call.error)}) for call in history.calls]
    run = _Run(**{part.name: getattr(history, part.name) for part in fields(history)})
    # Not pydantic's JSON, which refuses a lone surrogate and turns NaN into null.
    dumped = _File(format="bide.history", version=1, run=run, calls=calls).model_dump(exclude_defaults=True)
    dumped["run"]["unchecked"] = {str(id): why for id, why in history.unchecked.items()}
    data: dict[str, Any] = json.loads(json.dumps(dumped, default=str))
    return data | {"sha256": _checksum(data)}


def _error(text: str) -> _Error | None:
    if not text:
        return None
    saved = Failure.read(text)
    return _Error(
        types=saved.types, message=saved.message, traceback=saved.traceback, snapshot=saved.snapshot
    )


def _checksum(data: dict[str, Any]) -> str:
    """Of the content, so that a formatter or another encoding leaves it valid."""
    return digest(json.dumps({name: part for name, part in data.items() if name != "sha256"}, sort_keys=True))


def read_history(path: Path) -> History:
    again = "Export the run again with `bide runs export RUN --output FILE`."
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise NotFound(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise BadHistory(f"{path} is not JSON, or is cut short ({error}). {again}") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise BadHistory(f"{path} is not a run's history. `bide runs export RUN` writes one.")
    if isinstance(version := data.get("version"), int) and version > VERSION:
        raise BadHistory(f"{path} has format version {version}, and this Bide reads {VERSION}. Upgrade Bide.")
    if data.get("sha256") != _checksum(data):
        raise BadHistory(f"{path} has been changed since it was exported, so it proves nothing. {again}")
    try:
        file = _File.model_validate(data)
    except ValidationError as error:
        raise BadHistory(
            f"{path} is not a valid history ({': '.join(problems(error)[0])}). {again}"
        ) from None
    return History(**dict(file.run), calls=[_record(call) for call in file.calls], is_exported=True)


def _record(call: _Call) -> Record:
    error = ""
    if saved := call.error:
        with without_keys():
            error = Failure(saved.types, saved.message, saved.traceback).with_snapshot(saved.snapshot).text
    return Record(**{**dict(call), "error": error})
