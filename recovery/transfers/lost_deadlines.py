"""Giving back, when a worker starts, each deadline that a row needs and lacks."""

import structlog
from django.db.models import Q

from recovery.base.worker_start import at_worker_start
from recovery.deadlines.arm import arm, has_deadline
from recovery.transfers.card_updates import REPLACE, UPDATES
from recovery.transfers.consent import EXPIRY
from recovery.transfers.conversations import LOOKUPS
from recovery.transfers.delivery import CLAIMS, SEND
from recovery.transfers.models import CardUpdate, Conversation, Transfer
from recovery.transfers.phases import READY, Phase

log = structlog.get_logger(__name__)

_CLAIMED = Q(attempt_id__isnull=False)
# The rows that need each kind of deadline, and the column that says when it is due. Null means now.
NEEDED = (
    (Transfer, CLAIMS.kind, _CLAIMED, "claim_expires_at"),
    (Transfer, SEND, Q(phase__in=list(READY)), "next_call_at"),
    (Transfer, EXPIRY, Q(phase=Phase.AWAITING_CONSENT), "consent_expires_at"),
    (CardUpdate, UPDATES.kind, _CLAIMED, "claim_expires_at"),
    (CardUpdate, REPLACE, ~_CLAIMED, "claim_expires_at"),
    (Conversation, LOOKUPS.kind, _CLAIMED, "claim_expires_at"),
)


def restore_deadlines() -> None:
    """It locks no row, so none holds up a start. Each handler checks its row, and rearms if it is early."""
    for model, kind, condition, due in NEEDED:
        rows = model._default_manager.filter(condition, ~has_deadline(kind))
        for key, workspace, at in rows.values_list("pk", "workspace_id", due):
            arm(kind, key, at, workspace=workspace)
            log.warning("restored a lost deadline", kind=kind.name, key=str(key))


at_worker_start(restore_deadlines)
