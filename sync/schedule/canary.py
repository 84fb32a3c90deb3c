"""The canary probes a failing embedding provider, and grants an early sync once a probe passes."""

from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.utils import timezone

from recovery.base import retry
from recovery.base.metrics import Counter
from recovery.base.transactions import persistently, transition
from recovery.claims.claim import Claim, Claims
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.registry import FollowUp, deadline
from recovery.errors import Conflict, redact
from recovery.models import Queue
from sync.conf import conf
from sync.failures import ProviderFailed
from sync.index import provider, spaces
from sync.index.passages import MAX_CHARACTERS
from sync.models import Episode, Repository
from sync.schedule.deadlines import DUE
from sync.schedule.locks import lock_schedule

PROBES = Counter("bide_sync_probes", "Probes of the embedding provider.", outcome=["healthy", "failed"])
GRANTS = Counter("bide_sync_grants", "Due-bypasses granted after a healthy probe.")

_LONGEST_INTERVAL = timedelta(minutes=10)
_CLAIM = timedelta(seconds=provider.TIMEOUT + 15)
_SAMPLE = "def settle(order): return ledger.post(order.total)  # A refund is paid within thirty days.\n"


def _next_probe(episode: Episode, at_least: timedelta) -> datetime:
    """The backoff after a failed probe. It starts at two intervals, since the first probe waited one.

    Only the delay is used, and no budget: the longer the outage, the longer the syncs' own backoff.
    """
    backoff = retry.Retry(0, first=2 * conf().sync_probe_interval, cap=_LONGEST_INTERVAL)
    return timezone.now() + backoff.delay(episode.attempts, at_least)


def open_episode() -> Episode | None:
    return Episode.objects.filter(closed_at=None).first()


def _lock(key: Any) -> Episode | None:
    lock_schedule()
    return Episode.objects.filter(id=key, closed_at=None).first()


def _awaiting_grant(episode: Episode) -> QuerySet[Repository]:
    return Repository.objects.filter(episode=episode, bypass_at=None)


def _schedule_probe(episode: Episode, at: datetime | None) -> None:
    episode.next_probe_at = at
    episode.save()
    if at:
        arm(PROBE, episode.id, at)
    else:
        disarm(PROBE, episode.id)


def join(repository: Repository) -> None:
    """Add a repository to the open episode. Probing keeps its pace, or restarts if it had stopped."""
    repository.episode = open_episode() or Episode()
    _keep_probing(repository.episode)


def _keep_probing(episode: Episode) -> None:
    if episode.next_probe_at is None and episode.attempt_id is None:
        retry.resume(episode)
        _schedule_probe(episode, timezone.now() + conf().sync_probe_interval)


def leave(repository: Repository, *, synced: bool = False) -> None:
    """Remove a repository from its episode, and close that if it is empty. The caller saves the row."""
    episode_id, repository.episode, repository.bypass_at = repository.episode_id, None, None
    repository.granted_generation = 0
    episode = _lock(episode_id) if episode_id else None
    if episode is None:
        return
    if _awaiting_grant(episode).exclude(id=repository.id).exists():
        if synced:  # the provider may be back, and the others need a probe to learn of it
            _keep_probing(episode)
        return
    if not episode.repositories.exclude(id=repository.id).exists():
        episode.closed_at = timezone.now()
    PROBE_CLAIMS.clear(episode)
    _schedule_probe(episode, None)


@transition
def resume_resting() -> None:
    """Probe again for an episode that release 0.1 gave up on, as it did after 20 probes."""
    lock_schedule()
    episode = open_episode()
    if episode and episode.stop_reason and _awaiting_grant(episode).exists():
        _keep_probing(episode)


@transition
def probe_now() -> None:
    """Probe at once, for an operator who has repaired the provider. The gap between grants still holds."""
    lock_schedule()
    episode = open_episode()
    if episode is None or not _awaiting_grant(episode).exists():
        raise Conflict("No repository is waiting for a probe.")
    if episode.stop_reason:
        retry.resume(episode)
    if episode.attempt_id is None:
        _schedule_probe(episode, timezone.now())


@deadline("sync.probe", Queue.IO)
def PROBE(key: str) -> FollowUp | None:
    episode = _lock(key)
    if episode is None or episode.next_probe_at is None:
        return None
    if episode.next_probe_at > timezone.now():
        _schedule_probe(episode, episode.next_probe_at)
        return None
    claim = PROBE_CLAIMS.take(episode, _CLAIM)
    _schedule_probe(episode, None)
    return lambda: _probe(claim)


def _probe(claim: Claim) -> None:
    """Embed a full batch of full-length texts. A provider short of memory still answers a small one."""
    text = _SAMPLE * (MAX_CHARACTERS // len(_SAMPLE))
    # No two are alike, so that no cache in front of the provider can answer.
    batch = [f"{claim.attempt_id.hex[-8:]} {number} {text}" for number in range(conf().embeddings_batch)]
    failure = None
    try:
        if spaces.model_name():  # without a provider, nothing stands in a sync's way
            space = spaces.current_space()
            provider.embed(batch, space.dimensions if space else None)
    except ProviderFailed as error:
        failure = error
    except Exception as error:
        failure = ProviderFailed(f"could not be probed: {redact(error)}")
    persistently(lambda: _settle(claim, failure))


@transition
def _settle(claim: Claim, failure: ProviderFailed | None) -> None:
    if episode := PROBE_CLAIMS.settle(claim):
        _failed(episode, failure) if failure else _passed(episode)


def _failed(episode: Episode, failure: ProviderFailed) -> None:
    episode.probed_at, episode.probe_error = timezone.now(), str(failure)
    _schedule_probe(episode, _next_probe(episode, failure.retry_after))
    PROBES.add("failed")


def _passed(episode: Episode) -> None:
    """Grant early syncs. A running sync gets none: it succeeds, or its failure restarts the probes."""
    now = episode.probed_at = timezone.now()
    episode.probe_error = ""
    episode.generation += 1
    retry.resume(episode)
    granted = list(_awaiting_grant(episode).filter(phase="").select_for_update(no_key=True))
    for repository in granted:
        repository.granted_generation = episode.generation
        repository.bypass_at = max(now, (repository.bypassed_at or now) + repository.grant_gap)
        repository.save()
    for repository in granted:
        arm(DUE, repository.id, repository.next_due_at, workspace=repository.workspace_id)
    _schedule_probe(episode, None)
    PROBES.add("healthy")
    GRANTS.add(by=len(granted))


def _lapsed(episode: Episode, attempt_id: UUID) -> None:
    _failed(episode, ProviderFailed("was being probed by a worker that stopped"))


PROBE_CLAIMS = Claims(Episode, "sync.probe.claim", _lapsed, lock=_lock)
