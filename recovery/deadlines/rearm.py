"""Enqueueing what a queue should have had by now. The watch sends this task through that queue."""

from datetime import datetime

from django.utils import timezone

from recovery import statements
from recovery.conf import conf
from recovery.deadlines import broker
from recovery.deadlines.arming import GRACE, LEAD

PAGE = 100


def rearm(queue: str, before: datetime) -> None:
    """Take a page from each workspace in turn, so that one's flood does not hold up the others."""
    workspaces = [
        workspace
        for lane, workspace, look_at in statements.call("lanes")
        if lane == queue and look_at <= before
    ]
    while workspaces:
        workspaces = [workspace for workspace in workspaces if _enqueue_page(queue, workspace, before)]


def _enqueue_page(queue: str, workspace: str, before: datetime) -> bool:
    """Says whether there may be more."""
    now = timezone.now()
    horizon = max(now, before) + max(conf().eta_horizon, LEAD)
    page = statements.call("rearm_page", queue, workspace, before, PAGE, now, horizon, GRACE, LEAD)
    sent = all(
        broker.enqueue(broker.Message(kind, key, str(token), queue, due_at), insist=True)
        for kind, key, token, due_at in page
        if due_at <= horizon
    )
    return sent and len(page) == PAGE
