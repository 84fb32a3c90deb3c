"""The status of repositories and of the embedding provider, as API data and as sentences."""

from datetime import datetime, timedelta
from typing import Annotated
from uuid import UUID

from pydantic import BaseModel

from recovery.api.schema_names import Named
from recovery.base.durations import format_moment
from sync.index import spaces
from sync.models import Cause, Episode, Phase, Readiness, Repository, Status
from sync.schedule import backoff
from sync.schedule.backoff import RecoveryState

_MILLISECOND = timedelta(milliseconds=1)


class Progress(BaseModel):
    """Files while indexing, and passages while embedding."""

    phase: Annotated[Phase, Named("SyncPhase")]
    done: int
    total: int


class RepositoryState(BaseModel):
    id: UUID
    name: str
    url: str
    branch: str | None
    enabled: bool
    status: Annotated[Status, Named("RepositoryStatus")]
    summary: str
    consecutive_failures: int
    backoff_multiplier: int
    effective_cadence_ms: int
    next_due_at: datetime | None
    last_ingested_rev: str | None
    last_synced_at: datetime | None
    access_readiness: Readiness
    failure_class: Cause | None
    stop_reason: str | None
    recovery_state: RecoveryState | None
    next_probe_at: datetime | None
    grant_gap_ms: int
    progress: Progress | None
    counts: dict[str, int]


class EpisodeState(BaseModel, from_attributes=True):
    id: UUID
    opened_at: datetime
    generation: int
    attempts: int
    probed_at: datetime | None
    probe_error: str
    next_probe_at: datetime | None
    stop_reason: str


class EmbeddingState(BaseModel):
    model: str | None
    dimensions: int | None
    pgvector: bool
    episode: EpisodeState | None


def repository_state(repository: Repository) -> RepositoryState:
    failures, episode = repository.consecutive_failures, repository.episode
    done, total = repository.progress_done, repository.progress_total
    return RepositoryState.model_validate(
        {
            "id": repository.id,
            "name": repository.name,
            "url": repository.url,
            "branch": repository.branch or repository.tracked_branch or None,
            "enabled": repository.enabled,
            "status": repository.status,
            "summary": sentence(repository),
            "consecutive_failures": failures,
            "backoff_multiplier": backoff.backoff_multiplier(failures),
            "effective_cadence_ms": backoff.effective_cadence(failures) // _MILLISECOND,
            "next_due_at": repository.next_due_at,
            "last_ingested_rev": repository.last_ingested_rev or None,
            "last_synced_at": repository.synced_at,
            "access_readiness": repository.access_readiness,
            "failure_class": repository.failure_class or None,
            "stop_reason": repository.stop_reason or None,
            "recovery_state": backoff.recovery_state(repository, episode),
            "next_probe_at": episode.next_probe_at if episode else None,
            "grant_gap_ms": repository.grant_gap // _MILLISECOND,
            "progress": {"phase": repository.phase, "done": done, "total": total}
            if repository.phase
            else None,
            "counts": repository.counts,
        }
    )


def embedding_state(episode: Episode | None) -> EmbeddingState:
    space = spaces.current_space()
    return EmbeddingState(
        model=spaces.model_name() or None,
        dimensions=space.dimensions if space else None,
        pgvector=bool(space and spaces.is_indexed(space)),
        episode=EpisodeState.model_validate(episode) if episode else None,
    )


def sentence(repository: Repository) -> str:
    due = format_moment(repository.next_due_at or repository.scheduled_at)
    match repository.status:
        case Status.DISABLED:
            return "It is disabled. What was indexed can still be searched."
        case Status.PENDING:
            return "It is waiting for its first sync."
        case Status.SYNCING if repository.phase == Phase.FETCHING:
            return "It is fetching."
        case Status.SYNCING:
            things = "files" if repository.phase == Phase.INDEXING else "passages"
            done, total = repository.progress_done, repository.progress_total
            return f"It is {repository.phase}: {done:,} of {total:,} {things}."
        case Status.OK if not repository.last_ingested_rev:
            return f"It has no commits yet. The next sync is at {due}."
        case Status.OK:
            return f"It is indexed at {repository.last_ingested_rev[:12]}. The next sync is at {due}."
    failures = repository.consecutive_failures
    streak = "Its last sync failed." if failures == 1 else f"It has failed {failures:,} times in a row."
    return f"{streak} {_recovery(repository, due)}"


def _recovery(repository: Repository, due: str) -> str:
    episode = repository.episode
    state = backoff.recovery_state(repository, episode)
    if episode is None:
        return f"{repository.stop_reason} It waits out its schedule, until {due}."
    if state == RecoveryState.RECOVERY_OBSERVED:
        return f"The embedding provider has passed a probe since, and it will be retried at {due}."
    if episode.stop_reason:
        return f"{episode.probe_error} The probes are resting until the next sync, at {due}."
    cause = repository.stop_reason
    if state == RecoveryState.RECOVERY_PROBE_BACKOFF:
        cause = f"The last probe failed too. {episode.probe_error}"
    if episode.next_probe_at:
        at = format_moment(episode.next_probe_at)
        return f"{cause} The next probe is at {at}, and a sync follows if it passes."
    return f"{cause} A probe is under way." if episode.attempt_id else f"{cause} The next sync is at {due}."
