import json
from typing import Any

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.core.validators import RegexValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from recovery.base.conf import public_url
from recovery.encryption import EncryptedField
from recovery.ids import new_id
from recovery.models import Call, InWorkspace, Run

MAX_COMMENT = 10_000


class TaskStatus(models.TextChoices):
    OPEN = "open"
    COMPLETED = "completed"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class WorkState(models.TextChoices):
    UNCLAIMED = "unclaimed"
    CLAIMED = "claimed"
    IN_PROGRESS = "in_progress", "In progress"


class Outcome(models.TextChoices):
    APPROVED = "approved"
    REJECTED = "rejected"


class Priority(models.IntegerChoices):
    LOW = 1
    NORMAL = 2
    HIGH = 3
    URGENT = 4


class Question(InWorkspace):
    """Who may answer a wait, and with what. `barred` and `voters` hold `permissions.Person` keys."""

    to = ArrayField(models.TextField())
    form = models.TextField(blank=True, default="")  # JSON Schema, as text to keep its fields in order
    form_model = models.TextField(blank=True, default="")  # `module:name` of its pydantic model
    quorum = models.PositiveSmallIntegerField(default=1)
    approvals = models.PositiveSmallIntegerField(default=0)
    barred = ArrayField(models.TextField(), default=list, blank=True)
    voters = ArrayField(models.TextField(), default=list, blank=True)

    class Meta:
        abstract = True

    @property
    def schema(self) -> dict[str, Any] | None:
        return json.loads(self.form) if self.form else None


class BareWait(Question):
    """The rules of an `ask` that was made with projection off, and so has no task."""

    wait = models.OneToOneField(Call, models.CASCADE, primary_key=True, related_name="bare")

    class Meta:
        db_table = "bide_bare_wait"

    def __str__(self) -> str:
        return str(self.wait_id)


_OPEN = Q(status=TaskStatus.OPEN)


class Task(Question):
    """A projection of its run's wait, changed only under that run's lock. Editing it resumes nothing."""

    id = models.UUIDField(primary_key=True, default=new_id)
    run = models.ForeignKey(Run, models.CASCADE, related_name="tasks")
    wait = models.OneToOneField(Call, models.CASCADE, related_name="task")
    kind = models.CharField(max_length=32, default="approval")
    title = models.TextField()
    details = models.TextField(blank=True, default="")
    priority = models.PositiveSmallIntegerField(choices=Priority, default=Priority.NORMAL)
    status = models.CharField(max_length=16, choices=TaskStatus, default=TaskStatus.OPEN)
    work_state = models.CharField(max_length=16, choices=WorkState, default=WorkState.UNCLAIMED)
    claimed_by = models.CharField(max_length=255, blank=True)
    delegated_by = models.CharField(max_length=255, blank=True)
    # These `permissions.Person` keys identify the users named above. With no key, the name does.
    claimed_key = models.TextField(blank=True, default="", db_default="")
    delegated_key = models.TextField(blank=True, default="", db_default="")
    outcome = models.CharField(max_length=16, choices=Outcome, blank=True)
    default = models.CharField(max_length=16, choices=Outcome, blank=True)
    answered_by = models.CharField(max_length=255, blank=True)
    comment = models.TextField(blank=True)
    lost_to = models.JSONField(null=True, editable=False)  # what won the race that it was cancelled by
    schedule = models.JSONField(default=dict, blank=True)  # the reminders and escalations still to come
    callback_url = EncryptedField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    due_at = models.DateTimeField(null=True, blank=True)
    expires_at = models.DateTimeField(null=True, blank=True)
    closed_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        db_table = "bide_task"
        constraints = [
            models.CheckConstraint(
                condition=Q(status=TaskStatus.OPEN, closed_at=None)
                | (~Q(status=TaskStatus.OPEN) & Q(closed_at__isnull=False)),
                name="bide_task_closed_once_over",
            ),
            models.CheckConstraint(
                condition=Q(work_state=WorkState.UNCLAIMED, claimed_by="", delegated_by="")
                | (~Q(work_state=WorkState.UNCLAIMED) & ~Q(claimed_by="")),
                name="bide_task_claimed_by_someone",
            ),
        ]
        indexes = [
            models.Index(fields=["workspace", "status", "id"], name="bide_task_status"),
            GinIndex(fields=["to"], name="bide_task_to"),
            models.Index(fields=["claimed_by"], name="bide_task_claimed"),
            models.Index(fields=["claimed_key"], name="bide_task_claimed_key"),
            # One for each order of the inbox, so that a page reads about as many rows as it shows.
            models.Index(fields=["id"], condition=_OPEN, name="bide_task_open"),
            models.Index(fields=["due_at", "id"], condition=_OPEN, name="bide_task_due"),
            models.Index(fields=["-priority", "id"], condition=_OPEN, name="bide_task_priority"),
            models.Index(fields=["closed_at"], condition=~_OPEN, name="bide_task_closed"),
        ]

    def __str__(self) -> str:
        return self.title

    @property
    def url(self) -> str:
        return public_url(f"/inbox/{self.id}/")  # not `reverse`, which would make a worker import every view

    @property
    def is_open(self) -> bool:
        return self.status == TaskStatus.OPEN

    @property
    def overdue(self) -> bool:
        return self.is_open and self.due_at is not None and self.due_at <= timezone.now()

    @property
    def priority_name(self) -> str:
        return Priority(self.priority).name.lower()

    @property
    def ending(self) -> str:
        """How the task ended, as a sentence. Empty while it is open."""
        fallback = f" It counts as {self.outcome}, its default." if self.outcome else ""
        why = self.lost_to["how"] if self.lost_to else "its run no longer waits for it"
        return {
            TaskStatus.COMPLETED.value: f"This task was {self.outcome} by {self.answered_by}.",
            TaskStatus.EXPIRED.value: f"This task expired before it was decided.{fallback}",
            TaskStatus.CANCELLED.value: f"This task was cancelled: {why}.",
        }.get(self.status, "")


class Vote(models.Model):
    """One person's answer. With a quorum of one, the only vote decides."""

    wait = models.ForeignKey(Call, models.CASCADE, related_name="votes", db_index=False)
    person = models.TextField()
    by = models.CharField(max_length=255)
    on_behalf_of = models.CharField(max_length=255, blank=True)
    outcome = models.CharField(max_length=16, choices=Outcome)
    answer = models.TextField()  # an Answer, as JSON text
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        db_table = "bide_vote"
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["wait", "person"], name="bide_vote_once")]

    def __str__(self) -> str:
        return f"{self.outcome} by {self.by}"


class Action(models.TextChoices):
    """Each label follows the actor's name in a sentence."""

    OPENED = "opened", "opened the task"
    CLAIMED = "claimed", "claimed it"
    STARTED = "started", "started work"
    RELEASED = "released", "released it"
    REASSIGNED = "reassigned", "reassigned it"
    DELEGATED = "delegated", "delegated it"
    COMMENTED = "commented", "commented"
    PRIORITY_CHANGED = "priority_changed", "changed the priority"
    DUE_CHANGED = "due_changed", "changed the due date"
    REMINDED = "reminded", "sent a reminder"
    ESCALATED = "escalated", "escalated it"
    REWORDED = "reworded", "noted that a deploy has reworded"
    APPROVED = "approved", "approved"
    REJECTED = "rejected", "rejected"
    EXPIRED = "expired", "closed it as expired"
    CANCELLED = "cancelled", "closed it as cancelled"


class TaskEvent(models.Model):
    """The audit trail. The database refuses to change a row, or to delete one without its task."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="events")
    action = models.CharField(max_length=32, choices=Action)
    actor = models.CharField(max_length=255, blank=True)  # empty: Bide itself
    actor_key = models.TextField(blank=True, default="", db_default="")  # as `Task.claimed_key`
    detail = models.TextField(blank=True)
    comment = models.TextField(blank=True)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        db_table = "bide_task_event"
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.actor or 'Bide'} {self.get_action_display()} {self.detail}".strip()


class Draft(models.Model):
    """One person's unsent answer. Nobody else can read it, and it is deleted when the task ends."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="+", db_index=False)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    content = models.TextField()  # `values` and `comment`, as JSON text
    saved_at = models.DateTimeField(auto_now=True)

    class Meta:
        db_table = "bide_task_draft"
        constraints = [models.UniqueConstraint(fields=["task", "user"], name="bide_task_draft_once")]

    def __str__(self) -> str:
        return f"draft of {self.task_id}"


class ResumeLink(models.Model):
    """A secret that answers a task as `address`. With no task, it is a flow's callback."""

    id = models.UUIDField(primary_key=True, default=new_id)
    digest = models.CharField(max_length=64, unique=True)
    run = models.ForeignKey(Run, models.CASCADE, related_name="+")
    task = models.ForeignKey(Task, models.CASCADE, null=True, blank=True, related_name="+")
    address = models.CharField(max_length=320, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        db_table = "bide_resume_link"

    def __str__(self) -> str:
        return f"link {self.id}"


class SlackAccount(models.Model):
    """Where a user's tasks are sent in Slack, and whose click counts as that user's answer."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    member_id = models.CharField(
        "member ID",
        max_length=32,
        unique=True,
        validators=[RegexValidator(r"\A[UW][A-Z0-9]+\Z", "A member ID looks like U012AB3CD.")],
        help_text="In Slack, open the person's profile and choose Copy member ID.",
    )

    class Meta:
        db_table = "bide_slack_account"
        verbose_name = "Slack account"

    def __str__(self) -> str:
        return f"{self.user} ({self.member_id})"
