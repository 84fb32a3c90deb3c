"""The faults of a noisy neighbour. Each returns what it saw, and lasts until its runs have come to rest."""

import socket
import time
from contextlib import ExitStack, closing
from itertools import count

from django.db import connection, transaction

import bide
from tests.chaos import neighbour_flows as flows
from tests.chaos.drip import DrippingReceivers
from tests.chaos.neighbour_flows import NOISY
from tests.chaos.timings import BODY_TIMEOUT, HOLD, LEASE, TRANSACTION_OPEN
from tests.support.api import person
from tests.support.ledger import ledger

THREADS = 24  # of the whole fleet
POLLS = 300
_STATUSES = "SELECT status FROM bide_run WHERE workspace_id = %s AND starts_with(key, %s)"
_SESSIONS = "SELECT FROM pg_stat_activity WHERE application_name = %s"
_UNSENT = "SELECT FROM engagement_outbox WHERE workspace_id = %s AND state <> 'sent'"


class Neighbours:
    def __init__(self, cluster, fleet, bystanders, clock):
        self.cluster, self.fleet, self.bystanders, self.clock = cluster, fleet, bystanders, clock
        self._key, self._numbers, self.job = person("nick", workspace=NOISY).key, count(1), ""

    def strike(self, way):
        """Its job names the runs that it starts, and their gate in the ledger."""
        self.job = f"{way}-{next(self._numbers)}"
        self.bystanders.play_short()
        with closing(connection):  # PostgreSQL may crash before it is used again
            seen = getattr(self, way)() or {}
        self._reach("succeeded", "failed", "blocked")
        self.clock.until(lambda: self.fleet.whole)
        return self._harmed(), seen | {"job": self.job}

    def segfault(self):
        self._start_among_bystanders(flows.segfault)

    def gil(self):
        with self.fleet.one_stopped():
            self._start_among_bystanders(flows.gil)
            self._reach("succeeded", "blocked")

    def swallow(self):
        self._start(flows.swallow, 2 * THREADS)
        self._hold(LEASE)

    def spin(self):
        workers = self.fleet.workers
        self._start(flows.spin)
        self._reach("blocked")
        self.clock.until(lambda: set(workers) - set(self.fleet.members), at_most=BODY_TIMEOUT)

    def raw_begin(self):
        self._start(flows.raw_begin, THREADS)

    def timed_out(self):
        self._start(flows.timed_out, 4)
        self._reach("failed")
        self.clock.until(lambda: not self.cluster.sql(_SESSIONS, self.job), every=0.3, at_most=LEASE)
        kept = len(self.cluster.sql(_SESSIONS, self.job))
        ledger.release(self.job)
        return {"connections kept": kept}

    def slow(self):
        self._start(flows.slow, THREADS + 6)
        self._hold()
        ledger.release(self.job)

    def open_transaction(self):
        """It locks runs that are in a step, and parked runs whose timeouts fall due meanwhile."""
        self.bystanders.play_long(HOLD)
        names = [f"{self.job} {number}" for number in range(11)]
        self._start_each(flows.listen_while_busy, [{"correlation": name} for name in names[:3]])
        self.clock.until(lambda: ledger.count(self.job) >= 3)
        self._start_each(flows.listen, [{"correlation": name, "seconds": 4} for name in names[3:]])
        self.clock.until(lambda: self._statuses().count("waiting") == 8, every=0.2, at_most=3)
        with transaction.atomic():
            for name in names:
                bide.signal(name, "heard", workspace=NOISY)
            self._hold(TRANSACTION_OPEN)
        ledger.release(self.job)

    def drip(self):
        with DrippingReceivers(100) as receivers:
            self._start(flows.hooks, urls=receivers.urls)
            self.clock.until(lambda: receivers.stalled)
            self._hold()
            receivers.released.set()
            self.clock.until(lambda: not self.cluster.sql(_UNSENT, NOISY), every=0.5, at_most=60)
            return {"webhooks unsent": len(self.cluster.sql(_UNSENT, NOISY))}

    def long_polls(self):
        """Half of the clients go away. The others must hear of the run's end."""
        [run] = self._start(flows.listen, correlation=self.job)
        port, redis = self.fleet.ports[0], self.cluster.redis_client()
        request = f"GET /api/v1/runs/{run.id}?wait=60 HTTP/1.0\r\nHost: 127.0.0.1:{port}\r\n"
        before, polls = len(redis.client_list()), []
        with ExitStack() as stack:
            for _ in range(POLLS):
                polls.append(stack.enter_context(socket.create_connection(("127.0.0.1", port), 90)))
                polls[-1].sendall(f"{request}Authorization: Bearer {self._key}\r\n\r\n".encode())
                time.sleep(0.02)
            self._hold(HOLD - 0.02 * POLLS)
            added = len(redis.client_list()) - before
            for poll in polls[::2]:
                poll.close()
            bide.signal(self.job, "heard", workspace=NOISY)
            replies = [stack.enter_context(poll.makefile("rb")).read() for poll in polls[1::2]]
        return {
            "Redis clients added": added,
            "polls unanswered": sum(b'"heard"' not in one for one in replies),
        }

    def limit(self):
        self._start(flows.limited, waits=True)
        self._reach("waiting")
        self._start(flows.limited, 500)
        self._hold(LEASE)
        bide.signal(self.job, workspace=NOISY)

    def large_history(self):
        self._start(flows.large_history, results=60)

    def _start(self, flow, number=1, **input):
        return self._start_each(flow, [input] * number)

    def _start_each(self, flow, inputs):
        keys = [f"{self.job} {next(self._numbers)}" for _ in inputs]
        return bide.start_many(flow, [{"job": self.job, **one} for one in inputs], keys=keys, workspace=NOISY)

    def _start_among_bystanders(self, flow):
        self._start(flow)
        self.bystanders.play_on(self.clock.until(self._harmed, every=0.2)[0])
        ledger.release(self.job)

    def _harmed(self):
        """The processes in which its step or body began."""
        return [int(entry.split()[2]) for entry in ledger.entries if entry.startswith(f"harms {self.job} ")]

    def _hold(self, seconds=HOLD):
        over = time.monotonic() + seconds
        self.clock.sleep(1)
        while (left := over - time.monotonic()) > 0:
            self.bystanders.play_short()
            self.clock.sleep(min(left, LEASE))

    def _statuses(self):
        return [status for (status,) in self.cluster.sql(_STATUSES, NOISY, f"{self.job} ")]

    def _reach(self, *statuses):
        """Gives up in the end, and leaves it to the checker to say what became of them."""
        self.clock.until(lambda: set(self._statuses()) <= set(statuses), every=0.4, at_most=120)
