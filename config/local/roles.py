"""What a process of `bide up --reload` does once it has loaded the user's code."""

import asyncio
import importlib
import logging
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from celery import signals
from django.core.checks import run_checks
from django.db.migrations.loader import MigrationLoader

# What each role would otherwise import after the fork.
_IMPORTS = {
    "worker": (
        "celery.app.amqp celery.app.control celery.app.events celery.app.log celery.apps.worker "
        "celery.backends.base celery.bin.celery celery.concurrency.thread celery.events.state "
        "celery.worker.autoscale celery.worker.components celery.worker.consumer celery.worker.strategy "
        "config.local.mismatched_runs config.local.stack recovery.deadlines.io_threads "
        "recovery.observability.key_check"
    ),
    "web": "config.asgi config.urls config.local.web_server uvicorn.lifespan.on uvicorn.protocols.http.auto",
}


@dataclass(frozen=True)
class Loaded:
    """A process's report on importing the user's code."""

    error: str | None = None
    libraries: list[str] = field(default_factory=list)  # which the next process may import in advance
    needs_fresh_start: bool = False  # it should have imported none in advance


def warm_up(role: str) -> None:
    """Do once, in the fork server, what needs neither the user's code nor a connection."""
    for module in _IMPORTS[role].split():
        importlib.import_module(module)
    if role == "worker":
        MigrationLoader(None)  # a worker checks that the database is migrated
        run_checks(tags=["models"])


def serve_queues(ready: Callable[[], None]) -> None:
    """One worker serves every queue, since each further process would slow a reload."""
    from celery.apps import worker

    from config.celery import app
    from config.local.mismatched_runs import retry_mismatched_runs
    from config.local.stack import WORKERS
    from recovery.worker.run_loop import wake_another_thread

    def on_ready(sender: Any, **_: Any) -> None:
        # Stopping is routine here, and so is handing back a message that arrives meanwhile.
        worker.install_worker_term_handler(sender.controller, verbose=False)  # type: ignore[attr-defined]
        logging.getLogger("kombu.transport.virtual.base").setLevel(logging.ERROR)
        # The old worker's last request to Redis may still be open. It gets this message, not a run's.
        wake_another_thread()
        ready()
        threading.Thread(target=retry_mismatched_runs, daemon=True).start()

    signals.worker_ready.connect(on_ready, weak=False)  # the last, so schedules have been saved
    threads = str(sum(WORKERS.values()))
    options = ["-Q", ",".join(WORKERS), "-c", threads, "-n", "worker@%h"]
    app.start(
        ["--quiet", "worker", "--without-mingle", *options]
    )  # `start` reads no option from the environment


def serve_web(listener: int, ready: Callable[[], None]) -> None:
    """`bide up` keeps the socket open, so no connection is refused between two servers."""
    import uvicorn

    from config.local.web_server import WebServer

    server = WebServer(uvicorn.Config("config.asgi:application", log_level="warning", ws="none"))

    async def serve() -> None:
        serving = asyncio.create_task(server.serve([socket.socket(fileno=listener)]))
        while not (server.started or serving.done()):
            await asyncio.sleep(0.01)
        if server.started:
            ready()
        await serving

    asyncio.run(serve())
