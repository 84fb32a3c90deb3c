"""What a run shows its clients while it runs: its published state and its streams."""

from django.db import models
from django.utils import timezone

from recovery.models.runs import Run


class PublishedValue(models.Model):
    """The latest value that a run has published under one key."""

    id = models.BigAutoField(primary_key=True)
    run = models.ForeignKey(Run, models.CASCADE, related_name="published", db_index=False)
    key = models.CharField(max_length=255)
    value = models.TextField()
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        db_table = "bide_published_value"
        constraints = [models.UniqueConstraint(fields=["run", "key"], name="bide_published_value_key")]

    def __str__(self) -> str:
        return self.key


class Writer(models.Model):
    """How many writes one attempt, or one stretch of a branch's body, has made. None is then made twice."""

    id = models.BigAutoField(primary_key=True)
    run = models.ForeignKey(Run, models.CASCADE, related_name="writers", db_index=False)
    source = models.CharField(max_length=64)  # a digest of the call, or of the branch and what it writes to
    count = models.PositiveIntegerField(default=0)
    attempt = models.UUIDField(null=True)  # null for a body
    checkpointed = models.PositiveIntegerField(default=0)  # of its items, those before its last heartbeat
    # The rest describe a body.
    branch = models.TextField(blank=True)
    after = models.BigIntegerField(default=0)  # the highest number among the run's calls at the time
    undone = models.BooleanField(default=False)  # it followed from a failure, so a retry writes anew

    class Meta:
        db_table = "bide_writer"
        indexes = [models.Index(fields=["run", "source", "id"], name="bide_writer_source")]

    def __str__(self) -> str:
        return self.source


class EventKind(models.TextChoices):
    ITEM = "item"
    RESTART = "restart"
    TRUNCATED = "truncated"


class StreamEvent(models.Model):
    """One event of a stream. Its id is drawn under the run's lock, so a stream's ids commit in order."""

    id = models.BigAutoField(primary_key=True)
    run = models.ForeignKey(Run, models.CASCADE, related_name="stream_events", db_index=False)
    chain = models.UUIDField()  # the run, or the first of those that it continues
    name = models.CharField(max_length=255)
    kind = models.CharField(max_length=16, choices=EventKind, default=EventKind.ITEM)
    data = models.TextField()
    writer_id = models.BigIntegerField(null=True)
    # What the run has streamed, up to and with this event.
    total_items = models.PositiveIntegerField()
    total_size = models.PositiveIntegerField()

    class Meta:
        db_table = "bide_stream_event"
        indexes = [
            models.Index(fields=["chain", "name", "id"], name="bide_stream_event_reading"),
            models.Index(fields=["run", "id"], name="bide_stream_event_run"),
            models.Index(fields=["writer_id"], name="bide_stream_event_writer"),
        ]

    def __str__(self) -> str:
        return f"{self.name} {self.id}"
