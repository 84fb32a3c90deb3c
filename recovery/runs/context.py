"""Where the calling code is: in a flow's body, inside one of its steps, or in neither."""

import decimal
from contextvars import Context, ContextVar, copy_context
from typing import TYPE_CHECKING, Any
from uuid import UUID, uuid5

from recovery.errors import Misuse

if TYPE_CHECKING:
    from recovery.models import Call
    from recovery.runs.history import Lease, Record

CURRENT_RUN: ContextVar["Lease | None"] = ContextVar("bide_run", default=None)
CURRENT_CALL: ContextVar["Record | None"] = ContextVar("bide_call", default=None)
FLOW_LOOP: ContextVar[Any] = ContextVar("bide_loop", default=None)  # set in the tasks of an async flow


def isolated_context(source: Context | None = None) -> Context:
    """A copy of this or the current context for users' code, so that whatever that code sets ends with it."""
    context = copy_context() if source is None else source.copy()
    # `getcontext().prec = 2` changes an object, which a copy of the context would still share.
    context.run(decimal.setcontext, context.run(decimal.getcontext).copy())
    return context


def in_flow() -> bool:
    """True in a flow's own body, where calls are recorded."""
    return CURRENT_RUN.get() is not None and CURRENT_CALL.get() is None


def flow_loop() -> Any:
    """The flow's event loop, if the caller is one of its tasks."""
    return FLOW_LOOP.get() if CURRENT_CALL.get() is None else None


def require_flow(what: str) -> None:
    """Raise unless the caller is in a flow's own body. `what` names the caller in the error."""
    if call := CURRENT_CALL.get():
        raise Misuse(f"{what} cannot be used inside the {call.kind} {call.name}. Call it from the flow.")
    if CURRENT_RUN.get() is None:
        raise Misuse(f"{what} works only in a flow, on the flow's own thread. Start one with bide.start().")


def current_workspace(named: str | None = None) -> str:
    """The workspace that is named, else the calling run's, else the default."""
    lease = CURRENT_RUN.get()
    return named or (lease.workspace if lease else "default")


def run_id() -> UUID:
    """The id of the calling run."""
    lease = CURRENT_RUN.get()
    if lease is None:
        raise Misuse("bide.run_id() works only in a flow or one of its steps.")
    return lease.run_id


def idempotency_key() -> str:
    """A key for the calling step, effect or check, the same on each of its attempts."""
    lease, call = CURRENT_RUN.get(), CURRENT_CALL.get()
    if lease is None or call is None:
        raise Misuse("bide.idempotency_key() works only inside a step, an effect or its check.")
    return str(key_of(call, lease.run_id, lease.key_seed))


def key_of(call: "Record | Call", run: UUID, seed: UUID | None) -> UUID:
    """The idempotency key of a call of this run."""
    # A worker of release 0.1 knows no seed, and may have begun the call during an upgrade.
    root = seed if seed and call.races is not None else run
    return uuid5(root, f"{call.branch}\n{call.name}\n{call.count}")


def derived_seed(run: UUID, seed: UUID | None, purpose: str) -> UUID:
    """The key seed of a run that follows from this one. Unlike that run's id, it survives a restore."""
    return uuid5(seed or run, purpose)
