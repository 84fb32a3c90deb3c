"""Where the calling code is: in a flow's body, inside one of its steps, or in neither."""

from contextvars import ContextVar
from typing import TYPE_CHECKING
from uuid import UUID, uuid5

from recovery.errors import Misuse

if TYPE_CHECKING:
    from recovery.runs.hot import Record
    from recovery.runs.replay import Branch

BRANCH: ContextVar["Branch | None"] = ContextVar("bide_branch", default=None)
INSIDE: ContextVar["Record | None"] = ContextVar("bide_inside", default=None)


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
    inside = INSIDE.get()
    if inside is None:
        raise Misuse("bide.idempotency_key() works only inside a step, an effect or its check.")
    return key_of(run_id(), inside.branch, inside.name, inside.count)


def key_of(run: UUID, branch: str, name: str, count: int) -> str:
    return str(uuid5(run, f"{branch}\n{name}\n{count}"))
