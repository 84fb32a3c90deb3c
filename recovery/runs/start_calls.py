"""`bide.start`, `bide.start_many` and `bide.child`: the calls that start a run."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, TypeVar
from uuid import UUID

from django.contrib.auth import get_user_model

from recovery.auth.access import User
from recovery.base.durations import Duration
from recovery.errors import Invalid
from recovery.models import Run
from recovery.runs.calls import timeout_at, wait_for
from recovery.runs.context import (
    current_workspace,
    derived_seed,
    idempotency_key,
    in_flow,
    key_of,
    require_flow,
)
from recovery.runs.definitions import FLOWS, Flow, find_flow
from recovery.runs.handle import RunHandle
from recovery.runs.history import Lease, Record
from recovery.runs.lifecycle import CHILD
from recovery.runs.signatures import as_child, as_start, as_start_many
from recovery.runs.start import pair_with_keys, start_run, start_runs
from recovery.runs.step_callers import own_step
from recovery.runs.withdrawn_work import repeats_of

T = TypeVar("T")


@as_child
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


# In a flow, these are steps that are safe to repeat. They are not written with the checkpoint,
# because each locks another run.


@as_start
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


@own_step("start", retries=3, acts=True)
def _start(flow: str, input: Any, key: str | None, user: User, options: Any) -> tuple[UUID, bool]:
    key = key or idempotency_key()
    handle = start_run(FLOWS[flow], input, key=key, started_by=_user_id(user), **options)
    return handle.id, handle.created


@as_start_many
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


@own_step("start_many", retries=3, acts=True)
def _start_many(flow: str, pairs: Any, user: User, options: Any) -> list[tuple[UUID, bool]]:
    keys = [key or f"{idempotency_key()}.{n}" for n, (_, key) in enumerate(pairs)]
    inputs = [input for input, _ in pairs]
    handles = start_runs(FLOWS[flow], inputs, keys, started_by=_user_id(user), **options)
    return [(handle.id, handle.created) for handle in handles]
