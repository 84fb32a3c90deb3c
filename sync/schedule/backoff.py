"""Computing a repository's next due time and recovery state, with no database access."""

import random
from datetime import datetime, timedelta

from django.db.models import TextChoices

from sync.conf import conf
from sync.models import Episode, Repository, Status

JITTER = 0.2
FIRST_GRANT_GAP = timedelta(minutes=1)
_LARGEST_POWER = 1023  # a reader of JSON takes any larger one for infinity


class RecoveryState(TextChoices):
    STILL_FAILING = "still-failing"
    RECOVERY_PROBE_BACKOFF = "recovery-probe-backoff"
    RECOVERY_OBSERVED = "recovery-observed"
    ORDINARY_BACKOFF = "ordinary-backoff"


def backoff_multiplier(failures: int) -> int:
    return 1 << min(failures, _LARGEST_POWER)


def effective_cadence(failures: int) -> timedelta:
    seconds = conf().sync_cadence.total_seconds() * backoff_multiplier(min(failures, 60))
    return timedelta(seconds=min(seconds, conf().sync_backoff_cap.total_seconds()))


def next_due(now: datetime, failures: int) -> datetime:
    """The next due time, with jitter. At the cap it only shortens, so that repositories still spread."""
    cadence = effective_cadence(failures)
    return now + cadence * random.uniform(1 - JITTER, min(1 + JITTER, conf().sync_backoff_cap / cadence))


def next_grant_gap(gap: timedelta) -> timedelta:
    return min(2 * gap or FIRST_GRANT_GAP, conf().sync_backoff_cap)


def recovery_state(repository: Repository, episode: Episode | None) -> RecoveryState | None:
    if repository.status != Status.BACKOFF_SUPPRESSED:
        return None
    if episode is None:
        return RecoveryState.ORDINARY_BACKOFF
    if repository.bypass_at:
        return RecoveryState.RECOVERY_OBSERVED
    probed_since = episode.probed_at and repository.failed_at and episode.probed_at > repository.failed_at
    if probed_since and episode.probe_error and not episode.stop_reason:
        return RecoveryState.RECOVERY_PROBE_BACKOFF
    return RecoveryState.STILL_FAILING
