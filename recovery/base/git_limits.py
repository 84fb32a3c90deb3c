"""Limits on what git takes in from a remote. By itself it takes a pack, or a list of refs, of any size."""

import time
from contextlib import suppress
from pathlib import Path

import psutil

MOST_MEMORY = 4 * 1024**3
_EVERY_SECONDS = 1  # finding a process's helpers is slow


class FetchLimits:
    """Watches the git of one repository, which must be set to keep whatever it fetches as a pack."""

    def __init__(self, repository: Path, most_bytes: int, setting: str = "") -> None:
        self._repository, self._most_bytes = repository, most_bytes
        self._advice = f", the limit of {setting}" if setting else ""
        self._measured_at = time.monotonic()

    def excess(self, pid: int) -> str:
        """What the remote has done to go over a limit, if anything."""
        is_thorough = time.monotonic() > self._measured_at + _EVERY_SECONDS
        if is_thorough:
            self._measured_at = time.monotonic()
        with suppress(OSError, psutil.Error):  # a file or a helper that has just gone
            arriving = [*self._repository.glob("objects/pack/tmp_pack_*")]
            if is_thorough:  # from a server that speaks only git's "dumb" protocol
                arriving += self._repository.glob("objects/*/*.temp")
            if sum(file.stat().st_size for file in arriving) > self._most_bytes:
                return f"sent more than {self._most_bytes / 1024**2:,.0f} MiB{self._advice}"
            if is_thorough and _memory(psutil.Process(pid)) > MOST_MEMORY:
                return f"made git use more than {MOST_MEMORY / 1024**2:,.0f} MiB of memory"
        return ""


def _memory(git: psutil.Process) -> int:
    return sum(each.memory_info().rss for each in [git, *git.children(recursive=True)])
