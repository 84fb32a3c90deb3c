"""What a process of `bide up --reload` does once it has loaded the user's code."""

import asyncio
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from celery import signals

# What each role's fork server imports, beyond setting Django up.
IMPORTS = {
    "worker": (
        "celery.apps.worker",
        "celery.bin.celery",
        "celery.concurrency.thread",
        "celery.worker.consumer",
        "celery.worker.components",
        "celery.worker.strategy",
        "django.db.migrations.executor",
        "config.local.mismatched_runs",
        "config.local.stack",
    ),
    "web": ("config.urls", "config.asgi", "uvicorn", "uvicorn.protocols.http.auto", "uvicorn.lifespan.on"),
}


@dataclass(frozen=True)
class Loaded:
    """A process's report on importing the user's code."""

    error: str | None = None
    libraries: list[str] = field(default_factory=list)  # which the next process may import in advance
    needs_fresh_start: bool = False  # it should have imported none in advance


def serve_queues(ready: Callable[[], None]) -> None:
    """One worker serves every queue, since each further process would slow a reload."""
    from config.celery import app
    from config.local.mismatched_runs import retry_mismatched_runs
    from config.local.stack import WORKERS
    from recovery.worker.run_loop import wake_another_thread

    def on_ready(**_: Any) -> None:
        # The old worker's last request to Redis may still be open. It gets this message, not a run's.
        wake_another_thread()
        ready()
        threading.Thread(target=retry_mismatched_runs, daemon=True).start()

    signals.worker_ready.connect(on_ready, weak=False)  # the last, so schedules have been saved
    threads = str(sum(WORKERS.values()))
    app.start(["--quiet", "worker", "-Q", ",".join(WORKERS), "-c", threads, "-n", "worker@%h"])


def serve_web(listener: int, ready: Callable[[], None]) -> None:
    """`bide up` keeps the socket open, so no connection is refused between two servers."""
    import uvicorn

    server = uvicorn.Server(uvicorn.Config("config.asgi:application", log_level="warning"))

    async def serve() -> None:
        serving = asyncio.create_task(server.serve([socket.socket(fileno=listener)]))
        while not (server.started or serving.done()):
            await asyncio.sleep(0.01)
        if server.started:
            ready()
        await serving

    asyncio.run(serve())
