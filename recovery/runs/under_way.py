"""The attempts that a run's worker is in the middle of. A step has no `Call` until an attempt has ended.

They are only for people to read, so a quick step pays nothing: the worker saves them in the run's
`working_on` once a second, if the slow ones have changed.
A suspect saves them around each step, which may kill it.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import datetime, timedelta
from typing import Any

from django.db import DatabaseError, connection
from django.db.models import Q
from django.utils import timezone

from recovery.base.text import listed
from recovery.base.this_worker import this_worker
from recovery.claims import heartbeat
from recovery.models import ATTEMPTED, Call, CallState, Job, Run
from recovery.runs.history import Lease, Record

_PERIOD_SECONDS = 1
_MOST = 50
_SAVE = """UPDATE bide_run SET working_on = %s::jsonb
    WHERE id = (SELECT id FROM bide_run WHERE id = %s AND attempt_id = %s FOR NO KEY UPDATE SKIP LOCKED)"""


@contextmanager
def noted(lease: Lease, record: Record) -> Iterator[None]:
    """Note the attempt as under way while the block runs."""
    at_once = lease.suspect and record.kind == "step"  # a transaction would keep the run locked meanwhile
    lease.under_way[record] = timezone.now()
    try:
        if at_once:
            with suppress(DatabaseError):
                save(lease)
        yield
    finally:
        lease.under_way.pop(record, None)
    if at_once:
        with suppress(DatabaseError):
            save(lease)


def reported(lease: Lease) -> AbstractContextManager[None]:
    """Save the activation's slow attempts once a second while the block runs."""
    saved: list[Record] | None = []

    def save_if_changed() -> bool:
        nonlocal saved
        before = timezone.now() - timedelta(seconds=_PERIOD_SECONDS / 2)
        if (slow := [record for record, since in lease.under_way.copy().items() if since < before]) != saved:
            saved = slow  # first, so that an outage is not met again and again
            saved = slow if save(lease) else None
        return True

    is_wanted = this_worker.is_real and not lease.suspect
    return heartbeat.every(_PERIOD_SECONDS, save_if_changed) if is_wanted else nullcontext()


def save(lease: Lease) -> bool:
    """Save the attempts that are under way. False if the run is locked, or the lease is lost."""
    attempts = [
        [record.kind, *record.identity, record.attempts, since.isoformat()]
        for record, since in list(lease.under_way.copy().items())[:_MOST]
    ]
    with connection.cursor() as cursor:
        cursor.execute(
            _SAVE, [json.dumps({"lease": str(lease.id), "attempts": attempts}), lease.run_id, lease.id]
        )
        return bool(cursor.rowcount)


def under_way(run: Run) -> list[Call]:
    """Unsaved calls that stand for the attempts. One that has ended since they were saved is left out."""
    saved: Any = run.working_on
    if not (run.attempt_id and saved and saved["lease"] == str(run.attempt_id) and saved["attempts"]):
        return []
    calls, ended = [], Q()
    for kind, branch, name, count, attempts, since in saved["attempts"]:
        identity, began = {"branch": branch, "name": name, "count": count}, datetime.fromisoformat(since)
        calls.append(
            Call(kind=kind, state=CallState.RUNNING, attempts=attempts, created_at=began, **identity)
        )
        ended |= Q(**identity)
    over = run.calls.filter(ended).exclude(state__in=[CallState.READY, CallState.RUNNING, CallState.CHECKING])
    labels = {str(call) for call in over.only("run_id", "branch", "name", "count")}
    return [call for call in calls if str(call) not in labels]


def named(attempts: Sequence[Call]) -> str:
    return listed((f"the {call.kind} {call}" for call in attempts), 3)


def with_attempts_under_way(run: Run, calls: Sequence[Call]) -> list[Call]:
    """These calls as people should see them: running, in memory only, where an attempt is under way."""
    queued = [call.id for call in calls if call.queue and call.state == CallState.WAITING]
    claimed = set(Job.objects.filter(pk__in=queued, attempt_id__isnull=False).values_list("pk", flat=True))
    local = {str(call): call for call in under_way(run)}
    for call in calls:
        if call.id in claimed:
            call.state, call.attempts = CallState.RUNNING, call.attempts + 1
        elif call.kind in ATTEMPTED and (attempt := local.pop(str(call), None)):
            call.state, call.attempts = CallState.RUNNING, max(call.attempts, attempt.attempts)
    return [*calls, *local.values()]
