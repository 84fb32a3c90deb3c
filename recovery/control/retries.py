"""Carrying on a run that has failed or is blocked, for whoever does not want to tell the two apart."""

from uuid import UUID

from recovery.base.transactions import transition
from recovery.claims.recovery_actions import ACTION_KINDS, resolve
from recovery.control import reports
from recovery.models import ActionState, Status
from recovery.runs import queries
from recovery.runs.lifecycle import retry_run


@transition
def retry_or_unblock(run_id: UUID, *, by: str) -> str:
    """Returns what to tell the operator. An unknown outcome is never resolved: it needs a decision."""
    run = queries.lock_run(run_id)
    kinds = [name for name, kind in ACTION_KINDS.items() if kind.holds_run]
    holding = run.actions.filter(state=ActionState.OPEN, kind__in=kinds) if run else ()
    actions = [action for action in holding if "retry" in action.resolutions]
    if not (run and run.status == Status.BLOCKED and actions):
        return reports.retried(run_id, retry_run(run_id))
    resolved = [resolve(action.id, "retry", version=action.version, by=by) for action in actions]
    return reports.resolved(resolved[-1])
