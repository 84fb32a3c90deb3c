"""The gauge and the invariants of repository sync."""

from collections import Counter

from django.db.models import Q, QuerySet

from recovery.base.invariants import invariant
from recovery.base.metrics import Gauge, Readings
from recovery.deadlines.arm import has_deadline
from recovery.models import Call, CallState
from sync.models import Episode, IndexWait, Repository, Status
from sync.schedule import canary, lifecycle, waits
from sync.schedule.deadlines import DUE


def _by_status() -> Readings:
    rows = Repository.objects.only("enabled", "phase", "consecutive_failures", "synced_at")
    return Counter((row.status.value,) for row in rows)


Gauge("bide_repositories", "Repositories.", _by_status, status=Status.values)


@invariant("An enabled repository has no deadline.", "Press “Sync now”, or disable and enable it.")
def _repository_without_deadline() -> QuerySet[Repository]:
    return Repository.objects.filter(~has_deadline(DUE, lifecycle.CLAIMS.kind), enabled=True)


@invariant(
    "A probe of the embedding provider has no deadline.", "Press “Probe now” under Embedding provider."
)
def _probe_without_deadline() -> QuerySet[Episode]:
    probing = Episode.objects.exclude(next_probe_at=None, attempt_id=None)
    return probing.filter(~has_deadline(canary.PROBE, canary.PROBE_CLAIMS.kind))


@invariant("A run waits for an index, but no sync will wake it.", "Cancel the run and start it again.")
def _wait_without_wakeup() -> QuerySet[Call]:
    heard = IndexWait.objects.filter(Q(released=False) | has_deadline(waits.RELEASE)).values("wait_id")
    waiting = Call.objects.filter(kind=waits.KIND, state=CallState.WAITING)
    return waiting.exclude(id__in=heard).exclude(due_at__isnull=False)
