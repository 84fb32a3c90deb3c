import base64
import json
import secrets
from dataclasses import asdict, dataclass
from typing import Any

from django.apps import apps
from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.functional import cached_property

from recovery.encryption import EncryptedField, decrypt, encrypt
from recovery.ids import new_id
from recovery.models.attempts import Claimable
from recovery.models.runs import Run
from recovery.models.workspaces import InWorkspace


class State(models.TextChoices):
    SCHEDULED = "scheduled"
    SENDING = "sending"
    SENT = "sent"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SUPPRESSED = "suppressed"
    UNKNOWN = "unknown"


UNSENT = (State.SCHEDULED, State.SENDING)
PRUNABLE = Q(state__in=[State.SENT, State.FAILED, State.CANCELLED, State.SUPPRESSED]) | Q(
    state=State.UNKNOWN, reviewed_at__isnull=False
)


@dataclass(frozen=True)
class Content:
    """A message's content. `html` is for mail, and `payload` is a webhook's JSON or Slack's blocks."""

    subject: str = ""
    body: str = ""
    html: str = ""
    payload: Any = None

    def stored(self, confidential: bool) -> str:
        text = json.dumps(asdict(self))
        return encrypt(text) if confidential else text


class Message(Claimable):
    """One row of the outbox: one message to one recipient."""

    id = models.UUIDField(primary_key=True, default=new_id)
    channel = models.CharField(max_length=32)
    recipient = models.TextField()
    address_hash = models.CharField(max_length=64)
    server = models.CharField(max_length=255)
    stored = models.TextField()
    confidential = models.BooleanField(default=False)
    unsubscribable = models.BooleanField(default=False)
    repeat_unknown = models.BooleanField(default=False)
    key = models.CharField(max_length=255, null=True, blank=True)
    about = models.CharField(max_length=255, null=True, blank=True)
    # Plain ids: pruning a run or an earlier message must not take an unsent message with it.
    run_id = models.UUIDField(null=True, blank=True)
    follows_id = models.UUIDField(null=True, blank=True)
    state = models.CharField(max_length=16, choices=State, default=State.SCHEDULED)
    withdrawn = models.BooleanField(default=False)  # cancelled during an attempt, so it is not retried
    last_error = models.TextField(blank=True)
    receipt = models.JSONField(default=dict, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    due_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True, blank=True)
    reviewed_at = models.DateTimeField(null=True, blank=True)

    class Meta(Claimable.Meta):
        db_table = "engagement_outbox"
        verbose_name_plural = "outbox"
        constraints = [
            *Claimable.Meta.constraints,
            models.CheckConstraint(
                condition=Q(state=State.SENDING, attempt_id__isnull=False)
                | (~Q(state=State.SENDING) & Q(attempt_id=None)),
                name="engagement_outbox_claimed_while_sending",
            ),
            models.UniqueConstraint(
                fields=["workspace", "key"], condition=Q(key__isnull=False), name="engagement_outbox_key"
            ),
        ]
        indexes = [
            models.Index(fields=["created_at"], condition=PRUNABLE, name="engagement_outbox_horizon"),
            models.Index(
                fields=["server", "due_at"], condition=Q(state=State.SCHEDULED), name="engagement_outbox_line"
            ),
            models.Index(fields=["server"], condition=Q(state=State.SENDING), name="engagement_outbox_busy"),
            models.Index(fields=["about"], condition=Q(about__isnull=False), name="engagement_outbox_about"),
            models.Index(
                fields=["workspace", "state", "id"],
                condition=Q(state__in=[State.FAILED, State.UNKNOWN]),
                name="engagement_outbox_trouble",
            ),
        ]

    def __str__(self) -> str:
        return self._title

    @cached_property
    def _title(self) -> str:
        """Its masked recipient, and its rule or run. Never its content, since logs keep this."""
        entry = apps.get_model("engagement.Send").objects.filter(id=self.id).first()
        run = Run.objects.only("flow", "key").filter(id=self.run_id).first() if self.run_id else None
        return f"Message {f'by {entry}' if entry else self.id}" + (f", from the run {run}" if run else "")

    @cached_property
    def content(self) -> Content:
        return Content(**json.loads(decrypt(self.stored) if self.confidential else self.stored))

    @cached_property
    def follows(self) -> "Message | None":
        return Message.objects.filter(id=self.follows_id).first() if self.follows_id else None


def new_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


class Endpoint(InWorkspace):
    """A webhook's URL, and the secrets that sign its requests."""

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    name = models.SlugField(max_length=64, db_index=False, help_text="Send to it as webhook:NAME.")
    url = models.CharField("URL", max_length=2000)
    enabled = models.BooleanField(default=True, help_text="An answer of 410 Gone switches this off.")
    secret = EncryptedField(default=new_secret, editable=False)
    old_secret = EncryptedField(blank=True, editable=False)
    old_secret_until = models.DateTimeField(null=True, blank=True, editable=False)

    class Meta:
        db_table = "engagement_endpoints"
        verbose_name = "webhook endpoint"
        constraints = [models.UniqueConstraint(fields=["workspace", "name"], name="engagement_endpoint_name")]

    def __str__(self) -> str:
        return self.name

    @property
    def secrets(self) -> list[str]:
        overlapping = self.old_secret_until and self.old_secret_until > timezone.now()
        return [self.secret, self.old_secret] if overlapping else [self.secret]
