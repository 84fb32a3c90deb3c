"""What each attempt of a call wrote and raised. It is for people: no replay reads it."""

from django.db import models

from recovery.models.runs import CallIdentity, Run


class AttemptEnd(models.TextChoices):
    UNFINISHED = "unfinished"  # it is under way, or its worker stopped
    RETURNED = "returned"
    RAISED = "raised"
    ABANDONED = "abandoned"  # it timed out or was cancelled


class AttemptLog(CallIdentity):
    """One attempt that wrote or raised something. A step has no `Call` until an attempt of it has ended."""

    id = models.UUIDField(primary_key=True)
    run = models.ForeignKey(Run, models.CASCADE, related_name="attempt_logs", db_index=False)
    kind = models.CharField(max_length=32)  # its call's, or "check"
    attempt = models.PositiveIntegerField()  # it repeats after a lost worker, and after a retry of the run
    outcome = models.CharField(max_length=16, choices=AttemptEnd)
    output = models.TextField(blank=True)
    output_cut = models.BigIntegerField()  # how many characters its middle lacks
    traceback = models.TextField(blank=True)
    revision = models.PositiveIntegerField()  # so that a slow save cannot replace a later one
    at = models.DateTimeField()  # when it first wrote, or else raised

    class Meta:
        db_table = "bide_attempt_log"
        indexes = [models.Index(fields=["run", "branch", "name", "count"], name="bide_attempt_log_call")]
