"""Three workers and two web processes. Any that ends is replaced, as a supervisor would."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass

import psutil

from bide._local.processes import Process, free_port
from tests.support.ledger import ledger

LEASE = 4
TEAMS_CLAIM = 10
_SETTINGS = {
    "BIDE_LEASE": f"{LEASE}s",
    "BIDE_DEPLOY_GRACE": "4s",
    "BIDE_TEAMS_CLAIM": f"{TEAMS_CLAIM}s",
    "BIDE_TEAMS_TIMEOUT": f"{TEAMS_CLAIM // 2}s",
    "BIDE_SEND_BACKOFF": "1s",
    "BIDE_SEND_BACKOFF_CAP": "4s",
}


@dataclass(eq=False)
class Member:
    process: Process
    pid: int
    port: int | None  # a worker has none
    ready: bool = False
    dismissed: bool = False

    def talks_to(self, port):
        with suppress(psutil.Error):
            links = psutil.Process(self.pid).net_connections("tcp4")
            return any(link.status == "ESTABLISHED" and link.raddr.port == port for link in links)


class Fleet:
    def __init__(self, cluster, environment):
        self.cluster, self.release, self.ports = cluster, 1, [free_port(), free_port()]
        self.urls = [f"http://127.0.0.1:{port}" for port in self.ports]
        self._environment = environment | _SETTINGS | {"BIDE_URL": self.urls[0]}
        self._lock = threading.RLock()
        self.leaving, self.died = [], []
        self.members = [self._start(port) for port in (None, None, None, *self.ports)]

    def _start(self, port):
        name, *command = ("worker", "celery", "-A", "config", "worker")
        if port:
            name, *command = (
                "web",
                "uvicorn",
                "config.asgi:application",
                f"--port={port}",
                "--no-access-log",
            )
        flows = f"tests.chaos.release_{self.release}"
        process = self.cluster.spawn(name, *command, BIDE_FLOWS=flows, **self._environment)
        return Member(process, process.pid, port)

    @property
    def workers(self):
        """Those that are taking work."""
        return [one for one in self.members if one.ready and not one.dismissed and not one.port]

    @property
    def webs(self):
        return [one for one in self.members if one.ready and not one.dismissed and one.port]

    @property
    def whole(self):
        return len(self.workers + self.webs) == len(self.members)

    def tend(self):
        with self._lock:
            self.leaving = [one for one in self.leaving if one.process.running]
            for place, member in enumerate(self.members):
                if not member.process.running:
                    # One that starts while PostgreSQL is away refuses to. One that was up must stay up.
                    if member.ready and not member.dismissed:
                        self.died.append(member.process.name)
                    self.members[place] = self._start(member.port)
                elif member.dismissed and not member.port:  # its successor does not wait for it to drain
                    self.leaving.append(member)
                    self.members[place] = self._start(None)
                elif not member.ready:
                    member.ready = _listens(member.port) if member.port else _said_ready(member.pid)

    def kill(self, member):
        with self._lock:
            member.dismissed = True
            member.process.kill()

    def terminate(self, member):
        with self._lock:
            member.dismissed = True
            member.process.ask_to_stop()


def _said_ready(pid):
    return bool(ledger.count(f"ready {pid}"))


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
