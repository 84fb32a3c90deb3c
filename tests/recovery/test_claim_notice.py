"""After an outage a claim's holder gets time to renew it, unless the claim is strict."""

from datetime import timedelta

from django.utils import timezone

import bide
from recovery.deadlines.dispatcher import fire
from recovery.deadlines.rearm import rearm
from recovery.models import Deadline
from recovery.runs.leases import LEASES
from recovery.transfers.delivery import CLAIMS
from recovery.worker.run_loop import claim_next_run


def after_an_outage(deadline):
    """The deadline, once a watcher has found it a minute overdue."""
    ago = timedelta(minutes=1) + (deadline.due_at - timezone.now())
    Deadline.objects.filter(id=deadline.id).update(
        due_at=deadline.due_at - ago, look_at=deadline.look_at - ago
    )
    rearm(deadline.queue, timezone.now())
    return Deadline.objects.get(id=deadline.id)


def test_a_lease_that_is_found_overdue_gets_one_more_lease_of_notice(flows):
    run = bide.start(bide.flow(name="leased")(lambda: None))
    claim = claim_next_run().lease.claim
    found = after_an_outage(Deadline.objects.get(kind="run.lease"))
    assert timedelta(seconds=10) < found.due_at - timezone.now() <= claim.lasts
    assert LEASES.renew(claim)
    fire(found.kind, found.key, str(found.token))
    assert (run.status, Deadline.objects.get().token == found.token) == ("running", False)


def test_a_teams_claim_keeps_its_saved_deadline(flows):
    CLAIMS.expiry(timezone.now() + timedelta(seconds=30)).save("a transfer", "default")
    assert after_an_outage(Deadline.objects.get()).due_at < timezone.now()
