"""Innocent jobs that a fault starts, so that there is always somebody whom it could harm."""

import time
from itertools import count

from tests.chaos.plan import LONG, Job
from tests.chaos.timings import LEASE


class Bystanders:
    def __init__(self, play, provider, clock):
        self._play, self._provider, self._clock, self._numbers = play, provider, clock, count(1)

    def play(self, kind, seconds, luck=0.5):
        job = Job(f"{kind}-bystander{next(self._numbers)}", kind, seconds, pause=1, luck=luck)
        self._play(job)
        return job.key

    def play_short(self):
        """Work for each of the three queues."""
        for kind in ("steps", "timer", "notification"):
            self.play(kind, 2)

    def play_long(self, *durations):
        """Steps and effects that take this long. It returns once they are in flight."""
        kinds = LONG * (3 // len(durations))
        keys = {self.play(kind, seconds) for seconds in durations for kind in kinds}
        self._clock.until(
            lambda: keys <= {entry.job for entry in self._provider.entries}, every=0.2, at_most=4
        )

    def play_on(self, pid):
        """Start long steps and effects until this worker has one of each in flight."""
        while True:
            since = time.time() - LEASE / 2
            recent = [one.job for one in self._provider.entries if one.pid == pid and one.at > since]
            if not (missing := [kind for kind in LONG if not any(job.startswith(kind) for job in recent)]):
                return
            for kind in missing:
                self.play(kind, LEASE)
            self._clock.sleep(0.7)
