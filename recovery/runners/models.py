"""A launch, and the events that show what it has done."""

import shlex

from django.db import models
from django.db.models import Q
from django.utils import timezone

from recovery.ids import new_id
from recovery.models import Call, Claimable, InWorkspace, Run


class LaunchState(models.TextChoices):
    PREPARING = "preparing"
    RUNNING = "running"
    BLOCKED = "blocked"
    RESTARTING = "restarting"  # its processes are being stopped, and then a new launch takes over its wait
    RESTARTED = "restarted"
    EXITED = "exited"
    TIMED_OUT = "timed_out"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE = (LaunchState.PREPARING, LaunchState.RUNNING)
OPEN = (*ACTIVE, LaunchState.BLOCKED, LaunchState.RESTARTING)


class Launch(Claimable):
    """One command in one sandbox.

    Its claim covers one reconcile, in which a worker prepares, inspects, spawns or cleans up. `attempts`
    counts the reconciles since one last succeeded, while `attempt` counts starts of the command. The lease
    is separate from the claim, since it outlasts a reconcile and can have an expiry with no owner.
    """

    id = models.UUIDField(primary_key=True, default=new_id)
    run = models.ForeignKey(Run, models.CASCADE, related_name="launches")
    wait = models.ForeignKey(Call, models.CASCADE, related_name="launches")
    state = models.CharField(max_length=16, choices=LaunchState, default=LaunchState.PREPARING)
    sandbox = models.CharField(max_length=255)
    argv = models.JSONField()
    source = models.TextField(blank=True)  # as it may be shown
    request = models.TextField(blank=True)  # encrypted, and emptied when the launch ends
    preparation = models.JSONField(null=True, blank=True)
    fence = models.PositiveIntegerField(default=0)  # rises with each claim

    controller = models.CharField(max_length=255, blank=True)
    lease_owner = models.UUIDField(null=True, blank=True)
    lease_expires_at = models.DateTimeField(null=True, blank=True)
    generation = models.PositiveIntegerField(default=0)
    bootstrap_recoveries = models.PositiveIntegerField(default=0)
    attempt = models.PositiveIntegerField(default=0)
    verdict = models.CharField(max_length=64, blank=True)

    token_digest = models.CharField(max_length=64, blank=True)
    identity = models.JSONField(null=True, blank=True)
    session = models.UUIDField(null=True, blank=True)
    reports = models.PositiveIntegerField(default=0)
    reported_at = models.DateTimeField(null=True, blank=True)
    checkpoint = models.TextField(blank=True)
    checkpoints = models.PositiveIntegerField(default=0)
    tool_events = models.PositiveIntegerField(default=0)
    output = models.BinaryField(default=b"")  # the tail
    output_bytes = models.PositiveBigIntegerField(default=0)
    exit_code = models.IntegerField(null=True, blank=True)

    created_at = models.DateTimeField(default=timezone.now)
    times_out_at = models.DateTimeField(null=True, blank=True)
    finished_at = models.DateTimeField(null=True, blank=True)
    keep_until = models.DateTimeField(null=True, blank=True)  # its folder holds files that the result omits
    cleaned_at = models.DateTimeField(null=True, blank=True)

    class Meta(Claimable.Meta):
        db_table = "bide_launch"
        verbose_name_plural = "launches"
        constraints = [
            *Claimable.Meta.constraints,
            models.UniqueConstraint(
                fields=["wait"], condition=Q(state__in=OPEN), name="bide_launch_one_open"
            ),
            models.CheckConstraint(
                condition=Q(lease_owner=None) | Q(lease_expires_at__isnull=False),
                name="bide_launch_lease_expires",
            ),
        ]
        indexes = [
            models.Index(fields=["workspace", "state", "id"], name="bide_launch_state"),
            models.Index(fields=["controller"], condition=Q(state__in=ACTIVE), name="bide_launch_controller"),
        ]

    def __str__(self) -> str:
        line = shlex.join(self.argv)
        return line if len(line) <= 60 else f"{line[:59]}…"

    @property
    def output_text(self) -> str:
        return bytes(self.output).decode(errors="replace")


class EventKind(models.TextChoices):
    LAUNCH = "launch"
    PROVIDER = "provider"  # only a session's first and last reports get a row; the rest are counted
    TOOL = "tool"


class LaunchEvent(InWorkspace):
    id = models.UUIDField(primary_key=True, default=new_id)
    launch = models.ForeignKey(Launch, models.CASCADE, related_name="events")
    kind = models.CharField(max_length=16, choices=EventKind)
    attempt = models.PositiveIntegerField()
    name = models.CharField(max_length=255)
    detail = models.TextField(blank=True)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        db_table = "bide_launch_event"
        constraints = [
            models.UniqueConstraint(
                fields=["launch", "attempt"],
                condition=Q(kind=EventKind.LAUNCH),
                name="bide_launch_started_once",
            )
        ]

    def __str__(self) -> str:
        return self.name
