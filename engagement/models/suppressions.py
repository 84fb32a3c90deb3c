import secrets

from django.core import signing
from django.db import models
from django.utils import timezone

from recovery.ids import new_id
from recovery.models.workspaces import InWorkspace


class Reason(models.TextChoices):
    HARD_BOUNCE = "hard_bounce", "Hard bounce"
    COMPLAINT = "complaint"
    UNSUBSCRIBE = "unsubscribe"  # stops only mail from rules; the others stop all mail
    MANUAL = "manual", "Added by an admin"


class Suppression(InWorkspace):
    id = models.UUIDField(primary_key=True, default=new_id)
    address_hash = models.CharField(max_length=64)
    mask = models.CharField("address", max_length=255)
    reason = models.CharField(max_length=16, choices=Reason)
    # Release 0.1 stored ann@straße.example as ann@strasse.example, so its rows stop mail to both. This is the
    # reason that holds for the first: null in those rows, for the same as `reason`, and empty in later ones.
    look_alike_reason = models.CharField(max_length=16, null=True, editable=False)
    source = models.CharField(max_length=255, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        db_table = "engagement_suppressions"
        constraints = [
            models.UniqueConstraint(fields=["address_hash", "workspace"], name="engagement_suppressed_once")
        ]
        indexes = [models.Index(fields=["workspace", "id"], name="engagement_suppressions_list")]

    def __str__(self) -> str:
        return self.mask


def new_key() -> str:
    return secrets.token_hex(32)


class HashKey(models.Model):
    """The key for address hashes and links. It is in the database, so changing SECRET_KEY orphans none."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1)
    key = models.CharField(max_length=64, default=new_key)

    class Meta:
        db_table = "engagement_hash_key"

    def __str__(self) -> str:
        return "hash key"

    @classmethod
    def signer(cls, salt: str) -> signing.Signer:
        """A signer for links in messages, which must outlive a rotation of SECRET_KEY."""
        return signing.Signer(key=cls.objects.get().key, salt=salt, fallback_keys=[])
