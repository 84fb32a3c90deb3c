"""A run and its recorded calls, as the worker that replays it holds them in memory."""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from recovery.claims.claim import Claim
from recovery.models import Call, call_label


@dataclass(frozen=True)
class Lease:
    """A run as the worker that holds it sees it."""

    claim: Claim
    flow: str
    input: str
    parent_call_id: UUID | None
    revision: int
    first: bool  # it has no history to load
    trace: str = ""
    key_seed: UUID | None = None

    @property
    def id(self) -> UUID:
        return self.claim.attempt_id

    @property
    def run_id(self) -> UUID:
        run_id: UUID = self.claim.key
        return run_id

    @property
    def workspace(self) -> str:
        return self.claim.workspace


@dataclass(eq=False)
class Record:
    """A recorded call as replay sees it. Its state is None until it is first saved."""

    id: UUID
    branch: str
    name: str
    count: int
    kind: str
    digest: str
    state: str | None = None
    result: str = "null"
    error: str = ""
    attempts: int = 0
    stop_reason: str = ""
    settled_at: datetime | None = None
    number: int | None = None
    settled_number: int | None = None
    races: list[str] | None = None
    code: str = ""
    read_outside: bool = False
    shown: str = ""
    skippable: bool = False
    # The history does not load the rest.
    checksums: dict[str, int] | None = None
    summary: str = ""
    correlation: str | None = None
    due_at: datetime | None = None
    created_at: datetime | None = None

    def __str__(self) -> str:
        return call_label(self.branch, self.name, self.count)


def position(call: Record | Call) -> tuple[int, UUID]:
    """A key that sorts saved calls in the order in which they were made."""
    return call.number or 0, call.id
