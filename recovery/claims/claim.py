"""Claims: the one way to touch the outside.

Commit an attempt id and an expiry, make the call outside any transaction, then settle only if the attempt
id still matches. The model that owns the claim decides what a lapse means.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Generic, TypeVar
from uuid import UUID

from django.utils import timezone

from recovery.base.conf import conf
from recovery.base.worker_connection import any_connection
from recovery.claims import heartbeat, standby
from recovery.deadlines.arm import NewDeadline, disarm
from recovery.deadlines.registry import FastPath, FollowUp, deadline
from recovery.ids import new_id
from recovery.models import Claimable, Queue

Row = TypeVar("Row", bound=Claimable)

# One statement that waits for no lock. Moving the deadline is enough, so a locked row is passed over.
_RENEW = """
    WITH held AS (
        SELECT FROM {table} WHERE {pk} = %(pk)s AND attempt_id = %(attempt)s
    ), claimed AS (
        UPDATE {table} SET heartbeat_at = %(now)s, claim_expires_at = %(due_at)s WHERE {pk} = (
            SELECT {pk} FROM {table} WHERE {pk} = %(pk)s AND attempt_id = %(attempt)s
            FOR NO KEY UPDATE SKIP LOCKED
        )
    ), moved AS (
        UPDATE bide_deadline
        SET due_at = %(due_at)s, look_at = %(look_at)s, token = %(token)s, notice = %(notice)s
        WHERE id = (
            SELECT id FROM bide_deadline WHERE kind = %(kind)s AND key = %(key)s AND EXISTS (SELECT FROM held)
            FOR UPDATE SKIP LOCKED
        ) RETURNING id
    )
    SELECT EXISTS (SELECT FROM held), EXISTS (SELECT FROM moved)
"""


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
    `lock(key)` is for an owner that must lock other rows first. `fast_path` is its deadline's. After an
    outage of the database, a holder gets time to renew or settle, unless the claims are `strict`.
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
        strict: bool = False,
    ) -> None:
        self._rows = model._default_manager
        self._lapsed, self._strict = lapsed, strict
        self.lock = lock or (lambda key: self._rows.select_for_update(no_key=True).filter(pk=key).first())
        self.kind = deadline(kind, queue, fast_path=fast_path)(self.lapse)
        self._renewal = _RENEW.format(table=model._meta.db_table, pk=model._meta.pk.column)
        _CLAIMS[kind] = self

    def expiry(self, at: datetime, *, lazy: bool = True) -> NewDeadline:
        return NewDeadline.of(self.kind, at, lazy=lazy, notice=None if self._strict else conf().lease / 3)

    def take(self, row: Row, lasts: timedelta, *, lazy: bool = True, attempt_id: UUID | None = None) -> Claim:
        """Claim the row. The attempt is counted now, so that one which kills its worker counts too."""
        row.attempts += 1
        row.attempt_id = attempt_id or new_id()
        row.heartbeat_at = timezone.now()
        row.claim_expires_at = row.heartbeat_at + lasts
        self.expiry(row.claim_expires_at, lazy=lazy).save(row.pk, row.workspace_id)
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

    def renew(self, claim: Claim) -> bool:
        """Whether the claim is still held. Raises `TryAgain` if its deadline is locked."""
        now = timezone.now()
        expiry = self.expiry(now + claim.lasts)
        values = {**vars(expiry), "kind": self.kind.name, "key": str(claim.key), "attempt": claim.attempt_id}
        with any_connection() as database, database.cursor() as cursor:
            cursor.execute(self._renewal, {**values, "now": now, "pk": str(claim.key)})
            held, moved = cursor.fetchone()
        if held and not moved:
            raise heartbeat.TryAgain
        return bool(held)

    def renewed(self, claim: Claim, *successors: "Claims[Any]") -> AbstractContextManager[None]:
        """Keep a claim alive while this process works under it.

        Once it has ended, a claim of one of the `successors` whose key is its attempt id is kept instead.
        """
        seconds = claim.lasts.total_seconds()
        kinds = ",".join(claims.kind.name for claims in (self, *successors))
        return standby.renewed(f"{kinds} {seconds} {claim.attempt_id} {claim.key}", seconds / 3, renew_named)

    def lapse(self, key: Any) -> FollowUp | None:
        """The handler of the claim's deadline. Call it in a transaction."""
        row = self.lock(key)
        if row is None or row.attempt_id is None or row.claim_expires_at is None:
            return None
        if row.claim_expires_at > timezone.now():  # renewed since this deadline was sent
            self.expiry(row.claim_expires_at).save(row.pk, row.workspace_id)
            return None
        attempt_id = row.attempt_id
        row.attempt_id = row.claim_expires_at = None
        follow_up = self._lapsed(row, attempt_id)
        self._rows.filter(pk=key, attempt_id=attempt_id).update(attempt_id=None, claim_expires_at=None)
        return follow_up


_CLAIMS: dict[str, Claims[Any]] = {}


def renew_named(name: str) -> bool:
    """Renew a claim by the name that `Claims.renewed` gave it, in this process or in another."""
    kinds, seconds, attempt, key = name.split(" ", 3)
    lasts = timedelta(seconds=float(seconds))
    return any(
        _CLAIMS[kind].renew(Claim(attempt if place else key, UUID(attempt), "", lasts))
        for place, kind in enumerate(kinds.split(","))
    )
