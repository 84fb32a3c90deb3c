"""Running the real `git`: without the machine's configuration, and within limits of time and output."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from recovery.base.call_limits import AnswerTooLarge
from recovery.base.commands import run_command
from recovery.base.shutdown import draining
from sync.failures import SyncFailed, Unfinished
from sync.models import Cause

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
    check: Callable[[int], object] = lambda pid: None,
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

    def stop_if_needed(pid: int) -> None:
        if draining():
            raise Unfinished
        check(pid)

    try:
        done = run_command(["git", *arguments], variables, seconds, feed=feed, check=stop_if_needed)
    except FileNotFoundError:
        raise SyncFailed(Cause.GIT, "Git is not installed on the worker.") from None
    except AnswerTooLarge:
        raise SyncFailed(Cause.GIT, "The repository is too large: a listing of it is over 64 MiB.") from None
    except TimeoutError:
        raise GitTimeout from None
    if done.returncode:
        raise GitError(done.returncode, done.stderr[-8000:].decode(errors="replace"))
    return done.stdout
