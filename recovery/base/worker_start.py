"""Work that each worker does once, when it is ready."""

from collections.abc import Callable
from typing import Any

from celery.signals import worker_ready
from django.db import connection

from recovery.base.this_worker import this_worker


def at_worker_start(work: Callable[[], object]) -> None:
    """A worker that serves only a project's own tasks does not do it."""

    def on_ready(**_: Any) -> None:
        if this_worker.is_real:
            try:
                work()
            finally:
                connection.close()

    worker_ready.connect(on_ready, weak=False, dispatch_uid=f"{work.__module__}.{work.__qualname__}")
