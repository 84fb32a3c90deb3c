"""The Celery start-up step that keeps a worker's liveness file up to date."""

import time
from typing import Any

import structlog
from celery import bootsteps

from recovery.base import compat
from recovery.errors import redact
from recovery.worker.liveness import EVERY_SECONDS, WorkerLiveness

log = structlog.get_logger(__name__)


class LivenessStep(bootsteps.StartStopStep):
    """Writes the file from a timer in the consumer's own loop, so the file goes stale if that loop stops."""

    requires = (compat.CONSUMER_STEP,)
    _timer: Any = None
    _warned = False

    def include_if(self, consumer: Any) -> bool:
        return bool(consumer.app.connection_for_read().transport.driver_type == "redis")

    def start(self, consumer: Any) -> None:
        self.stop(consumer)
        liveness, tasks = WorkerLiveness(consumer.hostname), consumer.task_consumer
        queues = [queue.name for queue in tasks.queues]

        def polled() -> None:
            liveness.polled_at, liveness.full_since = time.time(), None

        def beat() -> None:
            full = not compat.has_free_slot(consumer)
            if liveness.full_since and not full:  # it asked for nothing while it was full
                liveness.polled_at = time.time()
            liveness.full_since = (liveness.full_since or time.time()) if full else None
            liveness.dropped = [queue for queue in queues if not tasks.consuming_from(queue)]
            self._write(liveness)

        compat.on_poll(consumer, polled)
        self._timer = consumer.timer.call_repeatedly(EVERY_SECONDS, beat)

    def _write(self, liveness: WorkerLiveness) -> None:
        try:
            liveness.write()
        except OSError as error:
            if not self._warned:
                log.warning("`bide check-worker` needs a writable TMPDIR", error=redact(error))
            self._warned = True

    def stop(self, consumer: Any) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def shutdown(self, consumer: Any) -> None:
        self.stop(consumer)
