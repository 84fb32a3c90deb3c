from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone

from recovery.ids import new_id
from recovery.models.workspaces import InWorkspace

DAY_SECONDS = 86_400


class Rule(InWorkspace):
    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    name = models.CharField(max_length=255)
    enabled = models.BooleanField(default=True)
    event = models.CharField(max_length=255)
    channel = models.CharField(max_length=32, default="email")
    recipients = models.TextField(max_length=10_000)
    subject = models.CharField(max_length=1000)
    body = models.TextField(max_length=50_000, blank=True)
    delay_seconds = models.PositiveIntegerField(default=0, validators=[MaxValueValidator(DAY_SECONDS)])
    cooldown_seconds = models.PositiveIntegerField(default=0, validators=[MaxValueValidator(DAY_SECONDS)])
    hourly_ceiling = models.PositiveIntegerField(null=True, blank=True, validators=[MinValueValidator(1)])
    repeat_unknown = models.BooleanField(default=False)

    class Meta:
        db_table = "engagement_rules"
        indexes = [models.Index(fields=["workspace", "event"], name="engagement_rules_event")]

    def __str__(self) -> str:
        return self.name


class Event(InWorkspace):
    """An event that some rule listens for. The row lasts only until the rules have seen it."""

    id = models.UUIDField(primary_key=True, default=new_id)
    name = models.CharField(max_length=255)
    subject = models.CharField(max_length=255, blank=True)
    data = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        db_table = "engagement_events"

    def __str__(self) -> str:
        return self.name


class Cooldown(models.Model):
    """When a rule last fired for one recipient and subject. `key` is a digest of the two."""

    rule = models.ForeignKey(Rule, models.DO_NOTHING, related_name="+", db_constraint=False, db_index=False)
    key = models.CharField(max_length=64)
    last_fired_at = models.DateTimeField()
    message_id = models.UUIDField(null=True, blank=True)  # what it queued then

    class Meta:
        db_table = "engagement_cooldowns"
        constraints = [models.UniqueConstraint(fields=["rule", "key"], name="engagement_cooldown_once")]
        indexes = [models.Index(fields=["last_fired_at"], name="engagement_cooldowns_horizon")]

    def __str__(self) -> str:
        return self.key
