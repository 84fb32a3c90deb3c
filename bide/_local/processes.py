"""Child processes that leave nothing behind, even when their starter was killed."""

import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import psutil

from bide._local.programs import SetUpError, Unusable


def free_port(preferred: int = 0) -> int:
    """A free port on loopback: the preferred one if possible."""
    # Below the range that outgoing connections draw from, so it is still free after a restart.
    for port in filter(None, [preferred, *random.SystemRandom().sample(range(15_000, 32_000), 100)]):
        with socket.socket() as probe, suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("127.0.0.1", port))
            return port
    raise SetUpError("No port on 127.0.0.1 is free.")


class Process:
    """Runs in a session of its own, so Ctrl-C reaches only its starter, which stops things in order."""

    def __init__(
        self,
        name: str,
        folder: Path,
        argv: Sequence[str | Path],
        *,
        stop_signal: int = signal.SIGTERM,
        to_terminal: bool = False,
        **options: Any,
    ) -> None:
        self.name, self.argv = name, argv
        self.log = folder / f"{name}.log"
        self._record = folder / f"{name}.pid"
        self._stop_signal, self._to_terminal, self._options = stop_signal, to_terminal, options
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    @property
    def pid(self) -> int:
        assert self._child
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def status(self) -> int | None:
        """Its exit status, if it has ended by itself."""
        return self._child.poll() if self._child else None

    def start(self, ready: Callable[[], bool] | None = None) -> None:
        end_leftover(self._record)
        with nullcontext() if self._to_terminal else self.log.open("ab") as output:
            self._log_start = output.tell() if output else 0
            self._child = subprocess.Popen(
                self.argv,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **self._options,
            )
        write_record(self._record, self.pid, self._stop_signal)
        if ready:
            self.wait_until(ready)

    def wait_until(self, ready: Callable[[], bool]) -> None:
        give_up = time.monotonic() + 120
        while not ready():
            if not self.running or time.monotonic() > give_up:
                raise Unusable(f"{self.name} did not start.\n{self._last_output()}")
            time.sleep(0.05)

    def _last_output(self) -> str:
        if self._to_terminal:
            return "Its output is above."
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")[-2000:]

    def ask_to_stop(self) -> None:
        if self._child and self.running:
            self._child.send_signal(self._stop_signal)

    def wait(self, seconds: float = 30) -> None:
        """Give it this long to stop, then kill it."""
        if self._child:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(seconds)
            self.kill()

    def stop(self) -> None:
        self.ask_to_stop()
        self.wait()

    def kill(self) -> None:
        if self._child:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self._child.wait()
            self._child = None
        self._record.unlink(missing_ok=True)


def write_record(record: Path, pid: int, stop_signal: int) -> None:
    """Save what `end_leftover` needs."""
    record.write_text(f"{pid} {psutil.Process(pid).create_time()} {int(stop_signal)}")


def end_leftover(record: Path) -> None:
    """End the process that a killed starter left running. Its start time tells it from a reused PID."""
    with suppress(FileNotFoundError, ValueError, psutil.Error):
        pid, started, stop_signal = record.read_text().split()
        process = psutil.Process(int(pid))
        if abs(process.create_time() - float(started)) < 1.5 and process.status() != psutil.STATUS_ZOMBIE:
            family = [process, *process.children(recursive=True)]
            process.send_signal(int(stop_signal))
            give_up = time.monotonic() + 10
            while is_alive(process) and time.monotonic() < give_up:
                time.sleep(0.05)
            if is_alive(process):
                kill_all(family)
    record.unlink(missing_ok=True)


def kill_all(processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    give_up = time.monotonic() + 10
    while any(map(is_alive, processes)) and time.monotonic() < give_up:
        time.sleep(0.02)


def is_alive(process: psutil.Process) -> bool:
    """Whether a process runs. A zombie does not, since a container's first process may never reap it."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
