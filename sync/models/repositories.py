"""A repository, whose row alone schedules its syncs, and episodes of embedding failures."""

from contextlib import suppress
from datetime import datetime, timedelta
from uuid import UUID

from django.db import models
from django.db.models import Q, Value
from django.db.models.functions import Lower
from django.utils import timezone

from recovery.encryption import EncryptedField
from recovery.errors import NotFound
from recovery.ids import new_id
from recovery.models.attempts import Claimable
from recovery.values import checked_text


class Status(models.TextChoices):
    PENDING = "pending"
    SYNCING = "syncing"
    OK = "ok"
    BACKOFF_SUPPRESSED = "backoff-suppressed"
    DISABLED = "disabled"


class Cause(models.TextChoices):
    EMBEDDING = "embedding"
    ACCESS = "access"
    GIT = "git"
    STORAGE = "storage"


class Readiness(models.TextChoices):
    UNKNOWN = "unknown"
    READY = "ready"
    UNREACHABLE = "unreachable"


class Phase(models.TextChoices):
    FETCHING = "fetching"
    INDEXING = "indexing"
    EMBEDDING = "embedding"


class Episode(Claimable):
    """One outage of the embedding provider, for the whole deployment. A probe holds its claim."""

    id = models.UUIDField(primary_key=True, default=new_id)
    opened_at = models.DateTimeField(default=timezone.now)
    closed_at = models.DateTimeField(null=True, blank=True)
    generation = models.PositiveIntegerField(default=0)  # healthy probes so far
    next_probe_at = models.DateTimeField(null=True, blank=True)
    probed_at = models.DateTimeField(null=True, blank=True)
    probe_error = models.TextField(blank=True)

    class Meta(Claimable.Meta):
        db_table = "bide_episode"
        verbose_name = "embedding provider"
        verbose_name_plural = "embedding provider"
        constraints = [
            *Claimable.Meta.constraints,
            models.UniqueConstraint(Value(1), condition=Q(closed_at=None), name="bide_episode_one_open"),
        ]

    def __str__(self) -> str:
        return f"episode of {self.opened_at:%Y-%m-%d %H:%M}"


class Repositories(models.Manager["Repository"]):
    def get_queryset(self) -> "models.QuerySet[Repository]":
        # Read only where they are used, so that a lost encryption key stops nothing else.
        return super().get_queryset().defer("credential", "webhook_secret")

    def named(self, workspace: str, name_or_id: object) -> "Repository":
        given = str(name_or_id) if isinstance(name_or_id, UUID) else name_or_id
        text = checked_text(given, "repository").strip()
        match = Q(name__iexact=text)
        with suppress(ValueError):
            match |= Q(id=UUID(text))
        found = self.filter(match, workspace_id=workspace).first()
        if found is None:
            raise NotFound(f"There is no repository {text!r} in the workspace {workspace}.")
        return found


class Repository(Claimable):
    """A synced git repository. Its claim covers one slice of a sync."""

    id = models.UUIDField(primary_key=True, default=new_id)
    name = models.CharField(max_length=100)
    url = models.TextField("URL")
    host = models.CharField(max_length=255, blank=True)
    branch = models.CharField(max_length=255, blank=True)  # blank follows the remote's default
    tracked_branch = models.CharField(max_length=255, blank=True)
    username = models.CharField(max_length=255, blank=True)
    credential = EncryptedField(blank=True)
    credential_ref = models.CharField(max_length=100, blank=True)
    host_key = models.TextField(blank=True)
    webhook_secret = EncryptedField(blank=True)
    enabled = models.BooleanField(default=True)
    created_at = models.DateTimeField(default=timezone.now)

    # The schedule.
    scheduled_at = models.DateTimeField(default=timezone.now)
    sync_again = models.BooleanField(default=False)  # asked for while a sync was under way
    consecutive_failures = models.PositiveIntegerField(default=0)
    failure_class = models.CharField(max_length=16, choices=Cause, blank=True)
    failed_at = models.DateTimeField(null=True, blank=True)
    access_readiness = models.CharField(max_length=16, choices=Readiness, default=Readiness.UNKNOWN)

    # Recovery.
    episode = models.ForeignKey(Episode, models.PROTECT, null=True, blank=True, related_name="repositories")
    granted_generation = models.PositiveIntegerField(default=0)
    bypass_at = models.DateTimeField(null=True, blank=True)  # a grant that is not consumed yet
    bypassed_at = models.DateTimeField(null=True, blank=True)
    grant_gap = models.DurationField(default=timedelta(0))

    # The sync under way. Its target outlasts a failure, as the work already saved does.
    phase = models.CharField(max_length=16, choices=Phase, blank=True)
    target_rev = models.CharField(max_length=64, blank=True)
    full_snapshot = models.BooleanField(default=False)
    progress_done = models.PositiveIntegerField(default=0)
    progress_total = models.PositiveIntegerField(default=0)

    # What is served.
    edition = models.PositiveIntegerField(default=0)
    history_from = models.PositiveIntegerField(default=0)  # the edition of the last full snapshot
    last_ingested_rev = models.CharField(max_length=64, blank=True)
    synced_at = models.DateTimeField(null=True, blank=True)
    space = models.ForeignKey("sync.Space", models.PROTECT, null=True, blank=True, related_name="+")
    max_file_bytes = models.PositiveIntegerField(default=0)
    counts = models.JSONField(default=dict)

    objects = Repositories()

    class Meta(Claimable.Meta):
        db_table = "bide_repository"
        verbose_name_plural = "repositories"
        constraints = [
            *Claimable.Meta.constraints,
            models.UniqueConstraint("workspace", Lower("name"), name="bide_repository_name"),
            models.CheckConstraint(
                condition=Q(attempt_id=None) | ~Q(phase=""), name="bide_repository_claim_only_while_syncing"
            ),
            models.CheckConstraint(
                condition=Q(episode=None) | Q(failure_class=Cause.EMBEDDING),
                name="bide_repository_episode_only_for_embedding",
            ),
            models.CheckConstraint(
                condition=Q(bypass_at=None) | Q(episode__isnull=False),
                name="bide_repository_bypass_only_in_episode",
            ),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def status(self) -> Status:
        if not self.enabled:
            return Status.DISABLED
        if self.phase:
            return Status.SYNCING
        if self.consecutive_failures:
            return Status.BACKOFF_SUPPRESSED
        return Status.OK if self.synced_at else Status.PENDING

    @property
    def next_due_at(self) -> datetime | None:
        if not self.enabled or self.attempt_id:
            return None
        return min(self.scheduled_at, self.bypass_at or self.scheduled_at)
