"""The invariants of runs, calls and receipts that `bide doctor` checks."""

from django.db.models import Exists, OuterRef, Q, QuerySet

from recovery.base.invariants import invariant
from recovery.deadlines.arm import has_deadline
from recovery.models import (
    FINISHED,
    ActionState,
    Call,
    CallState,
    Job,
    Receipt,
    RecoveryAction,
    Run,
    Slot,
    Status,
)
from recovery.runs.jobs import JOBS, RUN_JOB
from recovery.runs.leases import LEASES
from recovery.runs.queries import WAKE
from recovery.runs.unknown_effects import EFFECTS
from recovery.runs.waits import WAIT_DUE

_REARM = "Insert its deadline by hand, as the runbook shows."
_CANCEL = "Cancel the run and start it again, then report how it came about."


@invariant("A run that is not running holds a lease", _CANCEL)
def _stale_leases() -> QuerySet[Run]:
    return Run.objects.exclude(status=Status.RUNNING).filter(attempt_id__isnull=False)


@invariant("A queued or running run has no deadline", _REARM)
def _runs_without_deadlines() -> QuerySet[Run]:
    queued_on_key = Slot.objects.filter(run=OuterRef("pk"), held=False)
    return Run.objects.filter(
        (Q(status=Status.QUEUED) & ~has_deadline(WAKE) & ~Exists(queued_on_key))
        | (Q(status=Status.RUNNING) & ~has_deadline(LEASES.kind))
    )


@invariant("A timed wait or a claimed effect has no deadline", _REARM)
def _calls_without_deadlines() -> QuerySet[Call]:
    return Call.objects.filter(
        (Q(state=CallState.WAITING, due_at__isnull=False) & ~has_deadline(WAIT_DUE))
        | (Q(state=CallState.RUNNING) & ~has_deadline(EFFECTS.kind))
    )


@invariant("A call on a named queue has no deadline", _CANCEL)
def _jobs_without_deadlines() -> QuerySet[Job]:
    return Job.objects.filter(~has_deadline(RUN_JOB, JOBS.kind))


@invariant("A waiting run has nothing to wait for", _CANCEL)
def _waiting_for_nothing() -> QuerySet[Run]:
    pending = Call.objects.filter(run=OuterRef("pk"), state__in=[CallState.WAITING, CallState.RUNNING])
    return Run.objects.filter(~Exists(pending), status=Status.WAITING)


@invariant("A blocked run has no open recovery action", _CANCEL)
def _blocked_for_nothing() -> QuerySet[Run]:
    actions = RecoveryAction.objects.filter(run=OuterRef("pk"), state=ActionState.OPEN)
    return Run.objects.filter(~Exists(actions), status=Status.BLOCKED)


@invariant("A finished run has an open wait", "It resumes nothing. Report how it came about.")
def _waits_of_finished_runs() -> QuerySet[Call]:
    return Call.objects.filter(state=CallState.WAITING, run__status__in=FINISHED)


@invariant("A consumed receipt's wait is not resolved", "Send the signal again with a new idempotency key.")
def _consumed_for_nothing() -> QuerySet[Receipt]:
    return Receipt.objects.filter(wait__isnull=False).exclude(wait__state=CallState.SUCCEEDED)
