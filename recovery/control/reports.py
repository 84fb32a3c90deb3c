"""What an operator is told after changing a run. Each sentence is read from the rows that the change left."""

from collections.abc import Sequence
from uuid import UUID

from recovery.base.text import listed
from recovery.models import (
    FINISHED,
    IN_ORDER,
    ActionState,
    Call,
    CallState,
    FlowControl,
    RecoveryAction,
    Run,
    Status,
)
from recovery.runs import status
from recovery.runs.definitions import FLOWS
from recovery.runs.lifecycle import CHILD, calls_to_retry

_PAST = (Status.SUCCEEDED, Status.FAILED)


def resolved(action: RecoveryAction) -> str:
    """For the row that `resolve` returned."""
    chosen = f"You chose: {action.meaning}"
    return f"{chosen} {_standing(action.run_id)}" if action.run_id else chosen


def cancelled(run_id: UUID) -> str:
    run = Run.objects.defer("input", "result").get(id=run_id)
    said = [_standing(run.latest_id)]
    effects = Call.objects.filter(run_id=run.latest_id, kind="effect", state=CallState.RUNNING)
    if names := listed(effects.defer("result", "error").order_by(*IN_ORDER)):
        said.append(f"An effect that has begun cannot be stopped, so this may still happen: {names}.")
    return " ".join(said)


def retry_question(run: Run) -> str:
    if again := calls_to_retry(run):
        return f"Resume this run? A fresh budget goes to {listed(again)}, and no other call is repeated."
    return (
        "Resume this run? It has no failed call to make again, so it goes on from what it recorded. "
        "If its own code raised the error, it will fail the same way until that is fixed."
    )


def retried(run_id: UUID, again: Sequence[Call]) -> str:
    """`again` is what `retry_run` returned."""
    said = [_standing(run_id)]
    children = Run.objects.filter(parent_call_id__in=[call.id for call in again if call.kind == CHILD.name])
    if again:
        said.append(f"To be tried again: {listed(again)}.")
    else:
        said.append("It had no failed call to make again, so it goes on from what it recorded.")
    for child in children.filter(status__in=[Status.FAILED, Status.CANCELLED]).defer("input", "result"):
        if not child.can_be_retried:
            said.append(f"Its child {child.id} cannot be retried, so it will fail the same way.")
    return " ".join(said)


def _standing(run_id: UUID) -> str:
    run = Run.objects.defer("input", "result").get(id=run_id)
    said = [f"The run {run} has {run.status}." if run.status in _PAST else f"The run {run} is {run.status}."]
    if run.status not in FINISHED:
        paused = run.status == Status.QUEUED and FlowControl.objects.filter(
            workspace=run.workspace_id, flow=run.flow, paused=True
        )
        said.append(
            f"Its flow is paused, so it goes on only once {run.flow} is resumed."
            if paused
            else status.sentence(run)
        )
        if run.flow not in FLOWS and run.status != Status.BLOCKED:
            said.append(
                f"Its flow {run.flow} is not in the loaded code, so it will block unless a worker has it. "
                "Put the flow's module back in BIDE_FLOWS, and restart the workers."
            )
    if count := run.actions.filter(state=ActionState.OPEN).count():
        said.append(f"It still has {count} recovery {'action' if count == 1 else 'actions'} to resolve.")
    return " ".join(said)
