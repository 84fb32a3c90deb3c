"""What a process knows of the Celery worker that it belongs to. A forked child inherits it."""

import os
import socket
from dataclasses import dataclass

_HOST = socket.gethostname()[:200]


@dataclass
class _Worker:
    pid: int | None = None  # of its main process. None outside a worker, as under `bide.testing`.
    threads: int = 1  # or processes: how many tasks it runs at once

    @property
    def is_real(self) -> bool:
        return self.pid is not None

    @property
    def name(self) -> str:
        return f"{_HOST}:{self.pid or os.getpid()}"


this_worker = _Worker()
