from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q
from django.utils import timezone

from recovery.ids import new_id
from recovery.models import Call, Run
from recovery.models.workspaces import InWorkspace


class TaskStatus(models.TextChoices):
    OPEN = "open"
    COMPLETED = "completed"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class Outcome(models.TextChoices):
    APPROVED = "approved"
    REJECTED = "rejected"


class Task(InWorkspace):
    """A projection of its run's wait, changed only under that run's lock. Editing it resumes nothing."""

    id = models.UUIDField(primary_key=True, default=new_id)
    run = models.ForeignKey(Run, models.CASCADE, related_name="tasks")
    wait = models.OneToOneField(Call, models.CASCADE, related_name="task")
    title = models.TextField()
    to = ArrayField(models.TextField())
    status = models.CharField(max_length=16, choices=TaskStatus, default=TaskStatus.OPEN)
    outcome = models.CharField(max_length=16, choices=Outcome, blank=True)
    answered_by = models.CharField(max_length=255, blank=True)
    comment = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True, blank=True)
    closed_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        db_table = "bide_task"
        constraints = [
            models.CheckConstraint(
                condition=Q(status=TaskStatus.OPEN, closed_at=None)
                | (~Q(status=TaskStatus.OPEN) & Q(closed_at__isnull=False)),
                name="bide_task_closed_once_over",
            )
        ]
        indexes = [
            models.Index(fields=["workspace", "status", "id"], name="bide_task_status"),
            GinIndex(fields=["to"], name="bide_task_to"),
        ]

    def __str__(self) -> str:
        return self.title

    @property
    def ending(self) -> str:
        """Which transition won, in a sentence."""
        return {
            TaskStatus.COMPLETED.value: f"This task was {self.outcome} by {self.answered_by}.",
            TaskStatus.EXPIRED.value: "This task expired before anyone answered it.",
            TaskStatus.CANCELLED.value: "This task was cancelled: its run no longer waits for it.",
        }.get(self.status, "")
