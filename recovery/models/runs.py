"""A run and its history. Values are JSON text, since jsonb refuses NUL and reorders keys."""

from uuid import UUID

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q
from django.utils import timezone

from recovery.base.compiled_queries import Compiled
from recovery.ids import new_id
from recovery.models.attempts import Claimable
from recovery.models.numbers import IN_ORDER, LATEST_FIRST, LATEST_NUMBER, Numbered
from recovery.models.workspaces import InWorkspace


class Status(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    BLOCKED = "blocked"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


FINISHED = (Status.SUCCEEDED, Status.FAILED, Status.CANCELLED)
UNFINISHED = tuple(status for status in Status if status not in FINISHED)


class Origin(models.TextChoices):
    """How a run came from its `source`."""

    FORK = "fork"
    CONTINUATION = "continuation"  # its source is the first run of the chain
    COMPENSATION = "compensation"


# However a compensation was stopped, what it had left to undo is still to be undone.
RETRYABLE = Q(status=Status.FAILED, retryable=True) | Q(
    status__in=[Status.FAILED, Status.CANCELLED], origin=Origin.COMPENSATION
)


class Run(Claimable, Numbered):
    """One execution of a flow. Its claim is its lease. The `worker` columns describe its open segment."""

    id = models.UUIDField(primary_key=True, default=new_id)
    flow = models.CharField(max_length=255)
    key = models.CharField(max_length=255, null=True, blank=True)
    status = models.CharField(max_length=16, choices=Status, db_default=Status.QUEUED.value)
    input = models.TextField()
    result = models.TextField(db_default="null")
    labels = models.JSONField(null=True, blank=True)
    priority = models.SmallIntegerField(db_default=0)
    trace = models.CharField(max_length=64, blank=True, db_default="")
    source_id = models.UUIDField(null=True, blank=True)
    origin = models.CharField(max_length=16, choices=Origin, blank=True, db_default="")
    revision = models.PositiveIntegerField(db_default=0)
    # Taken from the calls' sequence when the run parks: the flow has seen every lower number.
    parked_number = models.BigIntegerField(null=True, editable=False)
    # A trigger raises it when the run goes on after a stop, in which its history may have been changed.
    generation = models.IntegerField(db_default=0, editable=False)
    # What its idempotency keys derive from, if another run started it. Otherwise that is its id.
    key_seed = models.UUIDField(null=True, editable=False)
    warnings = models.JSONField(null=True, editable=False)
    traceback = models.TextField(blank=True, db_default="")
    retryable = models.BooleanField(db_default=False)
    failed_call_id = models.UUIDField(null=True, blank=True)
    # The calls of its other branches that failed too, and whose errors the flow did not catch.
    failed_siblings = ArrayField(models.UUIDField(), null=True, editable=False)
    crashes = models.PositiveSmallIntegerField(db_default=0)
    misfit_since = models.DateTimeField(null=True, blank=True)
    parent_call_id = models.UUIDField(null=True, blank=True)
    # The other flows that it descends from, as a child or by its `origin`. A trigger fills it.
    ancestry = ArrayField(models.TextField(), default=list, db_default=[], editable=False)
    started_by = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.DO_NOTHING,
        null=True,
        blank=True,
        related_name="+",
        db_constraint=False,
        db_index=False,
    )
    created_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True, blank=True)
    erased_at = models.DateTimeField(null=True, editable=False)
    erased_by = models.TextField(blank=True, db_default="", editable=False)
    compute_ms = models.FloatField(db_default=0.0)
    claimed_at = models.DateTimeField(null=True, blank=True)
    worker = models.CharField(max_length=255, blank=True, db_default="")
    working_on = models.JSONField(null=True, editable=False)  # see `runs.under_way`
    code_version = models.CharField(max_length=64, blank=True, db_default="")
    policy_version = models.CharField(max_length=64, blank=True, db_default="")

    class Meta(Claimable.Meta):
        db_table = "bide_run"
        constraints = [
            *Claimable.Meta.constraints,
            models.UniqueConstraint(
                fields=["workspace", "key"], condition=Q(key__isnull=False), name="bide_run_key"
            ),
            models.UniqueConstraint(
                fields=["parent_call_id"], condition=Q(parent_call_id__isnull=False), name="bide_run_parent"
            ),
            models.CheckConstraint(
                condition=Q(status=Status.RUNNING, attempt_id__isnull=False)
                | (~Q(status=Status.RUNNING) & Q(attempt_id=None)),
                name="bide_run_lease_only_while_running",
            ),
        ]
        indexes = [
            models.Index(fields=["workspace", "status", "id"], name="bide_run_status"),
            models.Index(fields=["workspace", "flow", "id"], name="bide_run_flow"),
            models.Index(
                fields=["started_by", "id"], condition=Q(started_by__isnull=False), name="bide_run_starter"
            ),
            models.Index(
                fields=["source_id", "id"], condition=Q(source_id__isnull=False), name="bide_run_source"
            ),
            models.Index(
                "source_id", *LATEST_FIRST, condition=Q(origin=Origin.CONTINUATION), name="bide_run_successor"
            ),
            GinIndex(
                fields=["labels"],
                opclasses=["jsonb_path_ops"],
                condition=Q(labels__isnull=False),
                name="bide_run_labels",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.flow} {self.key or self.id}"

    @property
    def first_id(self) -> UUID:
        """Its own id, or that of the first run that it continues."""
        return self.source_id if self.origin == Origin.CONTINUATION and self.source_id else self.id

    @property
    def latest_id(self) -> UUID:
        """Its own id, or that of the last run that continues it."""
        return _last_continuation.first(self.first_id) or self.id

    @property
    def successors(self) -> "models.QuerySet[Run]":
        """The runs that continue it, in order."""
        # The runs of release 0.1 have no number, and come before any that has one.
        after = Q(number__gt=self.number) if self.number else Q(number__isnull=False) | Q(id__gt=self.id)
        later = Run.objects.filter(after, source_id=self.first_id, origin=Origin.CONTINUATION)
        return later.order_by(*IN_ORDER)

    @property
    def chain(self) -> "models.QuerySet[Run]":
        """The run, with those that it continues and those that continue it."""
        first = self.first_id
        return Run.objects.filter(Q(id=first) | Q(source_id=first, origin=Origin.CONTINUATION))

    @property
    def can_be_retried(self) -> bool:
        """The `RETRYABLE` filter, for a loaded row."""
        if self.origin == Origin.COMPENSATION:
            return self.status in (Status.FAILED, Status.CANCELLED)
        return self.status == Status.FAILED and self.retryable

    @property
    def parent(self) -> "Run | None":
        return Run.objects.filter(calls=self.parent_call_id).first() if self.parent_call_id else None


@Compiled
def _last_continuation(first_id: UUID) -> "models.QuerySet[Run, UUID]":
    later = Run.objects.filter(source_id=first_id, origin=Origin.CONTINUATION)
    return later.order_by(*LATEST_FIRST).values_list("id", flat=True)[:1]


COMPENSATION = "compensation"  # the kind of call that registers an undoing
ATTEMPTED = ("step", "effect", "transaction")  # the kinds of call that run users' code, and are retried
RESERVED = "bide:"  # begins the correlations of answers, which no signal may imitate
WRITTEN = "written with the checkpoint"  # the summary of a `record_once`, by which a fork knows it


class CallState(models.TextChoices):
    WAITING = "waiting"  # an open wait, a job, or the backoff before another attempt
    READY = "ready"  # due another attempt
    RUNNING = "running"  # an effect under its claim
    CHECKING = "checking"  # an effect whose check is to ask the provider
    UNKNOWN = "unknown"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"


ENDED = (CallState.SUCCEEDED, CallState.FAILED, CallState.EXPIRED)  # with an outcome that replay gives
RETRYING = Q(state__in=[CallState.WAITING, CallState.READY], kind__in=ATTEMPTED) & ~Q(error="")


def call_label(branch: str, name: str, count: int) -> str:
    return name + (f" #{count}" if count > 1 else "") + (f" in {branch.strip('/')}" if branch else "")


class CallIdentity(models.Model):
    """What names a call in its run: its branch, its name, and how many of that name the branch has made."""

    branch = models.TextField(blank=True)
    name = models.CharField(max_length=255)
    count = models.PositiveIntegerField()

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return call_label(self.branch, self.name, self.count)


class Call(Claimable, Numbered, CallIdentity):
    """One recorded call of a flow: a step, an effect, a wait or the winner of a race."""

    id = models.UUIDField(primary_key=True, default=new_id)
    run = models.ForeignKey(Run, models.CASCADE, related_name="calls", db_index=False)
    kind = models.CharField(max_length=32)
    digest = models.CharField(max_length=64)
    state = models.CharField(max_length=16, choices=CallState)
    result = models.TextField(db_default="null")
    error = models.TextField(blank=True, db_default="")
    summary = models.TextField(blank=True, db_default="")
    correlation = models.CharField(max_length=255, null=True, blank=True)
    queue = models.CharField(max_length=16, blank=True, db_default="")  # if it was sent to a named one
    has_check = models.BooleanField(db_default=False)
    lost = models.BooleanField(db_default=False)  # its branch lost a race, or it has been replaced
    # It ended without its branch being suspended, so a replay does not suspend it either.
    inline = models.BooleanField(db_default=False, editable=False)
    cancelled = models.BooleanField(db_default=False, editable=False)  # the flow itself has withdrawn it
    # The paths of the races' branches that it is in, outermost first. Release 0.1 left it null.
    races = ArrayField(models.TextField(), null=True, default=list, editable=False)
    # A checksum of each argument, to name one that differs. Release 0.1 left it null.
    checksums = models.JSONField(null=True, editable=False)
    # Of a wait for an answer: the code that opened it, and whether that pass had read outside a step.
    code = models.CharField(max_length=64, blank=True, db_default="")
    read_outside = models.BooleanField(db_default=False)
    shown = models.CharField(max_length=64, blank=True, db_default="")  # a digest of what its task shows
    skippable = models.BooleanField(db_default=False)  # an operator has sent the run another way
    settled_number = models.BigIntegerField(null=True, editable=False)  # a trigger sets it at each new state
    due_at = models.DateTimeField(null=True, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    settled_at = models.DateTimeField(null=True, blank=True)

    class Meta(Claimable.Meta):
        db_table = "bide_call"
        constraints = [
            *Claimable.Meta.constraints,
            models.UniqueConstraint(fields=["run", "branch", "name", "count"], name="bide_call_identity"),
        ]
        indexes = [
            models.Index(
                fields=["workspace", "correlation", "id"],
                condition=Q(state=CallState.WAITING, correlation__isnull=False),
                name="bide_call_listening",
            ),
            models.Index(
                "workspace",
                "correlation",
                *IN_ORDER,
                condition=Q(state=CallState.WAITING, correlation__isnull=False),
                name="bide_call_listening_in_order",
            ),
            models.Index("run", LATEST_NUMBER, name="bide_call_changes"),
            models.Index(fields=["run"], condition=RETRYING, name="bide_call_retrying"),
            models.Index(
                fields=["run", "due_at"], condition=Q(state=CallState.WAITING), name="bide_call_open"
            ),
        ]


class Heartbeat(CallIdentity):
    """The progress that a call last reported. A step has no `Call` until an attempt of it has ended."""

    id = models.BigAutoField(primary_key=True)
    run = models.ForeignKey(Run, models.CASCADE, related_name="heartbeats", db_index=False)
    progress = models.TextField()
    at = models.DateTimeField()

    class Meta:
        db_table = "bide_heartbeat"
        constraints = [
            models.UniqueConstraint(fields=["run", "branch", "name", "count"], name="bide_heartbeat_call")
        ]


class Closure(models.TextChoices):
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    BLOCKED = "blocked"
    SHUTDOWN = "shutdown"
    WAITING_APPROVAL = "waiting-approval"
    WAITING_TIMER = "waiting-timer"
    WAITING_EVENT = "waiting-event"
    WORKER_CRASH = "worker-crash"


class Segment(models.Model):
    """One activation of a run, written as it closes. Its id was the lease's."""

    id = models.UUIDField(primary_key=True)
    run = models.ForeignKey(Run, models.CASCADE, related_name="segments")
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField()
    closure = models.CharField(max_length=32, choices=Closure)
    worker = models.CharField(max_length=255)
    code_version = models.CharField(max_length=64)
    policy_version = models.CharField(max_length=64)

    class Meta:
        db_table = "bide_segment"

    def __str__(self) -> str:
        return self.closure

    @property
    def compute_ms(self) -> float:
        return (self.ended_at - self.started_at).total_seconds() * 1000


class Straggler(Claimable):
    """A run's code that is still running after the run has moved on: it timed out, or was cancelled.

    The worker renews the claim until the code ends. The run's compensation waits for that.
    """

    id = models.UUIDField(primary_key=True)
    run_id = models.UUIDField(db_index=True)
    description = models.TextField()

    class Meta(Claimable.Meta):
        db_table = "bide_straggler"
        constraints = [*Claimable.Meta.constraints]

    def __str__(self) -> str:
        return self.description


class ReceiptState(models.TextChoices):
    ACCEPTED = "accepted"
    CONSUMED = "consumed"
    REJECTED = "rejected"  # its payload did not fit the type that its wait asked for


class Receipt(InWorkspace, Numbered):
    """A signal, or a person's answer, as it was accepted."""

    id = models.UUIDField(primary_key=True, default=new_id)
    correlation = models.CharField(max_length=255)
    idempotency_key = models.CharField(max_length=255)
    payload = models.TextField()
    digest = models.CharField(max_length=64)
    state = models.CharField(max_length=16, choices=ReceiptState, default=ReceiptState.ACCEPTED)
    wait = models.OneToOneField(Call, models.CASCADE, null=True, blank=True, related_name="receipt")
    sender = models.CharField(max_length=255, blank=True)
    accepted_at = models.DateTimeField(default=timezone.now)
    consumed_at = models.DateTimeField(null=True, blank=True)
    rejected_by = models.ForeignKey(
        Run, models.CASCADE, null=True, blank=True, related_name="rejected_signals", db_index=False
    )
    rejection = models.TextField(blank=True, db_default="")

    class Meta:
        db_table = "bide_receipt"
        constraints = [
            models.UniqueConstraint(
                fields=["workspace", "correlation", "idempotency_key"], name="bide_receipt_once"
            ),
            models.CheckConstraint(
                condition=Q(state=ReceiptState.ACCEPTED, wait=None)
                | Q(state=ReceiptState.CONSUMED, wait__isnull=False)
                | Q(state=ReceiptState.REJECTED, wait=None, rejected_by__isnull=False),
                name="bide_receipt_consumed_by_a_wait",
            ),
        ]
        indexes = [
            models.Index(
                fields=["workspace", "correlation", "id"],
                condition=Q(state=ReceiptState.ACCEPTED),
                name="bide_receipt_buffered",
            ),
            models.Index(
                "workspace",
                "correlation",
                *IN_ORDER,
                condition=Q(state=ReceiptState.ACCEPTED),
                name="bide_receipt_buffered_in_order",
            ),
            models.Index(
                fields=["rejected_by"], condition=Q(rejected_by__isnull=False), name="bide_receipt_rejected"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.correlation} ({self.idempotency_key})"
