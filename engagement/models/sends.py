from django.db import models
from django.db.models import Q
from django.utils import timezone

from engagement.models.outbox import State
from recovery.ids import new_id
from recovery.models.workspaces import InWorkspace

HELD = "held"


class Hold(models.TextChoices):
    """Why a message was held back before it reached the outbox."""

    COOLDOWN = "cooldown"
    CEILING = "ceiling"
    TEMPLATE = "template"
    RECIPIENT = "recipient"


# Held back, and not as its rule's author meant.
FAULTY = Q(status=HELD, reason__in=[Hold.CEILING, Hold.TEMPLATE, Hold.RECIPIENT])


class Send(InWorkspace):
    """The send log. A message's entry has the message's id, and outlives it. It holds no content."""

    id = models.UUIDField(primary_key=True, default=new_id)
    channel = models.CharField(max_length=32)
    recipient = models.CharField(max_length=255)  # masked
    address_hash = models.CharField(max_length=64, blank=True)
    status = models.CharField(max_length=16, choices=[*State.choices, (HELD, "Held")])
    reason = models.CharField(max_length=32, blank=True)
    detail = models.TextField(blank=True)
    # A plain id and a copy of the name, so that deleting a rule leaves the log as it was.
    rule_id = models.UUIDField(null=True, blank=True)
    rule_name = models.CharField("rule", max_length=255, blank=True)
    event = models.CharField(max_length=255, blank=True)
    event_id = models.UUIDField(null=True, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        db_table = "engagement_sends"
        verbose_name_plural = "send log"
        indexes = [
            models.Index(fields=["created_at"], name="engagement_sends_horizon"),
            models.Index(fields=["created_at"], condition=FAULTY, name="engagement_sends_faulty"),
            models.Index(fields=["address_hash"], name="engagement_sends_address"),
            models.Index(
                fields=["rule_id", "created_at"],
                condition=Q(rule_id__isnull=False) & ~Q(status=HELD),
                name="engagement_sends_ceiling",
            ),
            models.Index(
                fields=["event_id"], condition=Q(event_id__isnull=False), name="engagement_sends_event"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.channel} to {self.recipient}" + (
            f", from the rule {self.rule_name}" * bool(self.rule_name)
        )
