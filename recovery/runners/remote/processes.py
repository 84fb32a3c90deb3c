"""Telling processes apart, and ending a launch's whole tree. It reads Linux's /proc."""

from __future__ import annotations

import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

GRACE_SECONDS = 5  # between SIGTERM and SIGKILL
_KILL_SECONDS = 20


class ProcessStat(NamedTuple):
    pid: int
    parent: int
    session: int
    started: int  # clock ticks since boot


def read(pid: int) -> ProcessStat | None:
    """Read a process's stat, or None if it is gone or a zombie: a container's init may never reap it."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    if fields[0] in (b"Z", b"X") and int(fields[17]) <= 1:  # with other threads, only the main one has ended
        return None
    return ProcessStat(pid, int(fields[1]), int(fields[3]), int(fields[19]))


def pid_scope() -> dict[str, str]:
    """The host, boot and namespace within which a PID identifies a process."""
    return {
        "host": socket.gethostname(),
        "boot_id": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        "namespace": os.readlink("/proc/self/ns/pid"),
    }


def identify(pid: int) -> dict[str, Any]:
    process = read(pid)
    return {**pid_scope(), "pid": pid, "started": process.started if process else 0}


def is_here(identity: dict[str, Any]) -> bool:
    return all(identity[key] == pid_scope()[key] for key in ("boot_id", "namespace"))


def is_running(pid: int, started: int) -> bool:
    process = read(pid)
    return process is not None and process.started == started


def tree(launch: str, known: list[dict[str, Any]]) -> set[ProcessStat]:
    """The launch's processes, less the caller. `known` holds the identities of its runner and its command.

    A living runner adopts every orphan. After its death they are recognised by the launch's id in their
    environment, or by sharing the runner's session with a process that is recognised.
    """
    known = [identity for identity in known if is_here(identity)]
    if not known:
        return set()
    since = min(identity["started"] for identity in known)
    later = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(PermissionError):
            process = read(int(name))
            if process and process.started >= since:
                later.append(process)
    named = {(identity["pid"], identity["started"]) for identity in known}
    found = {one for one in later if (one.pid, one.started) in named or _has_launch_id(one.pid, launch)}
    while True:
        pids = {one.pid for one in found}
        sessions = {one.session for one in found} & {pid for pid, _ in named}
        more = {one for one in later if one.parent in pids or one.session in sessions} - found
        if not more:
            return {one for one in found if one.pid != os.getpid()}
        found |= more


def _has_launch_id(pid: int, launch: str) -> bool:
    with suppress(OSError):
        return f"BIDE_LAUNCH={launch}".encode() in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    return False


def end_tree(launch: str, known: list[dict[str, Any]]) -> bool:
    """Send the launch's processes SIGTERM, then SIGKILL. Return whether all are gone."""
    began, seen = time.monotonic(), set()
    # Whatever was seen once stays known, since its parent's death would hide it.
    while left := tree(launch, known):
        waited = time.monotonic() - began
        if waited > _KILL_SECONDS:
            return False
        for process in left:
            new = (process.pid, process.started) not in seen
            if new:
                seen.add((process.pid, process.started))
                known = [*known, {**pid_scope(), "pid": process.pid, "started": process.started}]
            if (new or waited > GRACE_SECONDS) and is_running(process.pid, process.started):
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(process.pid, signal.SIGKILL if waited > GRACE_SECONDS else signal.SIGTERM)
        time.sleep(min(0.02 + waited / 4, 0.5))
    return True
