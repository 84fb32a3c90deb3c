"""Striking the faults that `plan.FAULTS` names. None is entered in the ledger unless it hit something."""

import random
import threading
import time
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import psycopg
import redis

from recovery.deadlines.broker import QUEUES
from tests.chaos import proxy
from tests.chaos.fleet import LEASE, TEAMS_CLAIM

_CALLS = {"a step": "quote", "an effect": "pay", "a Teams call": "teams", "a mail": "mail"}
_LAPSING = """SELECT FROM bide_run WHERE status = 'running' AND claim_expires_at < now()
    UNION ALL SELECT FROM bide_call WHERE claim_expires_at < now()"""


@dataclass(frozen=True)
class Struck:
    kind: str
    began: float
    ended: float
    pids: tuple  # of the processes that it hit, if it was aimed at any


def hits_a_process(kind):
    """Those that do are struck one after another. So are the others, at the same time."""
    return kind.startswith(("kill", "SIGTERM", "freeze", "deploy"))


class Faults:
    def __init__(self, cluster, fleet, cutter, ambush, clock, seed):
        self.cluster, self.fleet, self.ambush, self.clock = cluster, fleet, ambush, clock
        self.struck, self.deployed, self.chance = [], threading.Event(), random.Random(f"victims {seed}")
        self._ways = {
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
            "cut every connection": lambda: clock.until(cutter.cut_all),
            **{f"cut {at}": partial(clock.until, partial(cutter.cut_at, at)) for at in proxy.MOMENTS},
            "flush Redis": cluster.flush_redis,
            "restart Redis": cluster.restart_redis,
            "crash PostgreSQL": cluster.restart_postgres,
            "duplicate messages": lambda: clock.until(partial(self._intercept, copies=2)),
            "delay messages": lambda: clock.until(partial(self._intercept, copies=0)),
        }

    def strike(self, kind):
        began = time.time()
        hit = self._ways[kind]()
        began, pids = hit if hits_a_process(kind) else (began, ())
        self.struck.append(Struck(kind, began, time.time(), tuple(pids)))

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
        with self.ambush.laid(lambda passing: passing.about and passing.about == call.about) as again:
            time.sleep(TEAMS_CLAIM if what == "teams" else LEASE)
            self.clock.until(self._claims_have_lapsed, at_most=15)
            wait([again], 5 if what == "quote" else 0)
            self.cluster.thaw(worker.process)
            time.sleep(0.5)
        return began, [worker.pid]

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
