"""Starts `io_threads` in each process that runs tasks, and has the process wait for them before it exits."""

from typing import Any

from celery import signals

# For each of the two pools. A prefork child has one slot, and a worker has many children.
_LEAST_CONNECTIONS = 2


def connect() -> None:
    signals.celeryd_after_setup.connect(_start_in_worker, weak=False, dispatch_uid="bide-io")
    signals.worker_process_init.connect(_start_in_child, weak=False, dispatch_uid="bide-io")
    for ending in (signals.worker_shutdown, signals.worker_process_shutdown):
        ending.connect(_stop, weak=False, dispatch_uid="bide-io")


def _start_in_worker(instance: Any, **_: Any) -> None:
    from recovery.deadlines import io_threads

    io_threads.start(max(instance.concurrency // 2, _LEAST_CONNECTIONS))


def _start_in_child(**_: Any) -> None:
    from recovery.deadlines import io_threads

    io_threads.start(_LEAST_CONNECTIONS)


def _stop(**_: Any) -> None:
    from recovery.deadlines import io_threads

    io_threads.stop()
