"""Asking PostgreSQL, on a new connection, whether it is working on a command that has had no answer."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import psycopg
from psycopg.abc import RV, PQGen
from psycopg.conninfo import make_conninfo

from recovery.base.per_process import per_process

PROBE_SECONDS = 2  # the least connect_timeout that libpq takes
_CLOCK_SLACK_SECONDS = 1
_CONNECTING_SECONDS = 10
# Ages and not times, so that the two clocks need not agree.
_SESSIONS = """SELECT pid, pid = pg_backend_pid(), wait_event_type IS DISTINCT FROM 'Client',
        extract(epoch FROM now() - query_start)::float,
        extract(epoch FROM now() - least(xact_start, query_start))::float
    FROM pg_stat_activity WHERE datname = current_database() AND usename = session_user"""
# After a failover the same pid can be somebody else's, so the session's age must fit too.
_TERMINATE = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE pid = %s AND pid <> pg_backend_pid() AND datname = current_database() AND usename = session_user
        AND wait_event_type = 'Client' AND extract(epoch FROM now() - backend_start) BETWEEN %s AND %s"""


class Finding(Enum):
    WORKING = auto()
    NOT_WORKING = auto()
    REFUSED = auto()  # the server or its pooler is there, but has no room for the question
    UNREACHABLE = auto()


class Session(NamedTuple):
    working: bool  # it is not waiting for its client
    statement_age: float | None  # None where `track_activities` is off
    transaction_age: float | None


@dataclass(frozen=True)
class Activity:
    """What one probe saw. Its times are `time.monotonic()`."""

    asked_at: float
    answered_at: float
    sessions: Mapping[int, Session] = field(default_factory=dict)
    pooled: bool = False  # a pooler makes up the pid that it tells a client
    failure: Finding | None = None

    def of_command(self, pid: int, sent_at: float, started_by: float) -> Finding:
        """Behind a pooler, any session counts whose work began between `sent_at` and `started_by`."""
        if self.failure:
            return self.failure
        if self.pooled:
            found = [one for one in self.sessions.values() if self._began(one, sent_at, started_by)]
        else:
            found = [self.sessions[pid]] if pid in self.sessions else []
        return Finding.WORKING if any(one.working for one in found) else Finding.NOT_WORKING

    def _began(self, session: Session, earliest: float, latest: float) -> bool:
        if session.statement_age is None or session.transaction_age is None:
            return True
        return (
            self.answered_at - session.statement_age >= earliest - _CLOCK_SLACK_SECONDS
            and self.asked_at - session.transaction_age <= latest + _CLOCK_SLACK_SECONDS
        )


class _ProbeConnection(psycopg.Connection[Any]):
    def wait(self, gen: PQGen[RV], *args: Any, **kwargs: Any) -> RV:
        return super().wait(_briefly(gen), *args, **kwargs)


def _briefly(command: PQGen[RV]) -> PQGen[RV]:
    give_up = time.monotonic() + PROBE_SECONDS
    try:
        wanted = next(command)
        while (ready := (yield wanted)) or time.monotonic() < give_up:
            wanted = command.send(ready)
    except StopIteration as end:
        result: RV = end.value
        return result
    raise psycopg.OperationalError("the probe got no answer")


class Probe:
    """A process's probes of one address. They take turns and share answers, so they need one connection.

    They go the way that the silent command went. So at a full pooler they wait behind it, and a command
    that has only been queued is never taken for lost.
    """

    def __init__(self, conninfo: str) -> None:
        self._conninfo = make_conninfo(conninfo, connect_timeout=PROBE_SECONDS, application_name="bide probe")
        self._turn = threading.Lock()
        self._latest: Activity | None = None

    def since(self, moment: float) -> Activity | None:
        """An answer to a question asked at `moment` or later. None while another thread is asking."""
        if not self._turn.acquire(blocking=False):
            return None
        try:
            if self._latest is None or self._latest.asked_at < moment:
                self._latest = self._ask()
            return self._latest
        finally:
            self._turn.release()

    def end_session(self, pid: int, opened_at: float) -> None:
        """End the server's side of a hung connection, which may hold locks, if it can be reached."""
        with self._turn, suppress(psycopg.Error), self._connect() as connection:
            age = time.monotonic() - opened_at
            connection.execute(_TERMINATE, [pid, age - _CLOCK_SLACK_SECONDS, age + _CONNECTING_SECONDS])

    @contextmanager
    def _connect(self) -> Iterator[_ProbeConnection]:
        with closing(_ProbeConnection.connect(self._conninfo, autocommit=True)) as connection:
            yield connection

    def _ask(self) -> Activity:
        asked_at = time.monotonic()
        try:
            with self._connect() as connection:
                asked_at = time.monotonic()
                rows = connection.execute(_SESSIONS).fetchall()
                direct = any(own and pid == connection.info.backend_pid for pid, own, *_ in rows)
        except psycopg.Error as error:
            silent = isinstance(error, psycopg.errors.ConnectionTimeout)
            return Activity(
                asked_at, time.monotonic(), failure=Finding.UNREACHABLE if silent else Finding.REFUSED
            )
        sessions = {pid: Session(*facts) for pid, own, *facts in rows if not own}
        return Activity(asked_at, time.monotonic(), sessions, pooled=not direct)


@per_process
def probe_of(conninfo: str) -> Probe:
    return Probe(conninfo)
