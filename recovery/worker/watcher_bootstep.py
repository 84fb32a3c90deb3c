"""The Celery start-up step that checks whether a worker is fit to serve, and then runs its watcher."""

import io
from datetime import datetime
from typing import Any

from celery import bootsteps
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.db import connection
from django.utils import timezone

from recovery.base import compat
from recovery.base.conf import MAX_SKEW_SECONDS
from recovery.observability import health
from recovery.worker.companions_bootstep import CompanionsStep
from recovery.worker.own_queues import own_queues, serves_bide
from recovery.worker.task_base import NO_TIME_LIMIT, BideTask


class WatcherStep(bootsteps.StartStopStep):
    # After the pool, so that no child is forked from a process with this thread running.
    requires = (compat.POOL_STEP, CompanionsStep)
    _watcher: Any = None

    def include_if(self, worker: Any) -> bool:
        return serves_bide(worker)

    def create(self, worker: Any) -> None:
        from recovery.auth import hidden_runs
        from recovery.deadlines.watcher import MOST_SERVED
        from recovery.observability.key_check import missing_key, register_key
        from recovery.runs.jobs import follow_changed_queues
        from recovery.worker.system_checks import SECOND_APP, other_broker

        if len(",".join(own_queues(worker))) > MOST_SERVED:
            raise SystemExit(
                f"The names of this worker's queues come to more than {MOST_SERVED} characters, with their "
                "commas. Share them among several workers."
            )
        compat.keep_connections_for(worker.app, BideTask)
        compat.lift_time_limit(worker.pool, NO_TIME_LIMIT)
        try:
            call_command("check", tags=["bide", "models"], stdout=io.StringIO())  # a worker serves no URL
            if other_broker(worker.app):
                raise SystemExit(
                    f"Bide needs Redis as Celery's broker: redis://, rediss:// or sentinel://. {SECOND_APP}"
                )
            if not health.is_migrated():
                raise SystemExit(health.BEHIND)
            if not _notifications_arrive():
                raise SystemExit(
                    "PostgreSQL's notifications do not reach this worker, as happens behind a pooler. "
                    "Set BIDE_WATCH_DATABASE_URL to a direct address of the same database."
                )
            if (skew := _clock_skew()) > MAX_SKEW_SECONDS:
                raise SystemExit(
                    f"This machine's clock is {skew:.1f} s from the database's, and the limit is "
                    f"{MAX_SKEW_SECONDS} s. Synchronise the clocks, then start the worker again."
                )
            if problem := missing_key():
                raise SystemExit(problem)
            register_key()
            hidden_runs.remember(hidden_runs.declared())
            follow_changed_queues()
        except SystemCheckError as error:
            raise SystemExit(str(error)) from None
        finally:
            connection.close()

    def start(self, worker: Any) -> None:
        from recovery.deadlines.watcher import Watcher

        self._watcher = Watcher(own_queues(worker))
        self._watcher.start()

    def stop(self, worker: Any) -> None:
        watcher, self._watcher = self._watcher, None
        if watcher:
            watcher.stop()

    def terminate(self, worker: Any) -> None:
        self.stop(worker)


def _clock_skew() -> float:
    """Seconds by which the database's clock lies outside the time that it took to read it."""
    with connection.cursor() as cursor:
        before = timezone.now()
        cursor.execute("SELECT clock_timestamp()")
        theirs: datetime = cursor.fetchone()[0]
    return max((before - theirs).total_seconds(), (theirs - timezone.now()).total_seconds(), 0)


def _notifications_arrive() -> bool:
    """Whether LISTEN works. If not, the watcher would sleep through deadlines, and nothing would show it."""
    from recovery.deadlines.watcher import connect

    with connect("bide start-up") as listener, connection.cursor() as cursor:
        listener.execute("LISTEN bide_start_up")
        cursor.execute("NOTIFY bide_start_up")
        return bool(list(listener.notifies(timeout=5, stop_after=1)))
