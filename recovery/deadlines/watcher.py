"""The watcher: a thread in each worker that sleeps until some deadline's `look_at`, then sends a rearm.

A trigger wakes it with NOTIFY when a deadline is saved. The migration `0002_doorbell` creates that.
"""

import math
import os
import select
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import structlog
from django.utils import timezone
from psycopg.conninfo import conninfo_to_dict

from recovery.base import sql_functions
from recovery.base.compat import connection_options
from recovery.base.conf import conf
from recovery.base.hung_connections import GuardedConnection
from recovery.deadlines import broker
from recovery.errors import redact

log = structlog.get_logger(__name__)

CHANNEL = "bide_deadlines"
NOTIFY_LOCK = 0x62696465  # "bide"
APPLICATION = "bide watch:"
MOST_SERVED = 63 - len(APPLICATION)  # characters: PostgreSQL cuts an application_name short
AWAKE_SECONDS = 5  # after a session's NOTIFY, the trigger sends no other for this long
POLL_SECONDS = 1
RECHECK_SECONDS = 3
SLOWEST_REARM_SECONDS = 30
_KEEPALIVES = {"keepalives": 1, "keepalives_idle": 5, "keepalives_interval": 2, "keepalives_count": 3}


@dataclass
class _SentRearm:
    """The last rearm of a queue, until the table shows that it was answered."""

    before: datetime
    pause: float
    at: float


def connect(application_name: str) -> GuardedConnection:
    """A direct connection: a pooler drops LISTEN, and Django's would be shared with forked children."""
    options: dict[str, Any] = {
        **_KEEPALIVES,
        "tcp_user_timeout": 15_000,
        "connect_timeout": 5,
        "application_name": application_name,
    }
    if not (url := conf().watch_database_url):
        options = connection_options() | options
    elif "," in str((given := conninfo_to_dict(url)).get("host")):  # a replica refuses LISTEN
        options["target_session_attrs"] = given.get("target_session_attrs", "read-write")
    return GuardedConnection.connect(url, autocommit=True, **options)


class Watcher(threading.Thread):
    """Every watcher covers every queue. `serves` only tells the admin which queues have a consumer."""

    def __init__(self, serves: Iterable[str] = ()) -> None:
        super().__init__(name="bide-watch", daemon=True)
        self._application = APPLICATION + ",".join(sorted(serves))
        self._stopping = threading.Event()
        self._interrupted, self._interrupt = os.pipe()
        self._sent: dict[str, _SentRearm] = {}

    def stop(self) -> None:
        self._stopping.set()
        os.write(self._interrupt, b".")
        self.join(10)
        os.close(self._interrupt)
        os.close(self._interrupted)

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                with connect(self._application) as connection:
                    connection.execute(f"LISTEN {CHANNEL}")
                    self._watch(connection)
            except Exception as error:
                log.warning("the watcher lost PostgreSQL and will reconnect", error=redact(error))
                self._stopping.wait(POLL_SECONDS)

    def _watch(self, connection: GuardedConnection) -> None:
        self._sent.clear()
        awake_until = time.monotonic() + AWAKE_SECONDS
        while not self._stopping.is_set():
            # The lock comes before the read: once it is won, no writer that skipped NOTIFY is still open.
            may_sleep = time.monotonic() >= awake_until and self._no_silent_writer(connection)
            pause = self._check_queues(connection)
            if may_sleep:
                notified = self._was_notified(connection) or self._sleep(connection, pause)
            else:
                self._stopping.wait(POLL_SECONDS if pause is None else min(pause, POLL_SECONDS))
                notified = self._was_notified(connection)
            if notified:
                awake_until = time.monotonic() + AWAKE_SECONDS

    def _no_silent_writer(self, connection: GuardedConnection) -> bool:
        row = connection.execute("SELECT pg_try_advisory_xact_lock(%s)", [NOTIFY_LOCK]).fetchone()
        return bool(row and row[0])

    def _was_notified(self, connection: GuardedConnection) -> bool:
        return bool(list(connection.notifies(timeout=0)))

    def _sleep(self, connection: GuardedConnection, seconds: float | None) -> bool:
        poll = select.poll()
        poll.register(connection.fileno(), select.POLLIN)
        poll.register(self._interrupted, select.POLLIN)
        wake_at = time.monotonic() + (math.inf if seconds is None else seconds)
        lease = conf().lease.total_seconds()
        while (left := wake_at - time.monotonic()) > 0 and not poll.poll(min(left, lease) * 1000 + 1):
            if left > lease:
                connection.ping()  # a connection that hangs is as silent as one with nothing to say
                if self._was_notified(connection):
                    return True
        return self._was_notified(connection)

    def _check_queues(self, connection: GuardedConnection) -> float | None:
        """Send the rearms that are due. Returns the seconds until the next check, if one is needed."""
        earliest = dict(
            connection.execute(
                f"SELECT o_queue, min(o_look_at) FROM {sql_functions.full_name('earliest')}() GROUP BY 1"
            ).fetchall()
        )
        self._sent = {
            queue: sent
            for queue, sent in self._sent.items()
            if queue in earliest and earliest[queue] <= sent.before
        }
        return min((self._rearm_if_due(queue, look_at) for queue, look_at in earliest.items()), default=None)

    def _rearm_if_due(self, queue: str, look_at: datetime) -> float:
        now, clock = timezone.now(), time.monotonic()
        if look_at > now:
            return (look_at - now).total_seconds()
        last = self._sent.get(queue)
        # Backing off keeps rearms from piling up. In an empty queue the last was taken, or else lost.
        if last and clock >= last.at + POLL_SECONDS and not broker.any_waiting([queue]):
            last = None
        if last and clock < last.at + last.pause:
            return min(last.at + last.pause - clock, RECHECK_SECONDS)
        if not broker.send_rearm(queue, now):
            self._sent.pop(queue, None)  # nobody was asked, so there is nothing to back off from
            return POLL_SECONDS
        pause = min(last.pause * 2, SLOWEST_REARM_SECONDS) if last else POLL_SECONDS
        self._sent[queue] = _SentRearm(now, pause, clock)
        return min(pause, RECHECK_SECONDS)
