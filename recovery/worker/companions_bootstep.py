"""The Celery start-up step that forks a worker's standby and its fork server."""

import os
from typing import Any

from celery import bootsteps
from django.db import connections

from recovery.base import compat
from recovery.base.hung_connections import guard_djangos_connections
from recovery.base.this_worker import this_worker
from recovery.worker import companions
from recovery.worker.own_queues import GREEN_POOL, serves_bide


class CompanionsStep(bootsteps.Step):
    """Celery creates every step before it starts any, so the worker has no thread or pool child yet."""

    requires = (compat.POOL_STEP,)

    def include_if(self, worker: Any) -> bool:
        return serves_bide(worker)

    def create(self, worker: Any) -> None:
        from recovery.runs.queries import WAKE
        from recovery.worker.breakpoints import pass_over_breakpoints
        from recovery.worker.run_loop import activate_here
        from recovery.worker.suspects import start_fork_server

        if compat.is_green(worker.pool_cls):
            raise SystemExit(GREEN_POOL)
        guard_djangos_connections()  # before the forks, which inherit it
        pass_over_breakpoints()
        this_worker.pid, this_worker.threads = os.getpid(), worker.max_concurrency or worker.concurrency
        for database in connections.all(initialized_only=True):
            database.close()
            compat.close_pool(database)
        _start_standby()
        if WAKE.queue in compat.served_queues(worker.app):
            start_fork_server(activate_here)


def _start_standby() -> None:
    from recovery.claims import standby
    from recovery.claims.claim import renew_named

    reading, writing = os.pipe()

    def stand_by() -> None:
        os.close(writing)
        standby.Standby(reading, renew_named).run()

    companions.fork(stand_by)
    os.close(reading)
    standby.use_pipe(writing)
