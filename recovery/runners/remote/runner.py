"""The runner: a detached process that starts the command once, and supervises it to its end."""

from __future__ import annotations

import base64
import ctypes
import os
import select
import signal
import subprocess
import time
from contextlib import suppress
from typing import Any

from . import processes
from .reporter import Reporter
from .root import FILE_BYTES, MOST_FILES, OUTPUT_BYTES, Root

_PR_SET_CHILD_SUBREAPER = 36
_TICK_SECONDS = 0.25
_LINGER_SECONDS = 600  # to report the exit. After that, recovery reads it from the root.


class Runner:
    def __init__(self, root: Root, order: dict[str, Any]) -> None:
        self.root, self.order = root, order
        self.tail, self.end = root.output()
        self.saved_end, self.saved_at = self.end, 0.0
        self.terminated = False

    def run(self, root_lock: int) -> None:
        """Run the command. The inherited `root_lock` keeps workers out until the identity is saved."""
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "terminated", True))
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        with self.root.lock("runner"):
            self.root.write("identity", {**processes.identify(os.getpid()), "attempt": self.order["attempt"]})
            os.close(root_lock)
            reporter = Reporter(self.root, self.order)
            reporter.start()
            read_end, write_end = os.pipe()
            try:
                ending = self._supervise(read_end, write_end, reporter)
            finally:
                self.root.end_tree()
            for _ in range(64):  # bounded, in case something that could not be ended still writes
                if not self._read(read_end, 0):
                    break
            self._save_output()
            if ending is None:
                return
            self.root.write("exit", {**ending, **self._collect()})
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            reporter.send_now.set()
            reporter.launch_over.wait(_LINGER_SECONDS)

    def _supervise(self, read_end: int, write_end: int, reporter: Reporter) -> dict[str, Any] | None:
        """Return the exit status, or None if the runner was told to stop, as when its host shuts down."""
        try:
            command = self._start(write_end)
        except OSError as error:
            self._keep(f"{self.order['argv'][0]}: {error.strerror}\n".encode())
            return {"code": 127 if isinstance(error, FileNotFoundError) else 126, "timed_out": False}
        self.root.write("command", processes.identify(command.pid))
        timeout = self.order["timeout"]
        give_up = float("inf") if timeout is None else time.monotonic() + timeout
        while True:
            self._read(read_end, _TICK_SECONDS)
            if time.monotonic() - self.saved_at > 1:
                self._save_output()
            code = _reap(command.pid)
            if (self.terminated and code != 0) or reporter.launch_over.is_set():
                return None
            if code is not None or time.monotonic() > give_up:
                return {"code": code, "timed_out": code is None}

    def _start(self, write_end: int) -> subprocess.Popen[bytes]:
        attempt, checkpoint = self.order["attempt"], self.root.read("checkpoint")
        environment = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            **self.order["env"],
            "BIDE_LAUNCH": self.root.launch,
            "BIDE_ATTEMPT": str(attempt),
            "BIDE_RUNNER": str(self.root.path / "bide-runner"),
            **({"BIDE_CHECKPOINT": checkpoint["text"]} if checkpoint else {}),
        }
        with self.root.lock(f"command-{attempt}") as lock:
            # The runner keeps `write_end` open too, so a command that closes its output causes no busy loop.
            return subprocess.Popen(
                self.order["argv"],
                cwd=self.root.work,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=write_end,
                stderr=write_end,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )

    def _read(self, read_end: int, seconds: float) -> bool:
        ready = bool(select.select([read_end], [], [], seconds)[0])
        if ready:
            self._keep(os.read(read_end, OUTPUT_BYTES))
        return ready

    def _keep(self, data: bytes) -> None:
        self.tail, self.end = (self.tail + data)[-OUTPUT_BYTES:], self.end + len(data)

    def _save_output(self) -> None:
        if self.end > self.saved_end:
            self.saved_at = time.monotonic()
            with suppress(OSError):  # a full disk is the command's to deal with
                self.root.save_output(self.tail, self.end)
                self.saved_end = self.end

    def _collect(self) -> dict[str, Any]:
        files: dict[str, str] = {}
        omitted: dict[str, str] = {}
        room, keep = FILE_BYTES, False
        for pattern in self.order["files"]:
            exact = self.root.work / pattern  # a name such as [id].js is not meant as a pattern
            try:
                matches = [exact] if os.path.isfile(exact) else sorted(self.root.work.glob(pattern))
            except (OSError, RecursionError):  # dying here would lose the result, and repeat the command
                omitted[pattern], keep = f"It could not be searched for in {self.root.work}.", True
                continue
            matches = [path for path in matches if os.path.isfile(path)]
            if not matches:
                omitted[pattern] = "No file matches."
            for path in matches:
                name = os.fsencode(path.relative_to(self.root.work)).decode(errors="backslashreplace")
                if name in files:
                    continue
                if len(files) + len(omitted) >= MOST_FILES:
                    omitted[pattern], keep = f"Over {MOST_FILES:,} files. They are in {self.root.work}.", True
                    break
                try:
                    with path.open("rb") as file:
                        data = file.read(room + 1)
                except OSError as error:
                    omitted[name], keep = f"{error.strerror}. It is in {self.root.work}.", True
                    continue
                if len(data) > room:
                    omitted[name], keep = f"Over 512 KiB in all. It is in {self.root.work}.", True
                else:
                    files[name], room = base64.b64encode(data).decode(), room - len(data)
        return {"files": files, "omitted": omitted, "keep": keep}


def _reap(command: int) -> int | None:
    """The command's exit code, if it has ended. Adopted orphans are reaped on the way."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == command:
            return os.waitstatus_to_exitcode(status)
        if not pid:
            return None
