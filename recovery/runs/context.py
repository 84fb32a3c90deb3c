"""Where the calling code is: in a flow's body, inside one of its steps, or in neither."""

import decimal
from contextvars import Context, ContextVar, copy_context
from typing import TYPE_CHECKING
from uuid import UUID, uuid5

from recovery.errors import Misuse

if TYPE_CHECKING:
    from recovery.models import Call
    from recovery.runs.hot import Record
    from recovery.runs.replay import Branch

BRANCH: ContextVar["Branch | None"] = ContextVar("bide_branch", default=None)
INSIDE: ContextVar["Record | None"] = ContextVar("bide_inside", default=None)


def isolated_context() -> Context:
    """A copy of the current context for users' code, so that whatever that code sets ends with it."""
    context = copy_context()
    # `getcontext().prec = 2` changes an object, which a copy of the context would still share.
    context.run(decimal.setcontext, decimal.getcontext().copy())
    return context


def in_flow() -> bool:
    """True in a flow's own body, where calls are recorded."""
    return BRANCH.get() is not None and INSIDE.get() is None


def current_branch(what: str) -> "Branch":
    branch, inside = BRANCH.get(), INSIDE.get()
    if inside is not None:
        raise Misuse(f"{what} cannot be used inside the {inside.kind} {inside.name}. Call it from the flow.")
    if branch is None:
        raise Misuse(f"{what} works only in a flow, on the flow's own thread. Start one with bide.start().")
    return branch


def current_workspace(named: str | None = None) -> str:
    """The one named, else the calling run's, else the default."""
    branch = BRANCH.get()
    return named or (branch.replay.lease.workspace if branch else "default")


def run_id() -> UUID:
    """The id of the calling run."""
    branch = BRANCH.get()
    if branch is None:
        raise Misuse("bide.run_id() works only in a flow or one of its steps.")
    return branch.replay.lease.run_id


def idempotency_key() -> str:
    """A key for the calling step, effect or check, the same on each of its attempts."""
    branch, inside = BRANCH.get(), INSIDE.get()
    if branch is None or inside is None:
        raise Misuse("bide.idempotency_key() works only inside a step, an effect or its check.")
    lease = branch.replay.lease
    return str(key_of(inside, lease.run_id, lease.key_seed))


def key_of(call: "Record | Call", run: UUID, seed: UUID | None) -> UUID:
    """The idempotency key of a call of this run."""
    # A worker of the first release knows no seed, and may have begun the call during an upgrade.
    root = seed if seed and call.races is not None else run
    return uuid5(root, f"{call.branch}\n{call.name}\n{call.count}")


def derived_seed(run: UUID, seed: UUID | None, purpose: str) -> UUID:
    """The key seed of a run that follows from this one. Its id is new after a restore, but this is not."""
    return uuid5(seed or run, purpose)
