"""What flow code may call. `start`, `start_many`, `signal` and `cancel` also work outside a flow."""

from datetime import datetime
from typing import Any
from uuid import UUID

from django.utils import timezone

from recovery.base.durations import Duration, parse_moment
from recovery.control.compensation import compensate as compensate
from recovery.control.patches import patched as patched
from recovery.errors import Conflict, Misuse, NotFound
from recovery.ids import parse_id
from recovery.models import Run
from recovery.runs.calls import timeout_at, wait_for
from recovery.runs.context import (
    CURRENT_RUN,
    current_workspace,
    idempotency_key,
    in_flow,
)
from recovery.runs.continuations import start_over as start_over
from recovery.runs.fan_out import gather as gather, map as map
from recovery.runs.handle import RunHandle
from recovery.runs.lifecycle import cancel_run
from recovery.runs.monitor import unmonitored
from recovery.runs.outputs import publish as publish, stream as stream
from recovery.runs.progress import heartbeat as heartbeat, last_heartbeat as last_heartbeat
from recovery.runs.races import race as race
from recovery.runs.randomness import random as random, uuid as uuid
from recovery.runs.signals import Accepted, accept_signal, checked_correlation, wait_for_signal
from recovery.runs.signatures import as_receive
from recovery.runs.start_calls import child as child, start as start, start_many as start_many
from recovery.runs.step_callers import own_step
from recovery.runs.twins import awaitable, instant
from recovery.runs.waits import TIMER
from recovery.values import JSON, Codec


@own_step("now")
def _now() -> datetime:
    return timezone.now()


@instant
def now() -> datetime:
    """The time when this call first ran."""
    return _now()


@awaitable
def sleep(duration: Duration | datetime, *, name: str = "sleep") -> None:
    """Park for a duration, or until a time."""
    wait_for(TIMER, name, None, summary="a timer", due_at=lambda: parse_moment(duration, "duration"))


@as_receive
def receive(
    correlation: str, timeout: Duration | datetime | None = None, *, returns: Any = Any, name: str = "receive"
) -> Any:
    """Park until a signal with this correlation arrives, and return its payload. Raises `TimedOut`.

    With `returns`, the payload comes as that type. One that does not fit is rejected, and the wait goes on.
    """
    checked_correlation(correlation)
    codec = JSON if returns is Any else unmonitored(Codec)(returns)
    return wait_for_signal(correlation, name, timeout_at(timeout), f"the signal “{correlation}”", codec)


@awaitable
def get(id: UUID | str, *, workspace: str | None = None) -> RunHandle[Any]:
    """The handle of a run. In a step it reaches only that run's workspace, unless another is named."""
    if in_flow():
        raise Misuse("A flow cannot watch another run. Call bide.get() in a step, or use bide.child().")
    runs = Run.objects.filter(id=(run_id := parse_id(id, "run")))
    if workspace or CURRENT_RUN.get():
        runs = runs.filter(workspace_id=current_workspace(workspace))
    if not runs.exists():
        raise NotFound("There is no such run.")
    return RunHandle(run_id)


# In a flow, these are steps that are safe to repeat, as `start` is.


@awaitable
def signal(
    correlation: str,
    payload: Any = None,
    *,
    idempotency_key: str | None = None,
    workspace: str | None = None,
) -> Accepted:
    """Send a signal, in the caller's transaction if there is one. An early one is kept for its wait."""
    workspace, correlation = current_workspace(workspace), checked_correlation(correlation)
    if in_flow():
        return _signal(correlation, payload, idempotency_key, workspace)
    return accept_signal(workspace, correlation, payload, idempotency_key)


@own_step("signal", retries=3, acts=True)
def _signal(correlation: str, payload: Any, key: str | None, workspace: str) -> Accepted:
    return accept_signal(workspace, correlation, payload, key or idempotency_key())


@awaitable
def cancel(run: RunHandle[Any] | UUID | str, *, workspace: str | None = None) -> bool:
    """Cancel a run and its children. False if it had already succeeded or failed.

    In a flow or its steps it reaches only that run's workspace, unless another is named.
    """
    return _cancel(str(run.id if isinstance(run, RunHandle) else run), workspace)


@own_step("cancel", retries=3)
def _cancel(run_id: str, workspace: str | None) -> bool:
    try:
        cancel_run(run_id, workspace=current_workspace(workspace) if CURRENT_RUN.get() else workspace)
    except Conflict:
        return False
    return True
