"""Stragglers: user code that is still running after its call timed out or its run was cancelled.

Python cannot stop a thread. So its worker holds a claim until it ends, for the compensation to wait on.
"""

from concurrent.futures import Future
from contextlib import ExitStack, suppress
from uuid import UUID

from django.db import Error as DatabaseError

from recovery.base.conf import conf
from recovery.base.transactions import transition
from recovery.claims.claim import Claim, Claims
from recovery.deadlines.arm import disarm
from recovery.ids import new_id
from recovery.models import Straggler
from recovery.runs.history import Lease


def _lapsed(straggler: Straggler, attempt_id: UUID) -> None:
    Straggler.objects.filter(id=straggler.id).delete()


STRAGGLERS = Claims(Straggler, "straggler.claim", _lapsed)


@transition
def add(id: UUID, run_id: UUID, workspace: str, description: str) -> None:
    """Claim a straggler. One that takes the place of a lease or a job's claim has that claim's id."""
    straggler = Straggler(id=id, run_id=run_id, workspace_id=workspace, description=description)
    STRAGGLERS.take(straggler, conf().lease, attempt_id=id)
    Straggler.objects.bulk_create([straggler], ignore_conflicts=True)


def remove(id: UUID) -> None:
    """Release a straggler's claim. If PostgreSQL is unavailable, the claim lapses instead."""
    with suppress(DatabaseError):
        if Straggler.objects.filter(id=id).delete()[0]:
            disarm(STRAGGLERS.kind, id)


def claim_until_done(lease: Lease, description: str, ended: Future[None]) -> None:
    """Hold a claim until `ended` is done."""
    id, holding = new_id(), ExitStack()
    add(id, lease.run_id, lease.workspace, description)
    holding.callback(remove, id)
    holding.enter_context(STRAGGLERS.renewed(Claim(id, id, lease.workspace, conf().lease)))
    ended.add_done_callback(lambda _: holding.close())
