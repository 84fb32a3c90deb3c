"""Striking the faults that `plan.FAULTS` names. None is entered in the ledger unless it hit something."""

import os
import random
import signal
import threading
import time
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle

import psycopg
import redis

from recovery.deadlines.broker import QUEUES
from recovery.runners.remote.processes import is_running
from tests.chaos import plan, proxy
from tests.chaos.neighbours import Neighbours
from tests.chaos.timings import LEASE, READ_ONLY, SKEW, TEAMS_CLAIM
from tests.support.ledger import ledger

_CALLS = {"a step": "quote", "an effect": "pay", "a Teams call": "teams", "a mail": "mail"}
_NEIGHBOURS = {
    "a step segfaults": "segfault",
    "a step holds the GIL": "gil",
    "flows swallow their halts": "swallow",
    "a body spins": "spin",
    "a step leaves BEGIN open": "raw_begin",
    "steps time out with connections open": "timed_out",
    "a workspace's steps are slow": "slow",
    "a transaction stays open after a signal": "open_transaction",
    "100 receivers drip": "drip",
    "300 long polls": "long_polls",
    "500 runs queue behind a limit": "limit",
    "a history grows large": "large_history",
}
_LAPSING = """SELECT FROM bide_run WHERE status = 'running' AND claim_expires_at < now()
    UNION ALL SELECT FROM bide_call WHERE claim_expires_at < now()"""
_RUNNER = "SELECT l.identity FROM bide_launch l JOIN bide_run r ON r.id = l.run_id WHERE r.key = %s"


@dataclass(frozen=True)
class Struck:
    kind: str
    began: float
    ended: float
    pids: tuple = ()  # of the processes that it hit, if it was aimed at any
    seen: dict = field(default_factory=dict)  # what only the fault itself could see


class Faults:
    def __init__(self, storm):
        self.cluster, self.fleet, self.clock, self.proxy = (
            storm.cluster,
            storm.fleet,
            storm.clock,
            storm.proxy,
        )
        self.servers, self.client, self.bystanders = storm.servers, storm.client, storm.bystanders
        self.ambush, self.chance = storm.outside.ambush, random.Random(f"victims {storm.seed}")
        self.neighbours = Neighbours(self.cluster, self.fleet, self.bystanders, self.clock)
        self.struck, self.deployed, self._servers_turn = [], threading.Event(), threading.Lock()
        self._luck_of_runners = cycle([0.4, 0.6])  # without a checkpoint, and with one
        cluster, fleet, cutter, clock = self.cluster, self.fleet, self.proxy, self.clock
        # Each returns when it began and whom it hit.
        self._on_processes = {
            "deploy changed flows": self._deploy,
            "kill -9 every worker": lambda: self._each(fleet.kill, self._workers(3)),
            "kill -9 a web process": lambda: self._each(fleet.kill, self._a_web()),
            "SIGTERM a web process": lambda: self._each(fleet.terminate, self._a_web()),
            "SIGTERM a worker": lambda: self._each(fleet.terminate, [self.chance.choice(self._workers())]),
            "SIGTERM a worker during an effect": self._terminate_during_effect,
            **{f"kill -9 a worker during {name}": partial(self._kill, call) for name, call in _CALLS.items()},
            **{
                f"freeze a worker during {name}": partial(self._freeze, call) for name, call in _CALLS.items()
            },
            "set a worker's clock ahead": partial(self._skew, SKEW),
            "set a worker's clock back": partial(self._skew, -SKEW),
        }
        # Each may return a dictionary of what it saw.
        self._on_servers = {
            "cut every connection": lambda: clock.until(cutter.cut_all),
            **{f"cut {at}": partial(clock.until, partial(cutter.cut_at, at)) for at in proxy.MOMENTS},
            "hang every connection": lambda: clock.until(cutter.hang_all),
            "hang a connection at COMMIT": lambda: clock.until(cutter.hang_a_commit),
            "flush Redis": cluster.flush_redis,
            "restart Redis": cluster.restart_redis,
            "crash PostgreSQL": self.servers.crash,
            "promote the replica": self.servers.promote,
            "make PostgreSQL read-only": self._read_only,
            "duplicate messages": lambda: clock.until(partial(self._intercept, copies=2)),
            "delay messages": lambda: clock.until(partial(self._intercept, copies=0)),
            "kill -9 a runner": lambda: clock.until(self._kill_runner),
        }

    def strike(self, kind):
        ways = {
            plan.PROCESS: self._on_process,
            plan.SERVER: self._on_server,
            plan.NEIGHBOUR: self._by_neighbour,
        }
        ways[plan.FAULTS[kind].lane](kind)

    def _on_process(self, kind):
        began, pids = self._on_processes[kind]()
        self.struck.append(Struck(kind, began, time.time(), tuple(pids)))

    def _on_server(self, kind):
        with self._servers_turn:
            began = time.time()
            seen = self._on_servers[kind]()
            self.struck.append(Struck(kind, began, time.time(), seen=seen if isinstance(seen, dict) else {}))

    def _by_neighbour(self, kind):
        """Alone, and once every allowance has run out, so that nothing else can excuse the harm it does."""
        with self._servers_turn, self.proxy.sparing():
            self.clock.until(lambda: self.fleet.whole)
            self.clock.sleep(max(map(plan.excused_until, self.struck), default=0) - time.time())
            began = time.time()
            pids, seen = self.neighbours.strike(_NEIGHBOURS[kind])
            self.struck.append(Struck(kind, began, time.time(), tuple(pids), seen))

    def _workers(self, at_least=2):
        return self.clock.until(lambda: len(workers := self.fleet.workers) >= at_least and workers)

    def _a_web(self):
        self.clock.until(lambda: len(self.fleet.webs) == 2)
        return [self.chance.choice(self.fleet.webs)]

    def _each(self, act, members):
        began = time.time()
        for member in members:
            act(member)
        return began, [member.pid for member in members]

    def _deploy(self):
        old = self._workers(3)
        began, self.fleet.release = time.time(), 2
        for worker in old:
            self._workers()
            self.fleet.terminate(worker)
        self.clock.until(lambda: not set(old) & {*self.fleet.members, *self.fleet.leaving})
        self.deployed.set()
        return began, [worker.pid for worker in old]

    @contextmanager
    def _caught(self, what):
        """A worker whose call the stand-in has carried out and not yet answered."""
        while True:
            self._workers()
            with self.ambush.laid(lambda passing: passing.what == what) as caught:
                self.clock.until(caught.done)
                call = caught.result()
                for worker in self.fleet.workers:
                    if worker.pid == call.pid or (call.port and worker.talks_to(call.port)):
                        yield worker, call
                        return

    def _kill(self, what):
        with self._caught(what) as (worker, _):
            return self._each(self.fleet.kill, [worker])

    def _terminate_during_effect(self):
        with self._caught("pay") as (worker, _):
            hit = self._each(self.fleet.terminate, [worker])
            time.sleep(1.5)
        return hit

    def _freeze(self, what):
        with self._caught(what) as (worker, call):
            began = time.time()
            self.cluster.freeze(worker.process)
        # A step is taken over. Its second call is held too, so the thawed worker is the first to write.
        with (
            self.fleet.one_stopped(),
            self.ambush.laid(lambda passing: passing.about and passing.about == call.about) as again,
        ):
            time.sleep(TEAMS_CLAIM if what == "teams" else LEASE)
            self.clock.until(self._claims_have_lapsed, at_most=15)
            wait([again], 5 if what == "quote" else 0)
            self.cluster.thaw(worker.process)
            time.sleep(0.5)
        return began, [worker.pid]

    def _skew(self, seconds):
        """Replace a worker with one whose clock is off. That one stays until another fault ends it."""
        old = self.chance.choice(self._workers(3))
        earlier, self.fleet.next_skew = set(self.fleet.members), seconds
        hit = self._each(self.fleet.terminate, [old])
        self.clock.until(lambda: set(self.fleet.workers) - earlier)
        self.fleet.next_skew = 0
        return hit

    def _read_only(self):
        """Some calls return meanwhile, and some last until after it."""
        self.bystanders.play_long(LEASE, READ_ONLY + LEASE)
        with self.servers.read_only():
            over = time.time() + READ_ONLY
            self.clock.sleep(LEASE)
            start = {"flow": "steps", "input": {"job": "refused"}}
            said = [
                *self.client.statuses("POST", "/api/v1/runs", start),
                *self.client.statuses("GET", "/readyz"),
            ]
            self.clock.sleep(over - time.time())
        return {"replies other than 503": sum(status != 503 for status in said)}

    def _kill_runner(self):
        """Only the runner. Its command goes on, with nobody to record how it ends."""
        job = self.bystanders.play("launch", 4, next(self._luck_of_runners))

        def runner():
            return ledger.count(f"launched {job}") and self.cluster.sql(_RUNNER, job)[-1][0]

        identity = self.clock.until(runner, every=0.2, at_most=2 * LEASE)
        if identity and is_running(identity["pid"], identity["started"]):
            with suppress(ProcessLookupError):
                os.kill(identity["pid"], signal.SIGKILL)
                return {"runner of": job}
        return None

    def _claims_have_lapsed(self):
        time.sleep(0.3)
        with suppress(psycopg.OperationalError):
            return not self.cluster.sql(_LAPSING)

    def _intercept(self, copies):
        """Take messages as a worker would. Put `copies` of each back at once, and one some seconds later."""
        client, taken, over = self.cluster.redis_client(), [], time.monotonic() + 1
        while time.monotonic() < over and len(taken) < 10:
            if found := client.brpop(self.chance.sample(QUEUES, len(QUEUES)), 0.2):
                taken.append(found)
                if copies:
                    client.lpush(found[0], *[found[1]] * copies)

        def put_back():
            with suppress(redis.RedisError):
                for queue, message in taken:
                    client.lpush(queue, message)

        later = threading.Timer(self.chance.uniform(1, 2 * LEASE), put_back)
        later.daemon = True
        later.start()
        return taken
