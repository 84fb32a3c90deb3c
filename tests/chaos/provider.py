"""A stand-in for a payment provider. It never merges two requests, so a repeat shows in its ledger."""

import threading
import time
from dataclasses import dataclass

from tests.chaos.ambush import Passing
from tests.support.receiver import HANG_UP, Receiver, Reply

DECLINES_BELOW = 0.08  # a job's luck under which each first request is refused
HANGS_UP_ABOVE = 0.96  # and over which it is carried out but never answered


@dataclass(frozen=True)
class Entry:
    what: str  # quote, pay, charge, or find, which is a charge's check
    job: str
    label: str
    pid: int
    at: float
    receipt: str | None  # None: it was refused, or not found
    hung_up: bool


def label_of(effect, input):
    """What the provider knows an effect by, given its name and its run's input."""
    return effect if effect in ("charge", "refund", "tip") else input.get("label", "pay")


class Provider(Receiver):
    def __init__(self, ambush, jobs):
        super().__init__()
        self.entries = []
        self._ambush, self._jobs, self._lock, self._by_call = ambush, jobs, threading.Lock(), {}

    def answer(self, request):
        entry = self._enter(request.path[1:], **request.json)
        if entry.receipt is None:
            return Reply(404 if entry.what == "find" else 429)
        if entry.hung_up:
            return HANG_UP
        if entry.what != "find":
            self._ambush.pass_by(Passing(entry.what, entry.pid, about=(entry.job, entry.label)))
        seconds = {"slow": 0.3, "long": self._jobs[entry.job].seconds}
        time.sleep(seconds.get(entry.label.split()[0], 0.03))
        return Reply(json=entry.receipt)

    def receipt_of(self, job, label):
        return next((entry.receipt for entry in self._by_call.get((job, label), []) if entry.receipt), None)

    def _enter(self, what, job, label, pid):
        luck = self._jobs[job].luck
        with self._lock:
            earlier = self._by_call.setdefault((job, label), [])
            receipt = f"{what} {len(self.entries)}"
            if what == "find":
                receipt = self.receipt_of(job, label)
            elif luck < DECLINES_BELOW and not earlier:
                receipt = None
            hung_up = luck > HANGS_UP_ABOVE and not earlier and what != "find"
            entry = Entry(what, job, label, pid, time.time(), receipt, hung_up)
            earlier.append(entry)
            self.entries.append(entry)
        return entry
