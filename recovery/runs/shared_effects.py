"""The usual effect, which succeeds at its first attempt: its claim and its result, in shared commits.

Whatever these pass over is done by `effects.py`, in a transaction of its own. A test holds the two equal.
"""

from uuid import UUID

from django.utils import timezone

from recovery.base.conf import conf
from recovery.base.sql_functions import as_json
from recovery.claims.claim import Claim
from recovery.models import Call, CallState
from recovery.runs.history import Lease, Record
from recovery.runs.shared_writes import Write, shared
from recovery.runs.unknown_effects import EFFECTS

IDENTIFYING = ("branch", "name", "count", "kind", "digest", "checksums")  # the fields that a claim saves


def claim_shared(lease: Lease, record: Record, attempt_id: UUID, *, has_check: bool) -> Claim | None:
    """Record a new effect with its claim. None if that must be done alone."""
    now, lasts = timezone.now(), conf().lease
    effect = _ids(lease, record, attempt_id) | {name: getattr(record, name) for name in IDENTIFYING}
    effect.update(summary=record.summary, has_check=has_check, now=now, expires=now + lasts)
    effect["deadline"] = EFFECTS.expiry(now + lasts).as_dict()
    is_saved = shared(Write(str(attempt_id), "effects", as_json(effect))).is_saved
    return Claim(record.id, attempt_id, lease.workspace, lasts) if is_saved else None


def settle_shared(lease: Lease, record: Record, claim: Claim, result: str) -> Call | None:
    """Save the result of an effect's first attempt. None if that must be done alone."""
    outcome = _ids(lease, record, claim.attempt_id)
    outcome.update(result=result, inline=record.inline, now=timezone.now())
    if not shared(Write(str(claim.attempt_id), "outcomes", as_json(outcome))).is_saved:
        return None
    return Call(id=record.id, state=CallState.SUCCEEDED, result=result, error="", attempts=1)


def _ids(lease: Lease, record: Record, attempt_id: UUID) -> dict[str, object]:
    return {"id": record.id, "run": lease.run_id, "lease": lease.id, "attempt": attempt_id}
