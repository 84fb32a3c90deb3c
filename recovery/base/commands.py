"""Running a program that talks to the outside, within limits on its time and its output."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from recovery.base.call_limits import AnswerTooLarge
from recovery.base.shared_connections import release_connection

MOST_OUTPUT = 64 * 1024 * 1024
_KEPT_ERRORS = 64 * 1024
_PIECE = 64 * 1024
_TICK_SECONDS = 0.1


def run_command(
    argv: Sequence[str],
    environment: Mapping[str, str],
    seconds: float,
    *,
    feed: bytes = b"",
    check: Callable[[int], object] = lambda pid: None,
) -> "subprocess.CompletedProcess[bytes]":
    """Raises `TimeoutError` or `AnswerTooLarge` at a limit. Only the end of the standard error is kept.

    `check` is called ten times a second, and raises to stop the program. A stopped program is killed with
    its helpers. It has a session of its own, so a signal to the worker does not cut its work in half.
    """
    release_connection()
    give_up_at, check_at = time.monotonic() + seconds, time.monotonic() + _TICK_SECONDS
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(
            argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True
        ) as process,
        selectors.DefaultSelector() as selector,
    ):
        try:
            pipes = _Pipes(process, selector, feed)
            while not pipes.pump():
                if time.monotonic() > give_up_at:
                    raise TimeoutError
                if time.monotonic() >= check_at:
                    check_at = time.monotonic() + _TICK_SECONDS
                    check(process.pid)
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(argv, process.returncode, bytes(pipes.output), bytes(pipes.errors))


class _Pipes:
    """`Popen.communicate`, which would keep all that a program writes."""

    def __init__(
        self, process: "subprocess.Popen[bytes]", selector: selectors.BaseSelector, feed: bytes
    ) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._selector, self._stdin, self._feed = (
            process,
            selector,
            process.stdin,
            memoryview(feed),
        )
        self.output, self.errors = bytearray(), bytearray()
        self._count = 0
        os.set_blocking(process.stdin.fileno(), False)
        selector.register(process.stdin, selectors.EVENT_WRITE)
        selector.register(process.stdout, selectors.EVENT_READ, self.output)
        selector.register(process.stderr, selectors.EVENT_READ, self.errors)

    def pump(self) -> bool:
        """Write and read what is ready, waiting for at most a tick. Returns whether the program has ended."""
        for key, _ in self._selector.select(_TICK_SECONDS):
            if key.data is None:
                self._write(key.fd)
            else:
                self._read(key.fd, key.data)
        if not self._selector.get_map():
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_TICK_SECONDS)
        return self._process.returncode is not None

    def _write(self, descriptor: int) -> None:
        try:
            self._feed = self._feed[os.write(descriptor, self._feed[:_PIECE]) :]
        except BrokenPipeError:  # its exit status says why
            self._feed = self._feed[:0]
        if not self._feed:
            self._selector.unregister(descriptor)
            self._stdin.close()

    def _read(self, descriptor: int, kept: bytearray) -> None:
        piece = os.read(descriptor, _PIECE)
        if not piece:
            self._selector.unregister(descriptor)
        kept += piece
        del self.errors[:-_KEPT_ERRORS]
        self._count += len(piece)
        if self._count > MOST_OUTPUT:
            raise AnswerTooLarge
