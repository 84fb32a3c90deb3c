"""A run and its recorded calls, as the worker that replays it holds them in memory."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, cast
from uuid import UUID

from recovery.claims.claim import Claim
from recovery.models import Call, call_label

Identity = tuple[str, str, int]  # of a call in its run: its branch, its name and its count
EFFECT_KINDS = ("effect", "transaction")  # the calls that a run makes at most once


class BodyActivity:
    """Shows another thread whether a flow's body gets on. Inside `with`, the body waits for other code."""

    def __init__(self) -> None:
        self._waits = self._ticks = 0
        self.thread = threading.get_ident()  # the one that runs the body

    def __enter__(self) -> None:
        self._waits += 1

    def __exit__(self, *_: object) -> None:
        self._waits -= 1
        self.made_a_call()

    def made_a_call(self) -> None:
        self._ticks = 0

    def tick(self) -> int:
        """For how many ticks the body has run since it last made a call."""
        self._ticks = 0 if self._waits else self._ticks + 1
        return self._ticks


@dataclass(frozen=True)
class Lease:
    """A run as the worker that holds it sees it."""

    claim: Claim
    flow: str
    input: str
    parent_call_id: UUID | None
    revision: int
    # What came with the claim, for the first pass alone. With None, the history must be loaded.
    history: "Snapshot | None" = field(default=None, compare=False)
    trace: str = ""
    key_seed: UUID | None = None
    suspect: bool = False  # it was running when a process died
    activity: BodyActivity = field(default_factory=BodyActivity, compare=False)
    under_way: dict["Record", datetime] = field(default_factory=dict, compare=False)  # since when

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


class _Loaded:
    """A text field with a default. If it has been dropped from a record, reading it loads it again."""

    def __init__(self, default: str) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, record: "Record | None", owner: type) -> str:
        if record is None:
            return self._default
        assert record.load
        record.load(record)
        return cast(str, vars(record)[self._name])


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
    result: str = cast(str, _Loaded("null"))
    error: str = cast(str, _Loaded(""))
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
    lost: bool = False
    inline: bool = False
    cancelled: bool = False
    left_out: int = 0  # the bytes of its result or its error, if the history came without that
    # The history does not load the rest.
    checksums: dict[str, int] | None = None
    summary: str = ""
    correlation: str | None = None
    due_at: datetime | None = None
    created_at: datetime | None = None
    load: Callable[["Record"], None] | None = None
    rank: int | None = None  # the number of its present state, once that is known and can resume a fiber
    reached: bool = False  # whether the pass has come to that number

    @property
    def identity(self) -> Identity:
        return self.branch, self.name, self.count

    def take_state_of(self, saved: "Record") -> None:
        """Catch up with the database. Another worker may have made the call, under an id of its own."""
        kept = ("checksums", "summary", "correlation", "due_at", "created_at", "load")
        vars(self).update({name: value for name, value in vars(saved).items() if name not in kept})

    def __str__(self) -> str:
        return call_label(self.branch, self.name, self.count)


class Snapshot(NamedTuple):
    """A run's calls, or those that have changed, as of one moment."""

    revision: int
    generation: int | None  # None for a run that has never been activated
    calls: list[Record]
    parked_number: int = 0

    @classmethod
    def of(cls, rows: Sequence[Sequence[Any]]) -> "Snapshot":
        """From the rows of the SQL function `history`."""
        revision, generation, parked = rows[0][:3]
        return cls(revision, generation, [Record(*row[3:]) for row in rows if row[3]], parked or 0)


def latest_number(call: Record | Call) -> int:
    """The number of a call's present state. Release 0.1's calls have 0."""
    return call.settled_number or call.number or 0


def position(call: Record | Call) -> tuple[int, UUID]:
    """A key that sorts saved calls in the order in which they were made."""
    return call.number or 0, call.id
