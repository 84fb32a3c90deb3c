"""Adding a call to a run's history from outside its replay, as a request does. The caller holds its lock."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from django.utils import timezone

from recovery.base.conf import conf
from recovery.claims.claim import Claim
from recovery.deadlines.arm import arm
from recovery.errors import storable
from recovery.ids import new_id
from recovery.models import Call, CallState
from recovery.runs.attempts import AttemptResult
from recovery.runs.code_manifest import save_manifest
from recovery.runs.definitions import ONCE
from recovery.runs.effects import settle_effect
from recovery.runs.unknown_effects import EFFECTS
from recovery.runs.waits import WAIT_DUE, WaitKind
from recovery.values import digest


@dataclass(frozen=True)
class CallPosition:
    """Where a call stands in its run's history, and the digest of its arguments."""

    branch: str
    name: str
    count: int
    digest: str
    read_outside: bool = False  # whether the pass that made the call had read outside a step

    @classmethod
    def first(cls, name: str, arguments: str) -> "CallPosition":
        """The position of the first call of this name in a flow's body. `arguments` is canonical JSON."""
        return cls("", name, 1, digest(arguments))

    @classmethod
    def after(cls, call: Call) -> "CallPosition":
        return cls(call.branch, call.name, call.count + 1, call.digest, call.read_outside)


def add_wait(
    kind: WaitKind,
    run_id: UUID,
    workspace: str,
    position: CallPosition,
    *,
    summary: str,
    due_at: datetime | None = None,
    result: str | None = None,
    shown: str = "",
) -> Call:
    """Record a wait, as `wait_for` would. Given a `result`, as JSON text, it is over at once."""
    wait = Call(run_id=run_id, workspace_id=workspace, kind=kind.name, shown=shown, **vars(position))
    wait.summary, wait.code = storable(summary, 500), save_manifest()
    if result is None:
        wait.state, wait.due_at = CallState.WAITING, due_at
    else:
        wait.state, wait.result, wait.settled_at = CallState.SUCCEEDED, result, timezone.now()
    wait.save(force_insert=True)
    if wait.due_at:
        arm(WAIT_DUE, wait.id, wait.due_at, workspace=workspace)
    return wait


def claim_external_effect(
    id: UUID, run_id: UUID, workspace: str, position: CallPosition, summary: str, lasts: timedelta
) -> Call:
    """Claim an effect for a program outside Bide. With no report in time, it goes to review."""
    new = Call(id=id, run_id=run_id, workspace_id=workspace, kind="effect", **vars(position))
    effect = Call.objects.filter(id=id).first() or new
    effect.state, effect.summary = CallState.RUNNING, storable(summary)
    EFFECTS.take(effect, lasts)
    effect.save()
    return effect


def settle_external_effect(effect: Call, attempt: int, ended: AttemptResult, *, current: bool) -> bool:
    """Save a report. False if it is late or not `current`, and so is kept only as evidence."""
    held = effect.attempt_id if current else None
    claim = Claim(effect.id, held or new_id(), effect.workspace_id, conf().lease)
    settle_effect(None, claim, attempt, ONCE, ended)
    return held is not None
