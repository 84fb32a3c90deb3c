"""Claims: the one way to touch the outside.

Commit an attempt id and an expiry, make the call outside any transaction, then settle only if the attempt
id still matches. The model that owns the claim decides what a lapse means.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, TypeVar
from uuid import UUID

from django.utils import timezone

from recovery.base.transactions import transition
from recovery.claims import heartbeat
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.registry import FastPath, FollowUp, deadline
from recovery.ids import new_id
from recovery.models import Claimable, Queue

Row = TypeVar("Row", bound=Claimable)


@dataclass(frozen=True)
class Claim:
    key: Any  # the row's primary key
    attempt_id: UUID
    workspace: str
    lasts: timedelta


class Claims(Generic[Row]):
    """The claims on one model's rows.

    `take` and `settle` change the locked row in memory, and the owner saves it together with its own new
    state, so that a constraint can tie the two.

    `lapsed(row, attempt_id)` runs in the transaction of the expiry, with the claim cleared in memory.
    `lock(key)` is for an owner that must lock other rows first. `fast_path` is its deadline's.
    """

    def __init__(
        self,
        model: type[Row],
        kind: str,
        lapsed: Callable[[Row, UUID], FollowUp | None],
        *,
        lock: Callable[[Any], Row | None] | None = None,
        queue: Queue = Queue.TIMERS,
        fast_path: FastPath | None = None,
    ) -> None:
        self._rows = model._default_manager
        self._lapsed = lapsed
        self.lock = lock or (lambda key: self._rows.select_for_update(no_key=True).filter(pk=key).first())
        self.kind = deadline(kind, queue, fast_path=fast_path)(self.lapse)

    def take(self, row: Row, lasts: timedelta, *, lazy: bool = True, attempt_id: UUID | None = None) -> Claim:
        """Claim the row. The attempt is counted now, so that one which kills its worker counts too."""
        row.attempts += 1
        row.attempt_id = attempt_id or new_id()
        row.heartbeat_at = timezone.now()
        row.claim_expires_at = row.heartbeat_at + lasts
        arm(self.kind, row.pk, row.claim_expires_at, workspace=row.workspace_id, lazy=lazy)
        return Claim(row.pk, row.attempt_id, row.workspace_id, lasts)

    def settle(self, claim: Claim) -> Row | None:
        """The locked row with its claim cleared, or None if the result is late and only evidence."""
        row = self.lock(claim.key)
        if row is None or row.attempt_id != claim.attempt_id:
            return None
        self.clear(row)
        return row

    def clear(self, row: Row) -> None:
        row.attempt_id = row.claim_expires_at = None
        disarm(self.kind, row.pk)

    @transition
    def renew(self, claim: Claim) -> bool:
        now = timezone.now()
        held = self._rows.filter(pk=claim.key, attempt_id=claim.attempt_id).update(
            heartbeat_at=now, claim_expires_at=now + claim.lasts
        )
        if held:
            arm(self.kind, claim.key, now + claim.lasts, workspace=claim.workspace, lazy=True)
        return bool(held)

    def renewed(self, claim: Claim) -> AbstractContextManager[None]:
        """Keep a claim alive while this process works under it."""
        return heartbeat.every(claim.lasts.total_seconds() / 3, lambda: self.renew(claim))

    def lapse(self, key: Any) -> FollowUp | None:
        """The handler of the claim's deadline. Call it in a transaction."""
        row = self.lock(key)
        if row is None or row.attempt_id is None or row.claim_expires_at is None:
            return None
        if row.claim_expires_at > timezone.now():  # renewed since this deadline was sent
            arm(self.kind, row.pk, row.claim_expires_at, workspace=row.workspace_id, lazy=True)
            return None
        attempt_id = row.attempt_id
        row.attempt_id = row.claim_expires_at = None
        follow_up = self._lapsed(row, attempt_id)
        self._rows.filter(pk=key, attempt_id=attempt_id).update(attempt_id=None, claim_expires_at=None)
        return follow_up
