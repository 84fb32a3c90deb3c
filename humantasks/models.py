import json
from typing import Any

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.core.validators import RegexValidator
from django.db import models
from django.db.models import F, Q
from django.utils import timezone
from django.utils.translation import gettext as _

from humantasks.outcomes import APPROVED, MAX_NAME, REJECTED, Choice, label_of
from recovery.base.links import public_url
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
    """The outcomes of a task that names no others."""

    APPROVED = APPROVED
    REJECTED = REJECTED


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
    # As JSON, each outcome's form, model and first values. Empty if the task has just the usual two.
    outcomes = models.TextField(blank=True, default="", db_default="")
    attachments = models.JSONField(blank=True, default=list, db_default=[])  # each a `bide.File`'s fields
    quorum = models.PositiveSmallIntegerField(default=1)
    approvals = models.PositiveSmallIntegerField(default=0)
    barred = ArrayField(models.TextField(), default=list, blank=True)
    excluded = ArrayField(models.TextField(), default=list, db_default=[], blank=True)  # of the barred
    voters = ArrayField(models.TextField(), default=list, blank=True)

    class Meta:
        abstract = True

    @property
    def schema(self) -> dict[str, Any] | None:
        return json.loads(self.form) if self.form else None

    @property
    def choices(self) -> dict[str, Choice]:
        """The task's outcomes by name, in the order of their buttons."""
        if self.outcomes:
            return {name: Choice(name, *form) for name, form in json.loads(self.outcomes).items()}
        # Nobody has to fill in a form to say no.
        return {
            name: Choice(name, self.form, self.form_model, is_optional=name == REJECTED)
            for name in Outcome.values
        }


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
    # The run that began the process, which is the task's own unless that is a child or has started over.
    # Its flow and its starter are copied here. All four are empty on a task that release 0.1 opened.
    root_id = models.UUIDField(null=True, editable=False)
    process = models.CharField(max_length=200, blank=True, default="", db_default="")
    asked_by = models.CharField(max_length=255, blank=True, default="", db_default="")
    asked_key = models.TextField(blank=True, default="", db_default="")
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
    outcome = models.CharField(max_length=MAX_NAME, blank=True)
    default = models.CharField(max_length=MAX_NAME, blank=True)
    answered_by = models.CharField(max_length=255, blank=True)
    answered_key = models.TextField(blank=True, default="", db_default="")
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
            models.Index(fields=["root_id"], name="bide_task_root"),
            GinIndex(fields=["voters"], name="bide_task_voters"),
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
        return public_url(f"/inbox/{self.id}/")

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
        """How the task ended, as a sentence in the active language. Empty while it is open."""
        return self.ending_by(self.answered_by)

    def ending_by(self, name: str) -> str:
        """As `ending`, with this name for whoever answered."""
        words = {"name": name, "outcome": label_of(self.outcome)}
        match self.status, self.outcome:
            case TaskStatus.COMPLETED, Outcome.APPROVED:
                return _("This task was approved by %(name)s.") % words
            case TaskStatus.COMPLETED, Outcome.REJECTED:
                return _("This task was rejected by %(name)s.") % words
            case TaskStatus.COMPLETED, _:
                return _("This task was answered with “%(outcome)s” by %(name)s.") % words
            case TaskStatus.EXPIRED, outcome:
                return (_("This task expired before it was decided.") + " " + _default_note(outcome)).strip()
            case TaskStatus.CANCELLED, _ if self.lost_to:
                return _("This task was cancelled: %(why)s.") % {"why": how_it_lost(self.lost_to)}
            case TaskStatus.CANCELLED, _:
                return _("This task was cancelled: its run no longer waits for it.")
        return ""


def _default_note(outcome: str) -> str:
    notes = {"": "", APPROVED: _("It counts as approved, its default.")}
    notes[REJECTED] = _("It counts as rejected, its default.")
    return notes.get(outcome, _("It counts as “%(outcome)s”, its default.") % {"outcome": label_of(outcome)})


def how_it_lost(lost_to: dict[str, Any]) -> str:
    """`lost_to["how"]` is saved in English. This is the same in the active language."""
    if lost_to["outcome"] == APPROVED:
        return _("another task was approved by %(by)s first") % lost_to
    if lost_to["outcome"] == REJECTED:
        return _("another task was rejected by %(by)s first") % lost_to
    return _("another task was answered by %(by)s first") % lost_to if lost_to["by"] else _(lost_to["how"])


class Vote(models.Model):
    """One person's answer. With a quorum of one, the only vote decides."""

    wait = models.ForeignKey(Call, models.CASCADE, related_name="votes", db_index=False)
    person = models.TextField()
    by = models.CharField(max_length=255)
    on_behalf_of = models.CharField(max_length=255, blank=True)
    behalf_key = models.TextField(blank=True, default="", db_default="")
    to = ArrayField(models.TextField(), null=True)  # the assignees then. Release 0.1 left it null.
    outcome = models.CharField(max_length=MAX_NAME)
    answer = models.TextField()  # an Answer, as JSON text
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        db_table = "bide_vote"
        indexes = [models.Index(fields=["at"], name="bide_vote_at")]
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["wait", "person"], name="bide_vote_once")]

    def __str__(self) -> str:
        return f"{self.outcome} by {self.by}"

    @property
    def keys(self) -> list[str]:
        return list(filter(None, [self.person, self.behalf_key]))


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
    ANSWERED = "answered", "answered"  # with any other outcome
    EXPIRED = "expired", "closed it as expired"
    CANCELLED = "cancelled", "closed it as cancelled"


class TaskEvent(models.Model):
    """The audit trail. The database refuses to change a row, or to delete one without its task."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="events")
    action = models.CharField(max_length=32, choices=Action)
    actor = models.CharField(max_length=255, blank=True)  # empty: Bide itself
    actor_key = models.TextField(blank=True, default="", db_default="")  # as `Task.claimed_key`
    detail = models.TextField(blank=True)
    facts = models.JSONField(null=True, editable=False)  # what `detail` says, for a page in any language
    comment = models.TextField(blank=True)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        db_table = "bide_task_event"
        indexes = [models.Index(fields=["actor_key", "actor"], name="bide_task_event_actor")]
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


class Absence(models.Model):
    """From its first day to its last, the substitute may answer the user's tasks."""

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    substitute = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    first_day = models.DateField()
    last_day = models.DateField()
    set_by = models.CharField(max_length=255, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        db_table = "bide_absence"
        ordering = ["first_day", "id"]
        constraints = [
            models.CheckConstraint(condition=Q(last_day__gte=F("first_day")), name="bide_absence_in_order"),
            models.CheckConstraint(condition=~Q(user=F("substitute")), name="bide_absence_of_another"),
        ]

    def __str__(self) -> str:
        return f"{self.user}, {self.first_day} to {self.last_day}"


class Preference(models.Model):
    """The language and time zone of a person's pages and mail. Their browser tells both."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, primary_key=True, related_name="+")
    language = models.CharField(max_length=16, blank=True)
    is_chosen = models.BooleanField(default=False)  # then the browser's language no longer counts
    time_zone = models.CharField(max_length=64, blank=True)

    class Meta:
        db_table = "bide_preference"

    def __str__(self) -> str:
        return f"{self.user}: {self.language}"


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


class Request(models.Model):
    """A run that somebody started from its flow's form. After a `start_over`, this stays with the first."""

    run = models.OneToOneField(Run, models.CASCADE, related_name="+")
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+", db_index=False)
    form = models.TextField(blank=True)  # the JSON Schema that was drawn, which a deploy may change
    values = models.TextField()  # as JSON text, with each secret masked
    digest = models.CharField(max_length=64)  # of what was sent, to know a repeat by
    withdrawn = models.BooleanField(default=False)
    told = models.CharField(max_length=16, blank=True)  # the status that the requester was last mailed

    class Meta:
        db_table = "bide_request"
        indexes = [models.Index(fields=["user", "id"], name="bide_request_user")]

    def __str__(self) -> str:
        return f"request {self.run_id}"

    @property
    def url(self) -> str:
        return public_url(f"/inbox/requests/{self.run_id}/")
