from typing import Any

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone

from recovery.encryption import EncryptedField
from recovery.ids import new_id
from recovery.models import Claimable, InWorkspace, Run
from recovery.transfers.phases import SENDING, Phase, PublicationState

# The id outlives its user, so that a deleted sender is not taken for no sender.
_BY_ID: dict[str, Any] = {"related_name": "+", "db_constraint": False, "db_index": False}


class Conversation(Claimable):
    """The bot's personal chat with one person. Its claim covers asking Teams who they are.

    It serves every workspace that its user belongs to.
    """

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    object_id = models.CharField("Entra object id", max_length=64, unique=True)
    member_id = models.CharField(max_length=512)
    chat_id = models.CharField(max_length=512)
    service_url = models.CharField(max_length=512)
    name = models.CharField(max_length=255, blank=True)
    email = models.CharField("e-mail", max_length=320, blank=True)
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+"
    )
    installed = models.BooleanField(default=True)
    seen_at = models.DateTimeField("last seen", default=timezone.now)

    class Meta(Claimable.Meta):
        db_table = "bide_teams_conversation"
        verbose_name = "Teams conversation"
        constraints = [*Claimable.Meta.constraints]

    def __str__(self) -> str:
        return self.name or self.email or self.object_id


class Publication(InWorkspace):
    """A file for one person, as users see it. Only `transitions.move` changes its state."""

    id = models.UUIDField(primary_key=True, default=new_id)
    key = models.CharField(max_length=255, null=True, blank=True)
    name = models.CharField(max_length=255)
    description = models.TextField(blank=True)
    size = models.PositiveBigIntegerField()
    digest = models.CharField(max_length=64)
    recipient = models.ForeignKey(settings.AUTH_USER_MODEL, models.DO_NOTHING, **_BY_ID)
    recipient_name = models.CharField("to", max_length=255)
    sender = models.ForeignKey(settings.AUTH_USER_MODEL, models.DO_NOTHING, null=True, blank=True, **_BY_ID)
    sender_name = models.CharField("from", max_length=255, blank=True)
    run = models.ForeignKey(Run, models.SET_NULL, null=True, blank=True, related_name="publications")
    wait_id = models.UUIDField(null=True, blank=True, unique=True)
    state = models.CharField(max_length=32, choices=PublicationState, default=PublicationState.PENDING)
    reason = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        db_table = "bide_publication"
        verbose_name = "file transfer"
        constraints = [
            models.UniqueConstraint(
                fields=["workspace", "key"], condition=Q(key__isnull=False), name="bide_publication_key"
            )
        ]
        indexes = [
            models.Index(fields=["workspace", "state", "id"], name="bide_publication_state"),
            models.Index(fields=["finished_at"], name="bide_publication_finished"),
        ]

    def __str__(self) -> str:
        return self.name


class Transfer(Claimable):
    """The protocol's side of a publication, whose id it shares. Its claim covers one call to Teams."""

    publication = models.OneToOneField(Publication, models.CASCADE, primary_key=True, related_name="transfer")
    version = models.PositiveIntegerField(default=1)
    phase = models.CharField(max_length=32, choices=Phase, default=Phase.CONSENT_PENDING)
    recipient = models.ForeignKey(settings.AUTH_USER_MODEL, models.DO_NOTHING, **_BY_ID)
    conversation = models.ForeignKey(Conversation, models.SET_NULL, null=True, blank=True, related_name="+")
    digest = models.CharField(max_length=64)
    stored_as = models.CharField(max_length=255)
    next_call_at = models.DateTimeField(null=True, blank=True)
    cancel_reason = models.TextField(blank=True)  # a cancel that waits for the call in flight
    consent_card_id = models.CharField(max_length=512, blank=True)
    consent_expires_at = models.DateTimeField(null=True, blank=True)
    # The first callback: what it chose, on which card, and a digest of all that it said.
    answer = models.CharField(max_length=16, blank=True)
    answered_card_id = models.CharField(max_length=512, blank=True)
    answer_digest = models.CharField(max_length=64, blank=True)
    upload_info = EncryptedField(blank=True)
    uploaded = models.PositiveBigIntegerField(default=0)
    # The chunk at `uploaded` was sent and not confirmed, so the session is asked before it goes again.
    chunk_in_doubt = models.BooleanField(default=False, db_default=False)
    file_card_id = models.CharField(max_length=512, blank=True)

    class Meta(Claimable.Meta):
        db_table = "bide_transfer"
        constraints = [
            *Claimable.Meta.constraints,
            models.CheckConstraint(condition=Q(phase__in=Phase.values), name="bide_transfer_phase"),
            models.CheckConstraint(
                condition=Q(phase__in=list(SENDING), attempt_id__isnull=False)
                | (~Q(phase__in=list(SENDING)) & Q(attempt_id=None))
                | Q(phase=Phase.CONFLICT),
                name="bide_transfer_claim_only_while_sending",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.pk} {self.phase}"


class CardUpdate(Claimable):
    """A consent card that is yet to be replaced. It shares its transfer's id, and is deleted when done."""

    id = models.UUIDField(primary_key=True)
    card_id = models.CharField(max_length=512)

    class Meta(Claimable.Meta):
        db_table = "bide_teams_card_update"
        default_permissions = ()
        constraints = [*Claimable.Meta.constraints]

    def __str__(self) -> str:
        return str(self.id)
