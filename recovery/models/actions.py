from django.db import models
from django.db.models import Q
from django.utils import timezone

from recovery.ids import new_id
from recovery.models.runs import Run
from recovery.models.workspaces import InWorkspace


class ActionState(models.TextChoices):
    OPEN = "open"
    RESOLVED = "resolved"


class RecoveryAction(InWorkspace):
    """A question for an operator about one `subject`, the id of a row. It holds no deadline."""

    id = models.UUIDField(primary_key=True, default=new_id)
    kind = models.CharField(max_length=64)
    subject = models.CharField(max_length=255)
    run = models.ForeignKey(Run, models.CASCADE, null=True, blank=True, related_name="actions")
    reason = models.TextField()
    resolutions = models.JSONField()
    state = models.CharField(max_length=16, choices=ActionState, default=ActionState.OPEN)
    version = models.PositiveIntegerField(default=1)
    resolution = models.CharField(max_length=64, blank=True)
    resolved_by = models.CharField(max_length=255, blank=True)
    note = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    resolved_at = models.DateTimeField(null=True, blank=True)
    meaning = ""  # of the resolution as things stood, on the row that `resolve` returns

    class Meta:
        db_table = "bide_recovery_action"
        constraints = [
            models.UniqueConstraint(
                fields=["subject", "kind"], condition=Q(state=ActionState.OPEN), name="bide_action_one_open"
            )
        ]
        indexes = [models.Index(fields=["workspace", "state", "id"], name="bide_action_state")]

    def __str__(self) -> str:
        return f"{self.title} in {self.run}" if self.run_id else self.title

    @property
    def title(self) -> str:
        return self.kind.replace("_", " ").capitalize()

    @property
    def evidence(self) -> "models.QuerySet[Evidence]":
        return Evidence.objects.filter(subject=self.subject).order_by("id")


class Evidence(InWorkspace):
    """Something observed about a subject. It changes nothing by itself."""

    id = models.UUIDField(primary_key=True, default=new_id)
    subject = models.CharField(max_length=255, db_index=True)
    kind = models.CharField(max_length=64)
    data = models.TextField()
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        db_table = "bide_evidence"
        verbose_name_plural = "evidence"

    def __str__(self) -> str:
        return self.kind
