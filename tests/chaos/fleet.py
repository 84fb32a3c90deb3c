"""Three workers and two web processes. Any that ends is replaced, as a supervisor would."""

import math
import os
import signal
import socket
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from bide._local.processes import Process, free_port
from tests.chaos.timings import BODY_TIMEOUT, LEASE, TEAMS_CLAIM
from tests.support.ledger import ledger

_SETTINGS = {
    "BIDE_LEASE": f"{LEASE}s",
    "BIDE_BODY_TIMEOUT": f"{BODY_TIMEOUT}s",
    "BIDE_DEPLOY_GRACE": "4s",
    "BIDE_TEAMS_CLAIM": f"{TEAMS_CLAIM}s",
    "BIDE_TEAMS_TIMEOUT": f"{TEAMS_CLAIM // 2}s",
    "BIDE_SEND_BACKOFF": "1s",
    "BIDE_SEND_BACKOFF_CAP": "4s",
}


class Death(NamedTuple):
    name: str
    pid: int
    status: int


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
    """Every other process reaches Redis over TLS."""

    def __init__(self, cluster, environment, redis_over_tls):
        self.cluster, self.release, self.ports = cluster, 1, [free_port(), free_port()]
        self.urls = [f"http://127.0.0.1:{port}" for port in self.ports]
        self._environment = environment | _SETTINGS | {"BIDE_URL": self.urls[0]}
        self._lock = threading.RLock()
        self.leaving, self.died = [], []
        self.next_skew, self.skews = 0, {}  # how far off the next worker's clock is, and that of each pid
        self.stopped_until = 0  # when a worker was last unable to run
        self._redis_urls = [redis_over_tls, cluster.redis.url]
        self.members = [self._start(*slot) for slot in enumerate((None, None, None, *self.ports))]

    def _start(self, place, port):
        name, *command = ("worker", "celery", "-A", "config", "worker", "-Q", "timers,runs,io,far")
        if port:
            name, *command = (
                "web",
                "uvicorn",
                "config.asgi:application",
                f"--port={port}",
                "--no-access-log",
            )
        skew = 0 if port else self.next_skew
        process = self.cluster.spawn(
            name,
            *command,
            BIDE_FLOWS=f"tests.chaos.release_{self.release},tests.chaos.neighbour_flows",
            REDIS_URL=self._redis_urls[place % 2],
            CHAOS_SKEW=skew,
            **self._environment,
        )
        self.skews[process.pid] = skew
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
                        self.died.append(Death(member.process.name, member.pid, member.process.status))
                    self.members[place] = self._start(place, member.port)
                elif member.dismissed and not member.port:  # its successor does not wait for it to drain
                    self.leaving.append(member)
                    self.members[place] = self._start(place, None)
                elif not member.ready:
                    member.ready = _listens(member.port) if member.port else _said_ready(member.pid)

    @contextmanager
    def one_stopped(self):
        self.stopped_until = math.inf
        try:
            yield
        finally:
            self.stopped_until = time.time()

    def log_stacks(self):
        """Celery writes each thread's stack at SIGUSR1."""
        for worker in [*self.workers, *self.leaving]:
            with suppress(ProcessLookupError):
                os.kill(worker.pid, signal.SIGUSR1)
        time.sleep(1)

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
