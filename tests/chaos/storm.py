"""One chaos run: play jobs and strike faults together, let everything settle, and gather the evidence."""

import sys
import threading
import time
import traceback
from contextlib import suppress

from sync.repositories import add_repository
from tests.chaos import operator, plan
from tests.chaos.bystanders import Bystanders
from tests.chaos.client import Client
from tests.chaos.clock import Stopped
from tests.chaos.faults import Faults
from tests.chaos.fleet import Fleet
from tests.chaos.onlooker import Onlooker
from tests.chaos.scripts import Script
from tests.recovery.transfers.world import World
from tests.support.api import person

JOBS_A_SECOND = 6
MOST_QUEUED = 30  # beyond it jobs come more slowly, so that a slow machine is not buried
STALLED_SECONDS = 75  # over twice the watch's longest backoff
QUIET_SECONDS = 3


class Storm:
    def __init__(self, cluster, servers, outside, proxy, jobs, clock, seed):
        self.cluster, self.servers, self.outside, self.proxy = cluster, servers, outside, proxy
        self.jobs, self.clock, self.seed = jobs, clock, seed
        self.fleet = Fleet(cluster, outside.environment | {"DATABASE_URL": proxy.url}, servers.redis_over_tls)
        World(outside.teams)  # sam starts runs, and ann has the bot
        keys = {
            name: person(name, groups=["finance"] * (name != "sam")).key for name in ("sam", "ann", "bob")
        }
        keys[operator.NAME] = person(operator.NAME, "admin").key
        self.repository = add_repository("default", "handbook", str(outside.origin.path)).id
        self.client, self.onlooker = Client(self.fleet.urls, keys, clock), Onlooker(cluster, clock)
        self.operator = operator.Operator(self.client, outside, self.fleet)
        self.bystanders = Bystanders(self._play, outside.provider, clock)
        self.faults = Faults(self)
        self.planned, self.users, self.mishaps, self.quiet, self._threads = [], [], [], False, []
        self._reviewed = frozenset()

    def run(self, runs, planned):
        self.planned = planned
        try:
            self._aside(self._repeat, self.fleet.tend, 0.2)
            self.clock.until(lambda: self.fleet.whole)
            self._aside(self._repeat, self.onlooker.look, 0.25)
            self._aside(self._repeat, self._review, 1)
            self._rage(runs)
            self.proxy.lift_traps()
            for job in plan.one_of_each("last"):
                self._play(job)
            self._settle()
        except Stopped:
            self.mishaps.append(f"The run was cut short after {self.clock.elapsed:.0f} s.")
        finally:
            if not self.quiet:
                self.fleet.log_stacks()
            self.clock.stop()
            for thread in self._threads:
                thread.join(30)

    def _aside(self, work, *arguments):
        def guarded():
            try:
                with suppress(Stopped):
                    work(*arguments)
            except Exception:
                self.mishaps.append(traceback.format_exc())

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        self._threads.append(thread)
        return thread

    def _repeat(self, work, every):
        while True:
            work()
            self.clock.sleep(every)

    def _review(self):
        """The operator asks Bide only while the onlooker sees news, or the database would never be quiet."""
        if (actions := self.onlooker.open_actions) != self._reviewed or not self.operator.idle:
            self.operator.look()
            self._reviewed = actions

    def _play(self, job):
        self.jobs[job.key] = job
        script = Script(job, self.client, self.onlooker, self.outside, self.repository, self.faults.deployed)
        self.users.append(self._aside(script.play))

    def _rage(self, runs):
        lanes = [self._aside(self._strike, runs, servers) for servers in (True, False)]
        for job in plan.one_of_each("first"):
            self._play(job)
        for job in plan.jobs(self.seed):
            if len(self.jobs) >= runs and not any(lane.is_alive() for lane in lanes):
                return
            self._play(job)
            pause = (1 if len(self.jobs) < runs else 3) / JOBS_A_SECOND  # the rest are only bait for faults
            self.clock.sleep(1 if self.onlooker.queued > MOST_QUEUED else pause)
            if len(self.jobs) % 200 == 0:
                self._say(f"{len(self.jobs):,} jobs, {len(self.faults.struck)} faults")

    def _strike(self, runs, on_servers):
        """Faults are spread evenly over the jobs."""
        lane = [kind for kind in self.planned if (plan.FAULTS[kind].lane == plan.SERVER) == on_servers]
        for place, kind in enumerate(lane):
            while len(self.jobs) < runs * place / len(lane):
                self.clock.sleep(0.1)
            self.faults.strike(kind)
            self.clock.sleep(0.3)

    def _settle(self):
        """Wait until nothing is left to do, or nothing has ended for a long time."""
        self._say("the faults are over")
        self.clock.until(lambda: self.fleet.whole)
        finished, since = -1, 0
        while finished < self.onlooker.finished or self.clock.elapsed - since < STALLED_SECONDS:
            if finished < self.onlooker.finished:
                finished, since = self.onlooker.finished, self.clock.elapsed
            self.clock.sleep(0.5)
            busy = self.onlooker.due or self.fleet.leaving or any(user.is_alive() for user in self.users)
            busy = busy or self._reviewed != self.onlooker.open_actions or not self.operator.idle
            if not busy and time.monotonic() - self.proxy.last_heard > QUIET_SECONDS:
                self.quiet = True
                return
        users = sum(user.is_alive() for user in self.users)
        self._say(f"{users} users are busy, and the last statement began {self.proxy.last_words}")
        self._say(
            str(self.cluster.sql("SELECT state, query FROM pg_stat_activity WHERE xact_start IS NOT NULL"))
        )

    def _say(self, news):
        print(f"{self.clock.elapsed:4.0f} s  {news}", file=sys.stderr, flush=True)
