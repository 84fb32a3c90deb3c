"""Rearming: enqueueing the deadlines whose message is missing or late, one page from each workspace in turn.

So no workspace holds up another. A task that leaves more requeues itself at the back, so a backlog is sent
no faster than it is worked off.
"""

from collections import defaultdict
from datetime import datetime

import structlog
from django.utils import timezone

from recovery.base import sql_functions
from recovery.base.conf import conf
from recovery.base.transactions import impatiently
from recovery.deadlines import broker
from recovery.deadlines.arm import GRACE, LEAD
from recovery.deadlines.registry import HANDLERS
from recovery.errors import redact

log = structlog.get_logger(__name__)

PAGE = 100


def rearm(queue: str, before: datetime) -> None:
    """Enqueue the deadlines whose `look_at` has come. The watcher sends this task through their own queue."""
    if _rearm_workspaces(queue, before, None):
        broker.send_rearm(queue, before)


def crowded(queue: str, end: datetime) -> None:
    """Enqueue what came due in the window up to `end`, which had too many deadlines for an ETA task each."""
    if _rearm_workspaces(queue, end + GRACE, end - broker.WINDOW):
        broker.send_crowded(queue, end)


def _rearm_workspaces(queue: str, before: datetime, due_after: datetime | None) -> bool:
    """Rearm one page for each workspace, and return whether there may be more."""
    more = False
    for name, workspace, look_at in sql_functions.call("earliest"):
        if name == queue and look_at <= before:
            more |= _rearm_page(queue, workspace, before, due_after)
    return more


def _rearm_page(queue: str, workspace: str, before: datetime, due_after: datetime | None) -> bool:
    now = timezone.now()
    horizon = max(now, before) + max(conf().eta_horizon, LEAD)
    rows = sql_functions.call(
        "rearm_page", queue, workspace, before, due_after, PAGE, now, horizon, GRACE, LEAD
    )
    page = [broker.FireMessage(kind, key, str(token), queue, due_at) for kind, key, token, due_at in rows]
    fired = _fire_batches([message for message in page if message.due_at <= now])
    wakes = [message for message in page if message.kind == broker.WAKE and message.due_at <= now]
    spared = fired | {(message.kind, message.key) for message in wakes[broker.ENOUGH_WAKES :]}
    sent = all(
        broker.enqueue(message, insist=True)
        for message in page
        if message.due_at <= horizon and (message.kind, message.key) not in spared
    )
    # Behind a page of wake-ups are more of them, which the workers reach with no message of their own.
    return sent and len(page) == PAGE > len(wakes)


def _fire_batches(due: list[broker.FireMessage]) -> set[tuple[str, str]]:
    tokens: dict[str, dict[str, str]] = defaultdict(dict)
    for message in due:
        tokens[message.kind][message.key] = message.token
    fired = set()
    for kind in tokens.keys() & HANDLERS.keys():
        if batch := HANDLERS[kind].batch:
            try:
                with impatiently():
                    fired |= {(kind, key) for key in batch(tokens[kind])}
            except Exception as error:  # each gets a message instead, so only the one at fault fails
                log.warning("a batch of deadlines failed", kind=kind, error=redact(error))
    return fired
