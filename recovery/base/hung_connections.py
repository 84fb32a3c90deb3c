"""Closing a database connection that hangs, without ever cutting a statement that is only slow.

TCP's keepalives miss a proxy that stays up and forwards nothing, and a timeout cannot tell a lost command
from a long one. So when a command has been silent for a while, the server is asked whether it has it.
"""

import time
from collections.abc import Mapping
from typing import Any, Self, cast

import psycopg
from psycopg.abc import RV, PQGen
from psycopg.conninfo import make_conninfo
from psycopg.pq import TransactionStatus

from recovery.base import compat
from recovery.base.conf import conf
from recovery.base.server_activity import Activity, Finding, probe_of

# What `psycopg.connect` takes for itself, and does not pass to libpq.
_NOT_FOR_LIBPQ = {"autocommit", "prepare_threshold", "context", "row_factory", "cursor_factory"}
_LEAST_SILENCE_SECONDS = 1


class ConnectionHung(psycopg.OperationalError):
    """As with any lost connection, the command may or may not have been carried out."""


class Silence:
    """One command's wait without a byte in either direction, and what the probes have made of it."""

    def __init__(self, began: float, lease: float) -> None:
        self._lease, self._pause = lease, max(lease / 6, _LEAST_SILENCE_SECONDS)
        self.ask_at = began + self._pause
        self.verdict = ""  # why the connection counts as hung, once it does
        self.session_is_left = False  # on the server
        self._started_by: float | None = None
        self._streak: list[tuple[Finding, float]] = []

    def learn(self, activity: Activity, pid: int, sent_at: float) -> None:
        if self._started_by is None and not activity.failure:
            self._started_by = activity.answered_at
        finding = activity.of_command(pid, sent_at, self._started_by or activity.answered_at)
        self._streak = [*(one for one in self._streak if one[0] is finding), (finding, activity.asked_at)]
        lasted = activity.answered_at - self._streak[0][1]
        # Twice, since the answer may have been on its way the first time.
        if finding is Finding.NOT_WORKING and len(self._streak) >= 2:
            self.verdict = "PostgreSQL is not working on its command"
            self.session_is_left = not activity.pooled and pid in activity.sessions
        elif finding is Finding.UNREACHABLE and len(self._streak) >= 3 and lasted >= self._lease:
            self.verdict = f"no new connection has been answered for {lasted:.0f} s"
        elif finding in (Finding.WORKING, Finding.REFUSED):  # a long statement is asked about less often
            self.ask_at = activity.answered_at + min(max(lasted, self._pause), self._lease)
        else:
            self.ask_at = activity.answered_at + self._pause / 2


class GuardedConnection(psycopg.Connection[Any]):
    """Raises `ConnectionHung`, and closes, where psycopg's would wait for ever."""

    _address: str
    _opened_at: float
    _sent_at: float

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        connection = super().connect(conninfo, **options)
        connection.remember(conninfo, options)
        return connection

    def remember(self, conninfo: str, options: Mapping[str, Any]) -> None:
        """Keep the address as it was given: the connection itself knows only the one host that it chose."""
        self._address = make_conninfo(
            conninfo, **{key: options[key] for key in options.keys() - _NOT_FOR_LIBPQ}
        )
        self._opened_at = self._sent_at = time.monotonic()

    def ping(self) -> None:
        """One round trip that holds no SQL and starts no transaction."""
        with self.pipeline():
            pass

    def wait(self, gen: PQGen[RV], *args: Any, **kwargs: Any) -> RV:
        if self.pgconn.transaction_status != TransactionStatus.ACTIVE:  # a COPY or a stream waits many times
            self._sent_at = time.monotonic()
        try:
            return super().wait(self._guarded(gen), *args, **kwargs)
        except ConnectionHung:
            self.pgconn.finish()
            raise

    def _guarded(self, command: PQGen[RV]) -> PQGen[RV]:
        """psycopg resumes a command ten times a second, with a false `ready` if its socket is not."""
        silence = None
        try:
            wanted = next(command)
            while True:
                if ready := (yield wanted):
                    silence = None
                elif self.pgconn.transaction_status == TransactionStatus.ACTIVE:
                    silence = silence or Silence(time.monotonic(), conf().lease.total_seconds())
                    self._look_into(silence)
                wanted = command.send(ready)
        except StopIteration as end:
            result: RV = end.value
            return result

    def _look_into(self, silence: Silence) -> None:
        """A verdict is acted on at the next call, so an answer that came during the probe is still read."""
        probe, pid = probe_of(self._address), self.pgconn.backend_pid
        if silence.verdict:
            if silence.session_is_left:
                probe.end_session(pid, self._opened_at)
            raise ConnectionHung(f"The connection to PostgreSQL hung, and was closed: {silence.verdict}.")
        if time.monotonic() >= silence.ask_at and (activity := probe.since(silence.ask_at)):
            silence.learn(activity, pid, self._sent_at)


def _guard(connection: psycopg.Connection[Any], options: Mapping[str, Any]) -> None:
    # Django has no setting for the class of a connection that is not pooled.
    if type(connection) is psycopg.Connection:
        guarded = cast(GuardedConnection, connection)
        guarded.__class__ = GuardedConnection
        guarded.remember("", options)


def guard_djangos_connections() -> None:
    """Guard each connection to Bide's database that this process, or a fork of it, opens from now on."""
    compat.on_new_connection(_guard)
