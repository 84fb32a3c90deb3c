"""`bide up --reload`'s handles on its fork servers, and on the processes that they fork."""

import os
import signal
import socket
from contextlib import suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

import psutil

from bide._local.processes import is_alive, write_record
from config.local.stack import Stack


class Fork:
    """A worker or a web server. `config.local.fork_server` is the other end of its channel."""

    def __init__(self, role: str, requests: socket.socket, folder: Path) -> None:
        self.role, self._folder = role, folder
        self._process: psutil.Process | None = None
        self._said: dict[str, Any] = {}
        self._hung_up = False
        self._channel, theirs = Pipe()
        with theirs:
            socket.send_fds(requests, [b"."], [theirs.fileno()])

    def tell(self, *message: object) -> None:
        with suppress(OSError):  # it has died, which `running` shows
            self._channel.send(message)

    def said(self, subject: str) -> Any:
        """What it has reported on this subject, or None."""
        try:
            while not self._hung_up and self._channel.poll():
                self._said.update([self._channel.recv()])
        except (EOFError, OSError):
            self._hung_up = True
        if self._process is None and "pid" in self._said:
            with suppress(psutil.Error):
                self._process = psutil.Process(self.pid)
                write_record(self._record, self.pid, signal.SIGTERM)
        return self._said.get(subject)

    @property
    def pid(self) -> int:
        return int(self._said["pid"])

    @property
    def _record(self) -> Path:
        return self._folder / f"{self.role}-{self.pid}.pid"

    @property
    def running(self) -> bool:
        """Whether the process is alive, or is still to be forked."""
        self.said("pid")
        return is_alive(self._process) if self._process else not self._hung_up

    def ask_to_stop(self) -> None:
        if self.running and self._process:
            with suppress(psutil.Error):
                self._process.terminate()

    def kill(self) -> None:
        """End it and its children. One that is still to be forked ends when it finds its channel closed."""
        if self.said("pid"):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self._record.unlink(missing_ok=True)
        self._hung_up = True
        self._channel.close()


class ForkServer:
    """A process that has set Bide up for one role, and has imported none of the user's flows."""

    def __init__(self, stack: Stack, role: str, *inherited: int) -> None:
        self._role, self._folder = role, stack.data
        # Both ends stay open here, so that the stack can start the server again if it dies.
        self._requests, self._theirs = socket.socketpair()
        descriptors = (self._theirs.fileno(), *inherited)
        self.process = stack.spawn(
            f"{role}-forks",
            "config.local.fork_server",
            role,
            *map(str, descriptors),
            flows=False,
            pass_fds=descriptors,
        )

    def fork(self) -> Fork:
        return Fork(self._role, self._requests, self._folder)
