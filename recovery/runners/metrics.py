"""The gauge and the invariants of launches, for /metrics and `bide doctor`."""

from django.db.models import CharField, Exists, OuterRef, QuerySet
from django.db.models.functions import Cast

from recovery.base import metrics
from recovery.base.invariants import invariant
from recovery.deadlines.arm import has_deadline
from recovery.models import ActionState, RecoveryAction
from recovery.runners.claims import CLAIMS, RECONCILE
from recovery.runners.models import OPEN, Launch, LaunchState


def _open_launches() -> metrics.Readings:
    return metrics.count_by(Launch.objects.filter(state__in=OPEN), "state")


metrics.Gauge("bide_launches", "Launches that have not ended.", _open_launches, state=OPEN)


@invariant("A launch is under way with no deadline.", "Cancel its run, which also cleans the launch up.")
def _without_deadline() -> QuerySet[Launch]:
    going = Launch.objects.filter(state__in=OPEN).exclude(state=LaunchState.BLOCKED)
    return going.exclude(has_deadline(RECONCILE, CLAIMS.kind))


@invariant("A blocked launch has no open recovery action.", "Cancel its run.")
def _blocked_without_action() -> QuerySet[Launch]:
    asked = RecoveryAction.objects.filter(
        subject=Cast(OuterRef("wait_id"), CharField()), state=ActionState.OPEN
    )
    return Launch.objects.filter(state=LaunchState.BLOCKED).exclude(Exists(asked))


@invariant(
    "A launch has ended, but could not be cleaned up. Its processes may be alive.",
    "Make its sandbox reachable, then choose Clean up on the launch's page.",
)
def _not_cleaned_up() -> QuerySet[Launch]:
    ended = Launch.objects.exclude(state__in=OPEN).filter(cleaned_at=None)
    return ended.exclude(has_deadline(RECONCILE, CLAIMS.kind))
