from django.contrib.postgres.functions import RandomUUID
from django.db import models
from django.db.models.functions import Now
from django.utils import timezone

from recovery.models.workspaces import InWorkspace


class Queue(models.TextChoices):
    TIMERS = "timers", "timers"  # transitions that touch only the database
    RUNS = "runs", "runs"  # users' code
    IO = "io", "io"  # mail, HTTP, git


JOB_KIND = "job.run"  # the one kind of deadline whose queue users name


class Deadline(InWorkspace):
    """Something that must happen at a time. Plain SQL need give only `kind`, `key` and `due_at`."""

    id = models.BigAutoField(primary_key=True)
    kind = models.CharField(max_length=64)
    key = models.CharField(max_length=255)
    queue = models.CharField(max_length=16, choices=Queue, db_default=Queue.TIMERS.value)
    due_at = models.DateTimeField()
    token = models.UUIDField(db_default=RandomUUID())
    look_at = models.DateTimeField(db_default=Now())
    notice = models.DurationField(null=True, editable=False)  # see `NewDeadline.of`
    priority = models.SmallIntegerField(db_default=0)  # a wake-up has its run's
    failures = models.PositiveIntegerField(db_default=0)
    last_error = models.TextField(blank=True, db_default="")

    class Meta:
        db_table = "bide_deadline"
        constraints = [
            models.UniqueConstraint(fields=["kind", "key"], name="bide_deadline_once"),
            models.CheckConstraint(
                condition=models.Q(queue__in=Queue.values) | models.Q(kind=JOB_KIND),
                name="bide_deadline_queue",
            ),
        ]
        indexes = [
            models.Index(fields=["queue", "workspace", "look_at"], name="bide_deadline_look"),
            models.Index(
                fields=["workspace", "id"], condition=models.Q(failures__gt=0), name="bide_deadline_failing"
            ),
            models.Index(
                fields=["workspace", "-priority", "due_at"],
                condition=models.Q(kind="run.wake"),
                name="bide_deadline_turn",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


class Pause(models.Model):
    """While this row exists, its queue's deadlines do not fire."""

    queue = models.CharField(primary_key=True, max_length=16, choices=Queue)
    by = models.CharField(max_length=255, blank=True)
    since = models.DateTimeField(default=timezone.now)

    class Meta:
        db_table = "bide_pause"
        verbose_name = "queue"

    def __str__(self) -> str:
        return self.queue
