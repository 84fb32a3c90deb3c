"""The part of a worker that keeps its pulse."""

import time
from queue import Empty
from typing import Any

import structlog
from celery import bootsteps

from recovery.errors import redact
from recovery.pulse import EVERY_SECONDS, Pulse

log = structlog.get_logger(__name__)


class PulseStep(bootsteps.StartStopStep):
    """Its timer runs in the consumer's own loop, so the pulse stops when that loop does."""

    requires = ("celery.worker.consumer.tasks:Tasks",)
    _timer: Any = None
    _warned = False

    def start(self, consumer: Any) -> None:
        self.stop(consumer)
        pulse, tasks = Pulse(consumer.hostname), consumer.task_consumer
        queues = [queue.name for queue in tasks.queues]
        read = tasks.channel.handlers["BRPOP"]

        def read_and_note() -> None:
            try:
                read()
            except Empty:
                pulse.polled_at, pulse.full_since = time.time(), None
                raise
            pulse.polled_at, pulse.full_since = time.time(), None

        def beat() -> None:
            full = not tasks.channel.qos.can_consume()
            if pulse.full_since and not full:  # it asked for nothing while it was full
                pulse.polled_at = time.time()
            pulse.full_since = (pulse.full_since or time.time()) if full else None
            pulse.dropped = [queue for queue in queues if not tasks.consuming_from(queue)]
            self._write(pulse)

        tasks.channel.handlers["BRPOP"] = read_and_note
        self._timer = consumer.timer.call_repeatedly(EVERY_SECONDS, beat)

    def _write(self, pulse: Pulse) -> None:
        try:
            pulse.write()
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
