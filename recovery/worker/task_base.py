"""The class of Bide's Celery tasks, which takes none of its behaviour from the project's Celery settings."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import celery
from celery.backends.base import DisabledBackend

# Celery reads None and 0 as "use the worker's limit". Bide's own limits are leases and timeouts.
NO_TIME_LIMIT = 10 * 365 * 24 * 3600

if TYPE_CHECKING:
    _Task = celery.Task[Any, Any]
else:
    _Task = celery.Task


class BideTask(_Task):
    """Celery fills each option that is None from the app's configuration, so all are given here."""

    # A limit would interrupt a payment, and one message may carry many steps of many runs.
    time_limit = soft_time_limit = NO_TIME_LIMIT
    rate_limit = "0"
    # Acknowledged late, so that a worker holds no more messages than it has slots.
    acks_late = True
    # A message is never put back. PostgreSQL knows what is still due, and the watcher sends that again.
    acks_on_failure_or_timeout = acks_on_failure = acks_on_timeout = True
    reject_on_worker_lost = retry_on_worker_lost = False
    ignore_result = True
    track_started = store_errors_even_if_ignored = store_eager_result = False
    typing = False

    @classmethod
    def annotate(cls) -> None:
        """Ignore `task_annotations`, whose "*" would replace the options above."""

    @cached_property
    def backend(self) -> Any:
        return DisabledBackend(self.app)
