"""What flow code may call. `start`, `start_many`, `signal` and `cancel` also work outside a flow."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, TypeVar
from uuid import UUID

from django.contrib.auth import get_user_model
from django.utils import timezone

from recovery.auth.access import User
from recovery.base.durations import Duration, parse_moment
from recovery.control.compensation import compensate as compensate
from recovery.control.patches import patched as patched
from recovery.errors import Conflict, Invalid, Misuse, NotFound
from recovery.ids import parse_id
from recovery.models import Run
from recovery.runs.calls import timeout_at, wait_for
from recovery.runs.context import (
    CURRENT_RUN,
    current_workspace,
    derived_seed,
    idempotency_key,
    in_flow,
    key_of,
    require_flow,
)
from recovery.runs.continuations import start_over as start_over
from recovery.runs.decorators import own_step
from recovery.runs.definitions import FLOWS, Flow, find_flow
from recovery.runs.fan_out import gather as gather, map as map
from recovery.runs.handle import RunHandle
from recovery.runs.history import Lease, Record
from recovery.runs.lifecycle import CHILD, cancel_run
from recovery.runs.monitor import unmonitored
from recovery.runs.outputs import publish as publish, stream as stream
from recovery.runs.progress import heartbeat as heartbeat, last_heartbeat as last_heartbeat
from recovery.runs.races import race as race
from recovery.runs.randomness import random as random, uuid as uuid
from recovery.runs.signals import Accepted, accept_signal, checked_correlation, wait_for_signal
from recovery.runs.start import pair_with_keys, start_run, start_runs
from recovery.runs.twins import awaitable, instant
from recovery.runs.waits import TIMER
from recovery.runs.withdrawn_work import repeats_of
from recovery.values import JSON, Codec

T = TypeVar("T")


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


@awaitable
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
def child(
    flow: Flow[..., T] | str,
    input: Mapping[str, Any] | None = None,
    *,
    timeout: Duration | datetime | None = None,
    name: str | None = None,
) -> T:
    """Start another run and park until it finishes. Raises `RunFailed` or `TimedOut`."""
    require_flow("bide.child()")
    found = find_flow(flow)
    found.encode_input(input)

    def start_child(lease: Lease, wait: Record) -> None:
        parent = Run.objects.only("started_by", "labels", "priority", "generation").get(id=lease.run_id)
        seed = key_of(wait, lease.run_id, lease.key_seed)
        if parent.generation and (repeats := repeats_of(wait, lease.run_id)):
            seed = derived_seed(seed, None, f"repeat {repeats}")
        start_run(
            found,
            input,
            workspace=lease.workspace,
            started_by=parent.started_by_id,
            parent_call_id=wait.id,
            key_seed=seed,
            labels=parent.labels,
            priority=found.priority or parent.priority,
        )

    result: T = wait_for(
        CHILD,
        name or found.name,
        input or {},
        summary=f"a child run of {found.name}",
        due_at=timeout_at(timeout),
        opened=start_child,
        codec=found.result,
        acts=True,
    )
    return result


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


# In a flow, these are steps that are safe to repeat. They are not written with the checkpoint,
# because each locks another run.


@awaitable
def start(
    flow: Flow[..., T] | str,
    input: Mapping[str, Any] | None = None,
    *,
    key: str | None = None,
    workspace: str | None = None,
    labels: Mapping[str, str] | None = None,
    priority: int | None = None,
    started_by: User = None,
) -> RunHandle[T]:
    """Start a run, in the caller's transaction if there is one. The same key gives the same run.

    `started_by` is a user or a username, for `ask(self_approval=False)`.
    """
    options = {"workspace": current_workspace(workspace), "labels": labels, "priority": priority}
    if in_flow():
        return RunHandle(*_start(find_flow(flow).name, input, key, started_by, options))
    return start_run(flow, input, key=key, started_by=_user_id(started_by), **options)


def _user_id(user: User) -> Any:
    if isinstance(user, str):
        users: Any = get_user_model()
        name, user = user, users._default_manager.filter(**{users.USERNAME_FIELD: user}).first()
        if user is None:
            raise Invalid("started_by", f"there is no user named {name!r}")
    return user and user.pk


@own_step("start", retries=3)
def _start(flow: str, input: Any, key: str | None, user: User, options: Any) -> tuple[UUID, bool]:
    key = key or idempotency_key()
    handle = start_run(FLOWS[flow], input, key=key, started_by=_user_id(user), **options)
    return handle.id, handle.created


@awaitable
def start_many(
    flow: Flow[..., T] | str,
    inputs: Iterable[Mapping[str, Any] | None],
    *,
    keys: Iterable[str | None] | None = None,
    workspace: str | None = None,
    labels: Mapping[str, str] | None = None,
    priority: int | None = None,
    started_by: User = None,
) -> list[RunHandle[T]]:
    """Start a run for each input, all or none, in one commit. The handles are in the inputs' order."""
    options = {"workspace": current_workspace(workspace), "labels": labels, "priority": priority}
    if in_flow():
        started = _start_many(find_flow(flow).name, pair_with_keys(inputs, keys), started_by, options)
        return [RunHandle(*run) for run in started]
    return start_runs(flow, inputs, keys, started_by=_user_id(started_by), **options)


@own_step("start_many", retries=3)
def _start_many(flow: str, pairs: Any, user: User, options: Any) -> list[tuple[UUID, bool]]:
    keys = [key or f"{idempotency_key()}.{n}" for n, (_, key) in enumerate(pairs)]
    inputs = [input for input, _ in pairs]
    handles = start_runs(FLOWS[flow], inputs, keys, started_by=_user_id(user), **options)
    return [(handle.id, handle.created) for handle in handles]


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


@own_step("signal", retries=3)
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
