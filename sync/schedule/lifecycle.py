"""A sync's transitions: from due, through its slices, to success or failure."""

import random
from datetime import timedelta
from uuid import UUID

import structlog
from django.db.models import Q
from django.utils import timezone

from recovery.base import conf as core
from recovery.base.metrics import Counter
from recovery.base.transactions import persistently, transition
from recovery.claims.claim import Claim, Claims
from recovery.claims.limiter import Limiter
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.registry import FollowUp
from sync.conf import conf
from sync.failures import SyncFailed, Unfinished, classify_failure, lost_connection
from sync.index.ingest import Ingested, ingest
from sync.index.slices import ClaimLost, Slice
from sync.models import Cause, Phase, Readiness, Repository
from sync.schedule import backoff, canary
from sync.schedule.cleanup import CLEANUP
from sync.schedule.deadlines import DUE
from sync.schedule.locks import lock_repository
from sync.schedule.waits import FAN_OUT

log = structlog.get_logger(__name__)

SYNCS = Counter("bide_syncs", "Syncs that ended.", outcome=["succeeded", *Cause.values])

_MOST_LAPSES = 3
_HOST_SLOT = timedelta(seconds=1)  # even an attempt that fails at once holds its host's slot this long


def save_schedule(repository: Repository) -> None:
    """Save the locked row, and make its deadline agree with it."""
    repository.save()
    if due := repository.next_due_at:
        arm(DUE, repository.id, due if due > timezone.now() else None, workspace=repository.workspace_id)
    else:
        disarm(DUE, repository.id)


def begin_sync(key: str) -> FollowUp | None:
    repository = lock_repository(key)
    if repository is None or repository.next_due_at is None:
        return None
    now = timezone.now()
    if repository.next_due_at > now:
        save_schedule(repository)
        return None
    if pause := _pause_for_room(repository):
        arm(DUE, key, now + pause, workspace=repository.workspace_id)
        return None
    if repository.bypass_at:  # consumed in the commit of the claim, so no crash can spend it twice
        repository.bypass_at, repository.bypassed_at = None, now
        repository.grant_gap = backoff.next_grant_gap(repository.grant_gap)
    if not repository.phase:
        repository.phase, repository.progress_done, repository.progress_total = Phase.FETCHING, 0, 0
    claim = CLAIMS.take(repository, core.conf().lease)
    save_schedule(repository)
    return lambda: _work(Slice(repository, claim))


def _pause_for_room(repository: Repository) -> timedelta | None:
    """How long to wait if a limit is full. The more are due, the wider their next tries are spread."""
    now, settings, others = timezone.now(), conf(), Repository.objects.exclude(id=repository.id)
    busy = Q(attempt_id__isnull=False)
    limiters = [Limiter(others.filter(busy), settings.sync_concurrency)]
    if repository.host:
        on_host = others.filter(busy | Q(heartbeat_at__gt=now - _HOST_SLOT), host=repository.host)
        limiters.append(Limiter(on_host, settings.sync_per_host))
    if all(limiter.has_room_for(repository) for limiter in limiters):
        return None
    due = others.filter(Q(scheduled_at__lte=now) | Q(bypass_at__lte=now), enabled=True).count()
    return _HOST_SLOT * random.uniform(1, 2 + min(due / settings.sync_per_host, 120))


def _work(work: Slice) -> None:
    outcome: Ingested | Unfinished | SyncFailed
    try:
        with CLAIMS.renewed(work.claim):
            outcome = ingest(work)
    except ClaimLost:
        return
    except Unfinished as unfinished:
        outcome = unfinished
    except Exception as error:
        if lost_connection(error):  # the claim lapses, and the same sync carries on
            log.warning("a sync lost PostgreSQL", repository=str(work.repository.id))
            return
        outcome = classify_failure(error)
        log.warning("sync failed", repository=str(work.repository.id), cause=str(outcome.cause))
    persistently(lambda: _settle(work.claim, outcome))


@transition
def _settle(claim: Claim, outcome: Ingested | Unfinished | SyncFailed) -> None:
    repository = CLAIMS.settle(claim)
    if repository is None:
        return
    repository.attempts = 0
    match outcome:
        case Ingested():
            _succeed(repository, outcome)
        case Unfinished():
            repository.scheduled_at = timezone.now() + outcome.pause
        case SyncFailed():
            _fail(repository, outcome)
    save_schedule(repository)


def _succeed(repository: Repository, ingested: Ingested) -> None:
    now = timezone.now()
    if ingested.counts is not None or repository.space != ingested.space:
        arm(CLEANUP, repository.id, workspace=repository.workspace_id)
    if ingested.counts is not None:
        repository.edition += 1
        repository.last_ingested_rev, repository.counts = repository.target_rev, ingested.counts
        if repository.full_snapshot:
            repository.history_from = repository.edition
    repository.space, repository.synced_at = ingested.space, now
    repository.phase = repository.target_rev = repository.failure_class = repository.stop_reason = ""
    repository.consecutive_failures, repository.failed_at = 0, None
    repository.grant_gap, repository.bypassed_at = timedelta(0), None
    repository.scheduled_at = now if repository.sync_again else backoff.next_due(now, 0)
    repository.sync_again = False
    canary.leave(repository, synced=True)
    arm(FAN_OUT, repository.id, workspace=repository.workspace_id)
    SYNCS.add("succeeded")


def _fail(repository: Repository, failure: SyncFailed) -> None:
    now = repository.failed_at = timezone.now()
    repository.consecutive_failures += 1
    repository.failure_class, repository.stop_reason = failure.cause, str(failure)
    repository.phase, repository.sync_again = "", False
    repository.scheduled_at = backoff.next_due(now, repository.consecutive_failures)
    if failure.cause == Cause.ACCESS:
        repository.access_readiness = Readiness.UNREACHABLE
    if failure.cause == Cause.EMBEDDING:
        canary.join(repository)
    else:
        canary.leave(repository)
    SYNCS.add(failure.cause)


def _lapsed(repository: Repository, attempt_id: UUID) -> None:
    """A slice is safe to repeat, so the same sync carries on, unless it keeps killing its workers."""
    repository.scheduled_at = timezone.now()
    if repository.attempts >= _MOST_LAPSES:
        repository.attempts = 0
        reason = f"{_MOST_LAPSES} workers in a row stopped during this sync. Check their memory and disk."
        _fail(repository, SyncFailed(Cause.STORAGE, reason))
    save_schedule(repository)


CLAIMS = Claims(Repository, "sync.claim", _lapsed, lock=lock_repository)
