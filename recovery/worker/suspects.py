"""Suspects: runs that were running when a worker died. Each is activated in a process of its own.

So the one at fault dies alone, and is the only one blamed. A worker with threads cannot fork safely, so a
fork server that it made at its start does that.
"""

import os
import select
import signal
import socket
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection, Pipe

from celery import signals
from django.db import connections

from recovery.base.transactions import persistently
from recovery.claims import heartbeat
from recovery.runs.history import Lease
from recovery.runs.leases import died_alone
from recovery.worker import companions

Activate = Callable[[Lease], None]


class _Server:
    requests: socket.socket | None = None  # each is a socket, on which a child gets its lease and reports


def start_fork_server(activate: Activate) -> None:
    ours, theirs = socket.socketpair()
    worker = os.getpid()

    def serve() -> None:
        ours.close()
        _serve(theirs, worker, activate)

    companions.fork(serve)
    theirs.close()
    _Server.requests = ours


def activate_apart(lease: Lease) -> bool:
    """Have a child process activate the run, and wait for that. False if there is no fork server."""
    if _Server.requests is None:
        return False
    ours, theirs = Pipe()
    with ours:
        try:
            with theirs:
                socket.send_fds(_Server.requests, [b"."], [theirs.fileno()])
        except OSError:
            return False
        ours.send(lease)
        status = ours.recv()
    if status is not None:
        persistently(partial(died_alone, lease, _described(status)))
    return True


def _described(status: int) -> str:
    if status >= 0:
        return f"it exited with status {status}"
    hint = ", as for lack of memory or after BIDE_STALL_TIMEOUT" if status == -signal.SIGKILL else ""
    return f"signal {-status}, {signal.strsignal(-status)}{hint}"


def _serve(requests: socket.socket, worker: int, activate: Activate) -> None:
    children: dict[int, Connection] = {}
    while os.getppid() == worker:
        if select.select([requests], [], [], 0.05 if children else 1)[0]:
            descriptors = socket.recv_fds(requests, 1, 1)[1]
            if not descriptors:
                break
            os.set_inheritable(descriptors[0], False)
            channel = Connection(descriptors[0])
            children[companions.fork(partial(_activate, channel, activate))] = channel
        while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            with children.pop(ended[0]) as channel:
                _report(channel, os.waitstatus_to_exitcode(ended[1]))
    for pid in children:
        os.kill(pid, signal.SIGKILL)


def _report(channel: Connection, status: int | None) -> None:
    """Send the child's exit status, or None for an activation that ended. Only the first report is read."""
    try:
        channel.send(status)
    except OSError:
        return


def _activate(channel: Connection, activate: Activate) -> None:
    signals.worker_process_init.send(sender=None)  # as in a child of the prefork pool
    activate(channel.recv())
    _report(channel, None)
    connections.close_all()
    heartbeat.wait_until_idle()  # a call that timed out may still end, and its result is evidence
    signals.worker_process_shutdown.send(sender=None, pid=os.getpid(), exitcode=0)
