"""Proof that a worker is consuming, kept in a file for `bide check-worker`. It needs no settings.

A ping would prove too little: Celery answers pings on another connection than the one that takes work.
"""

import json
import os
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

EVERY_SECONDS = 2


@dataclass
class WorkerLiveness:
    """One worker's file. `polled_at` is when Redis last answered a request for work, even with nothing."""

    name: str
    pid: int = field(default_factory=os.getpid)
    born_at: float = field(default_factory=lambda: psutil.Process().create_time())
    written_at: float = 0
    polled_at: float = 0
    full_since: float | None = None
    dropped: list[str] = field(default_factory=list)

    def trouble(self, now: float, within: float, busy_for: float) -> str:
        if now - self.written_at > within:
            return f"its consumer has been stuck or cut off from Redis for {now - self.written_at:.0f} s"
        if self.dropped:
            return f"it no longer takes work from {', '.join(self.dropped)}"
        if self.full_since is not None:
            full_for = now - self.full_since
            return f"every slot has been busy for {full_for:.0f} s" if full_for > busy_for else ""
        if now - self.polled_at > within:
            return "Redis is not answering its requests for work"
        return ""

    def write(self) -> None:
        self.written_at = time.time()
        folder().mkdir(0o700, exist_ok=True)
        draft = folder() / f"{self.pid}.new"
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(draft.with_suffix(".json"))

    def is_alive(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            return process.status() != psutil.STATUS_ZOMBIE and abs(process.create_time() - self.born_at) < 5
        return False


def folder() -> Path:
    return Path(tempfile.gettempdir()) / f"bide-workers-{os.getuid()}"


def live_workers() -> list[WorkerLiveness]:
    """The liveness of this user's workers on this machine. The files of dead ones are deleted."""
    found = []
    for file in sorted(folder().glob("*.json")):
        with suppress(FileNotFoundError):
            worker = WorkerLiveness(**json.loads(file.read_text()))
            if worker.is_alive():
                found.append(worker)
            else:
                file.unlink()
    return found
