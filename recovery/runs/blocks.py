"""Blocking a run until an operator resolves a recovery action, and unblocking it."""

from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.dispatch import receiver

from recovery.base.transactions import transition
from recovery.claims.recovery_actions import ACTION_KINDS, ActionKind, add_evidence
from recovery.deadlines import pubsub
from recovery.errors import storable
from recovery.models import FINISHED, ActionState, Closure, RecoveryAction, Run, Status
from recovery.runs import queries
from recovery.runs.halts import Diverged
from recovery.runs.history import Lease
from recovery.runs.lifecycle import end_run, run_stopped


def announce_block(run_id: UUID, reason: str) -> None:
    Run.objects.filter(id=run_id).update(stop_reason=storable(reason))
    run_stopped.send(Run, run=Run.objects.get(id=run_id))
    pubsub.publish(run_id)


def unblock(run_id: UUID) -> None:
    """Let a blocked run replay, unless a recovery action that holds the whole run is still open."""
    queries.wake_run(run_id, unblock=not _open_actions(run_id).exists())


def _open_actions(run_id: UUID) -> QuerySet[RecoveryAction]:
    kinds = [kind.name for kind in ACTION_KINDS.values() if kind.holds_run]
    return RecoveryAction.objects.filter(run_id=run_id, state=ActionState.OPEN, kind__in=kinds)


def retry_or_fail(action: RecoveryAction, resolution: str, result: Any) -> None:
    run = Run.objects.get(id=str(action.run_id))
    if resolution == "fail":
        end_run(run, Status.FAILED, f"{action.resolved_by} failed it. {action.reason}")
    else:
        unblock(run.id)


FAIL = {"fail": "Fail the run."}
CRASH_LOOP = ActionKind(
    "crash_loop", {"retry": "The cause is fixed. Run it again.", **FAIL}, retry_or_fail, holds_run=True
)
STUCK_FLOW = ActionKind(
    "stuck_flow", {"retry": "The code is fixed. Replay it.", **FAIL}, retry_or_fail, holds_run=True
)
CODE_MISMATCH = ActionKind(
    "code_mismatch",
    {"retry": "Code that fits is deployed. Replay it.", **FAIL},
    retry_or_fail,
    holds_run=True,
)
WORKER_ERROR = ActionKind(
    "worker_error", {"retry": "The cause is fixed. Replay it.", **FAIL}, retry_or_fail, holds_run=True
)


@receiver(run_stopped)
def _close_actions(run: Run, **_: Any) -> None:
    for action in _open_actions(run.id) if run.status in FINISHED else ():
        ACTION_KINDS[action.kind].close(action.subject, run.status)


def block_run(run: Run, kind: ActionKind, reason: str) -> None:
    facts = {"worker": run.worker, "code_version": run.code_version, "revision": run.revision}
    add_evidence(run.id, kind.name, facts, workspace=run.workspace_id)
    kind.open(run.id, reason, workspace=run.workspace_id, run_id=run.id)
    announce_block(run.id, reason)


@transition
def block_diverged(lease: Lease, halt: Diverged) -> None:
    """Block the run at once, since another worker would diverge too."""
    if queries.release_run(lease.run_id, lease.id, Status.BLOCKED, Closure.BLOCKED) == "saved":
        kind, place = halt.action_kind, lease.workspace
        add_evidence(halt.subject, kind.name, halt.evidence, workspace=place)
        kind.open(halt.subject, str(halt), workspace=place, run_id=lease.run_id, only=halt.resolutions)
        announce_block(lease.run_id, str(halt))
