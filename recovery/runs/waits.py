"""Ending a wait from outside its run: by an answer, by its time, or by withdrawal. One of them wins."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from django.db.models import Q, QuerySet
from django.utils import timezone

from recovery.base.compiled_queries import Compiled
from recovery.base.transactions import transition
from recovery.claims.recovery_actions import ACTION_KINDS
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.registry import deadline
from recovery.models import Call, CallState, Closure
from recovery.runs import queries
from recovery.runs.attempt_causes import attempt_causes
from recovery.runs.causes import Cause, Reader
from recovery.runs.failures import Failure
from recovery.runs.signal_causes import signal_causes

WAIT_KINDS: dict[str, "WaitKind"] = {}
WITHDRAWN_WORK = "withdrawn_work"  # the kind of recovery action that asks whether to repeat it


@dataclass(frozen=True)
class Aftermath:
    """What became of the work outside that a withdrawn wait stood for. By default, it never began."""

    happened: Sequence[str] = ()  # sentences for an operator, of which the first sums it up
    under_way: str = ""  # names whatever has yet to end
    result: str | None = None  # as JSON text, if the work was completed all the same


@dataclass(frozen=True)
class WaitKind:
    """A kind of wait. Declaring one registers it.

    `abandoned(wait_id, state)` runs in the transaction that expires or withdraws a wait of this kind.
    `under_way(waits)` picks those whose work outside goes on, although they have ended.
    With `aftermath(wait_id)`, a retry can reopen a wait that the failure withdrew.
    `causes(waits, reader)` says why these open waits, all of one workspace, have not ended. It is given many
    at once so that it can share its queries, and is not read to its end.
    `time_limits(waits)` gives, by wait, any limit that the work outside keeps in place of the wait's
    `due_at`. A duration is one that has yet to start.
    `summaries(waits)` gives, by wait, what it waits for now, if that can change while it is open.
    """

    name: str
    parks_as: Closure = Closure.WAITING_EVENT
    abandoned: Callable[[UUID, CallState], None] = lambda wait_id, state: None
    under_way: Callable[[QuerySet[Call]], QuerySet[Call]] | None = None
    aftermath: Callable[[UUID], Aftermath] | None = None
    brings_answer: bool = False  # a decision from outside, which a replay must not pass over
    causes: Callable[[Sequence[Call], Reader], Iterable[Cause]] = lambda waits, reader: ()
    time_limits: Callable[[Sequence[Call]], Mapping[UUID, datetime | timedelta]] = lambda waits: {}
    summaries: Callable[[Sequence[Call]], Mapping[UUID, str]] = lambda waits: {}

    @property
    def asks_people(self) -> bool:
        return self.parks_as == Closure.WAITING_APPROVAL

    def __post_init__(self) -> None:
        WAIT_KINDS[self.name] = self


def kinds_that_ask_people() -> list[str]:
    return [kind.name for kind in WAIT_KINDS.values() if kind.asks_people]


TIMER = WaitKind("timer", Closure.WAITING_TIMER)
TIMEOUT = "a timeout"  # the summary of a timer that an async flow has set for anything but a sleep
SIGNAL = WaitKind("signal", brings_answer=True, causes=signal_causes)
# It waits out its backoff. `jobs` has steps and effects.
WaitKind("transaction", Closure.WAITING_TIMER, causes=attempt_causes)


@Compiled
def _run_of(wait_id: UUID | str) -> QuerySet[Call, UUID]:
    return Call.objects.filter(id=wait_id).values_list("run_id", flat=True).order_by()


@Compiled
def _locked_call(call_id: UUID | str) -> QuerySet[Call]:
    return Call.objects.select_for_update(no_key=True).filter(id=call_id).order_by()


def lock_wait(wait_id: UUID | str) -> Call | None:
    """Lock a wait and, first, its run, whose lock guards its projections too. Lock nothing else first."""
    for run_id in _run_of(wait_id):
        queries.lock_run(run_id)
    return _locked_call.first(wait_id)


def resolve_wait(wait_id: UUID, result: str) -> bool:
    """Give a wait its result, as JSON text, and wake its run. False if it is over, or its time is up."""
    return queries.settle_wait(wait_id, CallState.SUCCEEDED.value, result, None) is not None


def fail_wait(wait_id: UUID, error: BaseException) -> bool:
    """Like `resolve_wait`, but the flow gets an error of this type and message."""
    return queries.settle_wait(wait_id, CallState.FAILED.value, "null", Failure.of(error).text) is not None


def expire_wait(wait_id: UUID) -> bool:
    """End a wait if its time is up. Call it in a transaction."""
    settled = queries.settle_wait(wait_id, None, "null", None)
    if settled:
        WAIT_KINDS[settled.kind].abandoned(wait_id, settled.state)
    return settled is not None


def expire_overdue(run_id: UUID) -> None:
    """End a running run's waits whose time is up, without waiting for their deadlines to fire."""
    overdue = Call.objects.filter(run_id=run_id, state=CallState.WAITING, due_at__lte=timezone.now())
    for wait_id in overdue.order_by("due_at", "number").values_list("id", flat=True):
        transition(expire_wait)(wait_id)


def withdraw_waits(calls: QuerySet[Call]) -> None:
    """Withdraw those of these calls that are still open. The caller holds the lock on their run."""
    # An effect of unknown outcome stays for review. Any other blocked call is a wait like the rest.
    blocked = Q(state=CallState.UNKNOWN) & ~Q(kind="effect")
    pending = Q(state__in=[CallState.WAITING, CallState.READY]) | blocked
    waits = dict(calls.filter(pending).values_list("id", "kind"))
    if not waits:
        return
    Call.objects.filter(id__in=waits).update(state=CallState.WITHDRAWN, settled_at=timezone.now())
    for wait_id, kind in waits.items():
        WAIT_KINDS[kind].abandoned(wait_id, CallState.WITHDRAWN)
        if WAIT_KINDS[kind].aftermath:
            ACTION_KINDS[WITHDRAWN_WORK].close(wait_id, CallState.WITHDRAWN)
    disarm(WAIT_DUE, *waits)


def withdraw_wait(wait_id: UUID) -> None:
    withdraw_waits(Call.objects.filter(id=wait_id))


def block_wait(wait_id: UUID, reason: str) -> None:
    """Mark a wait's outcome as unknown. The run blocks on it when it next replays."""
    Call.objects.filter(id=wait_id).update(state=CallState.UNKNOWN, stop_reason=reason)


def unblock_wait(wait_id: UUID) -> bool:
    """Undo `block_wait`. False if the wait was not blocked."""
    blocked = Call.objects.filter(id=wait_id, state=CallState.UNKNOWN)
    return bool(blocked.update(state=CallState.WAITING, stop_reason=""))


def replace_wait(wait_id: UUID, why: str) -> None:
    """Discard a wait and its answer, so that replay opens a new one. The caller holds the run's lock."""
    withdraw_wait(wait_id)
    wait = Call.objects.get(id=wait_id)
    make_later_calls_skippable(wait)
    remove_from_history(wait, why)


def set_shown(wait_id: UUID, shown: str) -> None:
    """Let a wait's answer count for what has this digest. See `shown` in `wait_for`."""
    Call.objects.filter(id=wait_id).update(shown=shown)


def remove_from_history(wait: Call, why: str) -> None:
    """Take an ended wait out of the history, so that replay opens a new one. The caller holds the lock."""
    Call.objects.filter(id=wait.id).update(lost=True, name=f"{wait.name} ({why} {wait.id.hex[-8:]})")


def make_later_calls_skippable(call: Call) -> None:
    """Let replay skip the answers after this call, which an operator is having made again."""
    later = Q(number__gt=call.number) if call.number else Q(number__isnull=False) | Q(id__gt=call.id)
    Call.objects.filter(later, run_id=call.run_id).update(skippable=True)


@deadline("wait.due", fast_path=queries.fire_wait, batch=queries.fire_waits)
def WAIT_DUE(key: str) -> None:
    if not expire_wait(UUID(key)):
        for wait in Call.objects.filter(id=key, state=CallState.WAITING, due_at__isnull=False):
            arm(WAIT_DUE, key, wait.due_at, workspace=wait.workspace_id)  # fired before its saved time
