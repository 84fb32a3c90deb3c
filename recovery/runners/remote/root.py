"""A launch's durable root: the folder in the sandbox that records its progress, and outlives its runner."""

from __future__ import annotations

import base64
import fcntl
import json
import os
import time
from pathlib import Path
from typing import IO, Any

from . import processes

OUTPUT_BYTES = 64 * 1024
CHECKPOINT_BYTES = 64 * 1024
FILE_BYTES = 512 * 1024
MOST_FILES = 1000
MOST_TOOL_EVENTS = 10_000

_TRACES = ("identity.json", "command.json", "checkpoint.json", "events.jsonl", "output.json", "exit.json")


class Rejected(Exception):
    """An operation was refused. The message says why, and is safe to show."""


class Root:
    def __init__(self, path: Path) -> None:
        self.path, self.launch, self.work = path, path.name, path / "work"

    def read(self, name: str) -> Any:
        try:
            return json.loads((self.path / f"{name}.json").read_bytes())
        except FileNotFoundError:
            return None

    def write(self, name: str, value: Any) -> None:
        """Write a JSON file atomically, even across a power cut. Each name has one writer at a time."""
        draft = self.path / f"{name}.new"
        with draft.open("w") as file:
            json.dump(value, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path / f"{name}.json")
        folder = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def lock(self, name: str) -> IO[str]:
        """Take a file lock. It is held until every process that has the file open closes it or dies."""
        file = (self.path / f"{name}.lock").open("a")
        fcntl.flock(file, fcntl.LOCK_EX)
        return file

    def is_locked(self, name: str) -> bool:
        with (self.path / f"{name}.lock").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def raise_fence(self, fence: int) -> bool:
        """Record the fence, or return False if a higher one is recorded. Hold the `root` lock."""
        highest = self.read("fence") or 0
        if fence > highest:
            self.write("fence", fence)
        return fence >= highest

    def traces(self) -> list[str]:
        """The files that only a runner or its command would have written."""
        return [name for name in _TRACES if (self.path / name).exists()]

    def liveness(self) -> str:
        identity = self.read("identity")
        if identity is None:
            return "unknown" if self.traces() else "absent"
        here = processes.pid_scope()
        if identity["boot_id"] != here["boot_id"]:  # a reboot, or another machine that shares the disk
            rebooted = identity["host"] == here["host"] and not self.is_locked("runner")
            return "dead" if rebooted else "unknown"
        if not processes.is_here(identity):  # another container: its PIDs say nothing, but its locks do
            if self.is_locked("runner"):
                return "alive"
            return "unknown" if self.is_locked(f"command-{identity['attempt']}") else "dead"
        if processes.is_running(identity["pid"], identity["started"]):
            return "alive"
        return "unknown" if self.is_locked("runner") else "dead"

    def end_tree(self) -> bool:
        known = [identity for identity in (self.read("identity"), self.read("command")) if identity]
        return processes.end_tree(self.launch, known)

    def save_checkpoint(self, data: bytes) -> None:
        if len(data) > CHECKPOINT_BYTES or b"\0" in data:
            raise Rejected("A checkpoint is text of at most 64 KiB. Keep the rest in the working folder.")
        with self.lock("events"):
            number = (self.read("checkpoint") or {"number": 0})["number"] + 1
            self.write("checkpoint", {"number": number, "text": data.decode()})

    def add_tool_event(self, name: str, detail: str) -> None:
        if not name.strip() or len(name) > 200 or len(detail) > 1000:
            raise Rejected("A tool event has a name of 1 to 200 characters, and a detail of at most 1,000.")
        with self.lock("events"), (self.path / "events.jsonl").open("ab") as file:
            lines = self._event_lines()
            if len(lines) >= MOST_TOOL_EVENTS:
                raise Rejected(f"A launch can record {MOST_TOOL_EVENTS:,} tool events.")
            event = {"number": len(lines) + 1, "name": name, "detail": detail, "at": time.time()}
            event["attempt"] = self.read("identity")["attempt"]
            file.truncate(sum(len(line) + 1 for line in lines))  # drops a line that a crash cut short
            file.write(json.dumps(event).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def _event_lines(self) -> list[bytes]:
        file = self.path / "events.jsonl"
        return file.read_bytes().split(b"\n")[:-1] if file.exists() else []

    def tool_events(self, after: int = 0) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self._event_lines()[after:]]

    def output(self) -> tuple[bytes, int]:
        """The output's tail, and how many bytes there have been in all."""
        saved = self.read("output") or {"data": "", "end": 0}
        return base64.b64decode(saved["data"]), saved["end"]

    def save_output(self, tail: bytes, end: int) -> None:
        self.write("output", {"data": base64.b64encode(tail).decode(), "end": end})

    def news(self, seen: dict[str, int], most_events: int = MOST_TOOL_EVENTS) -> dict[str, Any]:
        """The progress that Bide has not acknowledged. The exit status comes only with the last of it."""
        ending = self.read("exit")  # read first, since it is written last
        events, checkpoint = self.tool_events(seen["tool_events"]), self.read("checkpoint")
        tail, end = self.output()
        unseen = tail[max(len(tail) - (end - seen["output_bytes"]), 0) :]
        return {
            "identity": self.read("identity"),
            "checkpoint": checkpoint if checkpoint and checkpoint["number"] > seen["checkpoints"] else None,
            "tool_events": events[:most_events],
            "output": {"data": base64.b64encode(unseen).decode(), "end": end} if unseen else None,
            "exit": ending if len(events) <= most_events else None,
        }
