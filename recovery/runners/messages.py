"""What a runner or a sandbox tells Bide. A runner outlives its release, so fields may only be added."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any

from pydantic import AfterValidator, Base64Bytes, BaseModel, Field

from recovery.errors import storable
from recovery.runners.remote.root import CHECKPOINT_BYTES, MOST_TOOL_EVENTS

Count = Annotated[int, Field(ge=0, lt=2**31)]
ExitCode = Annotated[int, Field(gt=-(2**31), lt=2**31)]


def _text(limit: int) -> Any:
    return AfterValidator(lambda text: storable(text, limit)[:limit])


class Identity(BaseModel, frozen=True):
    host: Annotated[str, _text(255)]
    boot_id: Annotated[str, _text(255)]
    namespace: Annotated[str, _text(255)]
    pid: int
    started: int
    attempt: int


class Checkpoint(BaseModel):
    number: Count
    text: Annotated[str, _text(CHECKPOINT_BYTES)]


class ToolEvent(BaseModel):
    number: int = Field(ge=1, le=MOST_TOOL_EVENTS)
    attempt: Count
    name: Annotated[str, _text(255)]
    detail: Annotated[str, _text(1000)]
    at: datetime


class Output(BaseModel):
    data: Base64Bytes
    end: int = Field(ge=0, lt=2**63, description="How many bytes there have been, these included.")


class Exit(BaseModel):
    code: ExitCode | None
    timed_out: bool
    files: dict[str, Base64Bytes] = {}
    omitted: dict[str, str] = {}
    keep: bool = Field(False, description="A file that was asked for is still only in the working folder.")


class News(BaseModel):
    identity: Identity | None = None
    checkpoint: Checkpoint | None = None
    tool_events: list[ToolEvent] = []
    output: Output | None = None
    exit: Exit | None = None


class Liveness(StrEnum):
    ABSENT = "absent"  # the root is missing, or shows no runner
    ALIVE = "alive"
    DEAD = "dead"
    UNKNOWN = "unknown"
    UNREACHABLE = "unreachable"


class Observation(News):
    runner: Liveness
    traces: list[str] = []


class Seen(BaseModel, from_attributes=True):
    """How much of a launch's news Bide has."""

    output_bytes: int
    checkpoints: int
    tool_events: int


class Acknowledgement(BaseModel):
    seen: Seen
    period: float = Field(description="Seconds between reports.")
    over: bool
