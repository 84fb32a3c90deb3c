"""Running the real `git`: without the machine's configuration, and within limits of time and output."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from recovery.base.shutdown import draining
from sync.failures import SyncFailed, Unfinished
from sync.models import Cause

_MAX_OUTPUT = 64 * 1024 * 1024
_INHERITED = (
    *("PATH", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"),
)
# A file rather than variables, which git withholds from the far end of a local fetch.
_CONFIG = Path(__file__).with_name("gitconfig")


class GitError(Exception):
    """Git exited with an error. `stderr` can quote the remote."""

    def __init__(self, status: int, stderr: str) -> None:
        super().__init__(status)
        self.status, self.stderr = status, stderr


class GitTimeout(Exception):
    pass


def git(
    folder: Path,
    *arguments: str,
    feed: bytes = b"",
    environment: Mapping[str, str] | None = None,
    seconds: float = 60,
) -> bytes:
    variables = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
        "GIT_DIR": str(folder),
        "GIT_CONFIG_GLOBAL": str(_CONFIG),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_ALLOW_PROTOCOL": "",
        "HOME": str(folder),  # so that no .netrc of the operator's is sent
        "LC_ALL": "C",
        **(environment or {}),
    }
    with (
        tempfile.TemporaryFile() as given,
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile() as stderr,
    ):
        given.write(feed)
        given.seek(0)
        try:
            process = subprocess.Popen(
                ["git", *arguments],
                stdin=given,
                stdout=out,
                stderr=stderr,
                env=variables,
                start_new_session=True,
            )
        except FileNotFoundError:
            raise SyncFailed(Cause.GIT, "Git is not installed on the worker.") from None
        _wait(process, time.monotonic() + seconds, out, stderr)
        if process.returncode:
            stderr.seek(max(stderr.tell() - 8000, 0))
            raise GitError(process.returncode, stderr.read().decode(errors="replace"))
        out.seek(0)
        return out.read()


def _wait(process: "subprocess.Popen[bytes]", give_up_at: float, *outputs: IO[bytes]) -> None:
    try:
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
            if any(os.fstat(output.fileno()).st_size > _MAX_OUTPUT for output in outputs):
                raise SyncFailed(Cause.GIT, "The repository is too large: a listing of it is over 64 MiB.")
            if process.returncode is None and draining():
                raise Unfinished
            if process.returncode is None and time.monotonic() > give_up_at:
                raise GitTimeout
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)  # with its ssh and its helpers
            process.wait()
