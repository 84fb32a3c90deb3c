"""Which of a worker's queues are Bide's."""

from typing import Any

from recovery.base import compat
from recovery.base.queue_names import DECLARED
from recovery.deadlines import broker

GREEN_POOL = (
    "Bide does not run in a gevent or eventlet pool. Run a worker with `-P threads -Q timers,runs,io`."
)


def own_queues(worker: Any) -> set[str]:
    """The worker's queues, less those that only the project's other Celery tasks use."""
    return set(compat.served_queues(worker.app)) & {*broker.QUEUES, *DECLARED}


def serves_bide(worker: Any) -> bool:
    """False for a worker that `-Q` or `-X` keeps to the project's own tasks. Bide leaves that one alone."""
    has_other_tasks = any(not name.startswith(("bide.", "celery.")) for name in worker.app.tasks)
    return bool(own_queues(worker)) or not has_other_tasks
