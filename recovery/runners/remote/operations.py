"""The operations that a worker calls in a sandbox. A call with a superseded fence is refused.

Each call is a new process, and most are `look`, so what only one operation needs is imported there.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import socket
import stat
import sys
from pathlib import Path
from typing import IO, Any

from .root import Rejected, Root

Answer = dict[str, Any]


def _fenced(root: Root, call: dict[str, Any]) -> IO[str]:
    lock = root.lock("root")
    if not root.raise_fence(call["fence"]):
        raise Rejected("A later worker has taken this launch over.")
    return lock


def _missing(root: Root, call: dict[str, Any]) -> bool:
    """Whether the durable root is missing. On another host than the launch's, that proves nothing."""
    if root.path.exists():
        return False
    if call["host"] not in (None, socket.gethostname()):
        raise Rejected(f"The launch is on {call['host']}, but this worker reached {socket.gethostname()}.")
    return True


def _observe(root: Root, call: dict[str, Any]) -> Answer:
    runner = root.liveness()  # first: a runner that is dead by now has written all that it will
    return {"runner": runner, "traces": root.traces(), **root.news(call["seen"])}


def create(root: Root, call: dict[str, Any]) -> Answer:
    root.path.mkdir(0o700, parents=True, exist_ok=True)
    with _fenced(root, call):
        root.work.mkdir(exist_ok=True)
        return _observe(root, call)


def upload(root: Root, call: dict[str, Any]) -> Answer:
    with _fenced(root, call), (root.path / "source.tar.gz").open("ab") as archive:
        archive.truncate(call["offset"])
        shutil.copyfileobj(sys.stdin.buffer, archive)
    return {}


def verify(root: Root, call: dict[str, Any]) -> Answer:
    import hashlib

    digest = hashlib.sha256()
    with _fenced(root, call), (root.path / "source.tar.gz").open("rb") as archive:
        while block := archive.read(1 << 20):
            digest.update(block)
    if digest.hexdigest() != call["digest"]:
        raise Rejected("The source arrived damaged: its digest differs.")
    return {}


def unpack(root: Root, call: dict[str, Any]) -> Answer:
    import tarfile

    archive = root.path / "source.tar.gz"
    with _fenced(root, call):
        if root.traces():
            raise Rejected("A runner has used this folder already.")
        _remove(root.work)
        root.work.mkdir()
        with tarfile.open(archive) as packed:
            packed.extraction_filter = lambda member, path: member  # Bide packed it; its links are kept
            packed.extractall(root.work)
        archive.unlink()
    return {}


def start(root: Root, call: dict[str, Any]) -> Answer:
    import subprocess

    with _fenced(root, call) as lock:
        earlier = root.read("identity") or {"attempt": 0}
        if root.liveness() not in ("absent", "dead") or root.read("exit"):
            raise Rejected("A runner may be alive here, or has finished.")
        if earlier["attempt"] >= call["order"]["attempt"]:
            raise Rejected("This attempt has been started already.")
        if not root.end_tree():
            raise Rejected("A process of the last attempt could not be ended.")
        program, helper = root.path / "runner.zip", root.path / "bide-runner"
        shutil.copyfile(Path(__file__).parents[1], program)
        python = [os.path.realpath(sys.executable), "-I", "-S", "-X", "utf8", str(program)]
        helper.write_text(f'#!/bin/sh\nexec {shlex.join(python)} "$@"\n')
        helper.chmod(0o700)
        with (root.path / "runner.log").open("ab") as log:
            runner = subprocess.Popen(
                [*python, "supervise", str(lock.fileno())],
                cwd="/",
                env={},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        assert runner.stdin
        with runner.stdin:  # the token and the environment go by pipe, and never touch the disk
            runner.stdin.write(json.dumps(call["order"]).encode())
    with root.lock("root"):  # free once the runner has saved its identity
        return _observe(root, call)


def look(root: Root, call: dict[str, Any]) -> Answer:
    if _missing(root, call):
        return {"runner": "absent"}
    with root.lock("root"):
        root.raise_fence(call["fence"])  # so no earlier worker can spawn after this has seen no runner
        return _observe(root, call)


def clean(root: Root, call: dict[str, Any]) -> Answer:
    """End every process, then remove the root."""
    if _missing(root, call):
        return {"runner": "absent"}
    with root.lock("root"):
        root.raise_fence(call["fence"])
        if not root.end_tree() or (root.read("identity") and root.liveness() != "dead"):
            raise Rejected("A process of this launch could not be ended from here.")
        last = _observe(root, call)
        _remove(root.work)  # first, so that a failure leaves the evidence
        _remove(root.path)
    return last


def _remove(folder: Path) -> None:
    if not folder.exists():
        return
    folder.chmod(stat.S_IRWXU)
    for parent, names, _ in os.walk(folder):  # tools such as Go leave read-only folders
        for inner in (Path(parent, name) for name in names):
            if not inner.is_symlink():
                inner.chmod(stat.S_IRWXU)
    shutil.rmtree(folder)


OPERATIONS = {
    operation.__name__: operation for operation in (create, upload, verify, unpack, start, look, clean)
}
