"""Compensation: undoing what a run did when it fails or is cancelled. It is a run of its own."""

import json
from collections.abc import Callable
from datetime import timedelta
from inspect import Parameter
from typing import Any

from django.dispatch import receiver
from django.utils import timezone

from recovery.claims.recovery_actions import ActionKind
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.registry import deadline
from recovery.errors import Invalid, RunFailed, describe
from recovery.models import (
    COMPENSATION,
    LATEST_FIRST,
    CallState,
    Deadline,
    Origin,
    RecoveryAction,
    Run,
    Status,
)
from recovery.runs import queries
from recovery.runs.branch import current_branch
from recovery.runs.context import derived_seed
from recovery.runs.decorators import flow
from recovery.runs.definitions import STEPS, Step
from recovery.runs.lifecycle import run_stopped
from recovery.runs.signatures import as_compensate
from recovery.runs.unfinished_work import UNDO_KIND, unfinished_work

_ASK_OPERATOR_AFTER = timedelta(minutes=10)  # with unfinished work, before an operator is asked


@as_compensate
def compensate(undo: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """If this run fails or is cancelled from here on, call this step or effect. The last one goes first."""
    branch = current_branch("bide.compensate()")
    step = next((step for step, function in STEPS.values() if function is undo), None)
    if step is None:
        raise Invalid("undo", "give a function marked with @bide.step or @bide.effect, then its arguments")
    record = branch.match_call(COMPENSATION, f"undo with {step.name}", step.arguments(args, kwargs))
    if record.state is None:
        input = step.encode_input(_by_name(step, args, kwargs))
        record.state, record.result = CallState.SUCCEEDED, json.dumps([step.full_name, input])
        branch.replay.save_marker(record)


def _by_name(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    given = step.signature.bind_partial(*args).arguments
    if any(step.signature.parameters[name].kind != Parameter.POSITIONAL_OR_KEYWORD for name in given):
        raise Invalid("undo", f"{step.name} gets its arguments by name, so it cannot take *args or `/`")
    return given | kwargs


@flow(name="bide.compensation")
def _undo_all(undos: list[tuple[str, str]]) -> None:
    # The input fixes these calls, so none was renamed, and a retried one need not wait for the later ones.
    current_branch("A compensation").replay.calls.must_match.clear()
    failures = []
    for name, input in undos:
        if name not in STEPS:
            current_branch(name).replay.mismatch(f"No step or effect is named {name}.")
        step, function = STEPS[name]
        try:
            function(**step.input.decode(input, "input"))
        except Exception as error:  # the others are still worth undoing
            failures.append((step.name, error))
    if failures:
        reason = "; ".join(f"{name}: {describe(error)}" for name, error in failures)
        raise RunFailed(reason) from failures[0][1]


_undo_all.internal = True


@receiver(run_stopped)
def _arm_undoing(run: Run, **_: Any) -> None:
    if run.status not in (Status.FAILED, Status.CANCELLED):
        return
    if run.calls.filter(kind=COMPENSATION).exists():
        Run.objects.filter(id=run.id).update(retryable=False)  # it would go on as if nothing had been undone
        arm(UNDO, run.id, workspace=run.workspace_id)
    ancestor = run.parent
    while ancestor and ancestor.status in (Status.FAILED, Status.CANCELLED):
        if Deadline.objects.filter(kind=UNDO.name, key=str(ancestor.id)).exists():
            arm(UNDO, ancestor.id, workspace=ancestor.workspace_id)  # it may have been waiting for this run
        ancestor = ancestor.parent


@deadline(UNDO_KIND)
def UNDO(key: str) -> None:
    run = queries.lock_run(key)
    if run is None:
        return
    # Work that is still under way must not land after its undoing.
    if work := unfinished_work(run.id):
        now = timezone.now()
        waited = now - (run.finished_at or now)
        if waited >= _ASK_OPERATOR_AFTER:
            reason = f"The compensation of {run} has not begun, because it waits for {work}."
            DELAYED.open(run.id, reason, workspace=run.workspace_id, run_id=run.id)
        pause = min(max(waited / 10, timedelta(seconds=1)), _ASK_OPERATOR_AFTER)
        arm(UNDO, key, now + pause, workspace=run.workspace_id)
        return
    DELAYED.close(run.id, "ended")
    _start_undoing(run)


def _start_undoing(run: Run) -> None:
    undos = run.calls.filter(kind=COMPENSATION).order_by(*LATEST_FIRST).values_list("result", flat=True)
    queries.start_run(
        queries.NewRun.like(
            run,
            flow=_undo_all.name,
            input=f'{{"undos": [{", ".join(undos)}]}}',
            key=f"bide:compensation:{run.id}",
            source_id=run.id,
            origin=Origin.COMPENSATION,
            key_seed=derived_seed(run.id, run.key_seed, Origin.COMPENSATION),
        )
    )


def _undo_now(action: RecoveryAction, resolution: str, result: Any) -> None:
    _start_undoing(Run.objects.get(id=action.subject))
    disarm(UNDO, action.subject)


DELAYED = ActionKind(
    "delayed_compensation", {"compensate": "That work can do no more harm. Compensate now."}, _undo_now
)
