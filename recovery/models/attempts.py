"""The columns that bounded retry and claims keep on their owners' rows."""

from typing import ClassVar

from django.db import models
from django.db.models import Q

from recovery.models.workspaces import InWorkspace


class Claimable(InWorkspace):
    """A subclass's Meta inherits this one's, and lists `*Claimable.Meta.constraints` among its own."""

    attempts = models.PositiveIntegerField(default=0, db_default=0)
    stop_reason = models.TextField(blank=True, default="", db_default="")
    attempt_id = models.UUIDField(null=True, blank=True)
    claim_expires_at = models.DateTimeField(null=True, blank=True)
    heartbeat_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        abstract = True
        constraints: ClassVar[list[models.BaseConstraint]] = [
            models.CheckConstraint(
                condition=Q(attempt_id=None, claim_expires_at=None)
                | Q(attempt_id__isnull=False, claim_expires_at__isnull=False),
                name="%(app_label)s_%(class)s_claim_expires",
            )
        ]
