"""What a wake-up's message buys: turns, each for the run that most deserves it, which may be another.

Celery spends more on a message than Bide on a short run. So while runs are due, a thread goes from one to
the next, and a few waiting messages stand for the whole backlog.
"""

import time
from functools import lru_cache
from uuid import UUID

from celery.worker import state as worker
from django.db import close_old_connections, connection
from django.utils import timezone

from recovery.control.admission import take_turn
from recovery.deadlines import broker
from recovery.draining import draining
from recovery.runs.activation import activate
from recovery.runs.hot import WAKE
from recovery.transactions import persistently

STINT_SECONDS = 5
_LOOKS_A_SECOND = 20
_ANY = str(UUID(int=0))  # the key and the token of a message that names no row


def take_turns(key: str, token: str) -> bool:
    # The claim is check enough: if it fails, it is made again on a new connection.
    connection.health_check_done = True  # type: ignore[attr-defined]
    turn, until = persistently(take_turn), time.monotonic() + STINT_SECONDS
    if turn is None:
        return key == _ANY
    if turn.more:
        _call_another()
    while turn:
        if turn.lease:
            activate(turn.lease)
        if not turn.more:
            break
        if time.monotonic() > until or draining() or _wanted_elsewhere():
            _call_another()
            break
        if connection.errors_occurred:
            close_old_connections()
        turn = take_turn()
    return True


def _call_another() -> None:
    broker.enqueue(broker.Message(WAKE.name, _ANY, _ANY, WAKE.queue, timezone.now()))


def _wanted_elsewhere() -> bool:
    """A backlog of runs must not starve the other queues of a worker that serves several."""
    # A prefork child sees no requests, and so cannot tell whether its parent holds a timer that is due.
    if not worker.active_requests or len(worker.reserved_requests) > len(worker.active_requests):
        return True
    return _others_wait(int(time.monotonic() * _LOOKS_A_SECOND))


@lru_cache(maxsize=1)
def _others_wait(moment: int) -> bool:
    return broker.any_waiting([queue for queue in broker.served() if queue != WAKE.queue])


WAKE.shortcut = take_turns
