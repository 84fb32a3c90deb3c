"""Operators' limits on flows, the slots of concurrency keys, and schedules."""

from django.db import models
from django.db.models import Q

from recovery.ids import new_id
from recovery.models.runs import Run
from recovery.models.workspaces import InWorkspace


class FlowControl(InWorkspace):
    """What an operator has set for one flow, on top of the limits in its code."""

    id = models.BigAutoField(primary_key=True)
    flow = models.CharField(max_length=255)
    paused = models.BooleanField(
        default=False, help_text="Its runs finish the work in hand, then stay queued."
    )
    concurrency = models.PositiveIntegerField(
        null=True, blank=True, help_text="How many of its runs may be running at once. Empty for any number."
    )

    class Meta:
        db_table = "bide_flow_control"
        constraints = [models.UniqueConstraint(fields=["workspace", "flow"], name="bide_flow_control_once")]

    def __str__(self) -> str:
        return self.flow


class Slot(InWorkspace):
    """A run's slot under a concurrency key (`lane`) if it is `held`, or its place in that key's queue."""

    id = models.BigAutoField(primary_key=True)
    run = models.ForeignKey(Run, models.CASCADE, related_name="slots")
    lane = models.CharField(max_length=64)
    about = models.TextField()
    size = models.PositiveIntegerField()
    priority = models.SmallIntegerField()
    held = models.BooleanField()
    keep = models.BooleanField(default=False)  # held while its run is parked
    # A rate's slot is held for the period, whatever its run does.
    expires_at = models.DateTimeField(null=True)
    called = models.BooleanField(
        default=False
    )  # it is queued, and its run has been woken to take a free slot

    class Meta:
        db_table = "bide_slot"
        indexes = [models.Index(fields=["lane", "held", "-priority", "run"], name="bide_slot_line")]

    def __str__(self) -> str:
        return self.about


class Overlap(models.TextChoices):
    SKIP = "skip", "Skip this time"
    ALLOW = "allow", "Start another"
    CANCEL = "cancel", "Cancel it and start another"


class CatchUp(models.TextChoices):
    LATEST = "latest", "Start one run, for the latest"
    ALL = "all", "Start a run for each"
    NONE = "none", "Start none"


class Schedule(InWorkspace):
    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    name = models.CharField(max_length=200)
    flow = models.CharField(max_length=255)
    input = models.TextField(default="{}")
    cron = models.CharField(max_length=200, blank=True)
    every = models.DurationField(null=True, blank=True)
    time_zone = models.CharField(max_length=64, default="UTC")
    overlap = models.CharField(
        "if the last run is unfinished", max_length=16, choices=Overlap, default=Overlap.SKIP
    )
    catch_up = models.CharField("for missed times", max_length=16, choices=CatchUp, default=CatchUp.LATEST)
    paused = models.BooleanField(default=False)
    module = models.CharField(max_length=255, blank=True, editable=False)  # that declares it, if code does
    next_at = models.DateTimeField(null=True, editable=False)
    last_run_id = models.UUIDField(null=True, editable=False)
    last_outcome = models.TextField(blank=True, editable=False)

    class Meta:
        db_table = "bide_schedule"
        constraints = [
            models.UniqueConstraint(fields=["workspace", "name"], name="bide_schedule_once"),
            models.CheckConstraint(
                condition=Q(cron="", every__isnull=False) | (~Q(cron="") & Q(every=None)),
                name="bide_schedule_cron_or_every",
            ),
        ]

    def __str__(self) -> str:
        return self.name
