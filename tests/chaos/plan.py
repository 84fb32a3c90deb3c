"""What the seed decides: the jobs and the faults, in order."""

import random
import re
from collections import Counter
from dataclasses import dataclass
from itertools import count, cycle, islice
from typing import NamedTuple

from tests.chaos.timings import LEASE

# How many of each kind are in one shuffled deck. `scripts.py` says what a user does for each.
DECK = {
    "steps": 12,
    "effects": 10,
    "timer": 8,
    "signals": 6,
    "signal_or_timeout": 3,
    "race": 2,
    "two_answers": 3,
    "answer_or_timeout": 3,
    "answer_or_cancel": 2,
    "tool": 3,
    "notification": 3,
    "transfer": 3,
    "launch": 1,
    "sync": 1,
    "children": 2,
    "cancel": 2,
    "parallel": 3,
    "awaiting": 3,
    "turns": 1,
    "changed": 1,
    "renamed": 1,
}
LONG = ("long_step", "long_effect")  # only a fault starts these, as its bystanders


class Fault(NamedTuple):
    share: int  # of those that are drawn once every kind is in the plan
    lane: str  # a lane's faults come one after another. The two lanes overlap, but not with a neighbour.
    delays: str = ""  # why it may delay everyone, if it may


PROCESS, SERVER, NEIGHBOUR = "process", "server", "neighbour"
SETBACK = "for a lease after it"  # messages or locks went with it
OUTAGE = "for a lease after it, and as long again as it lasted"  # work piled up meanwhile
HANG = "for three leases"  # each connection is found out only when it is next used

# A plan with fewer faults than there are kinds takes them from the top.
FAULTS = {
    "deploy changed flows": Fault(0, PROCESS, SETBACK),  # always once
    "kill -9 a worker during an effect": Fault(4, PROCESS, SETBACK),
    "freeze a worker during a step": Fault(3, PROCESS, SETBACK),
    "freeze a worker during an effect": Fault(3, PROCESS, SETBACK),
    "cut every connection": Fault(10, SERVER),
    "cut just before COMMIT": Fault(16, SERVER),
    "cut just after COMMIT": Fault(24, SERVER),
    "cut just after a lone write": Fault(16, SERVER),
    "cut during a read": Fault(24, SERVER),
    "flush Redis": Fault(14, SERVER, SETBACK),
    "restart Redis": Fault(8, SERVER, OUTAGE),
    "crash PostgreSQL": Fault(4, SERVER, OUTAGE),
    "duplicate messages": Fault(18, SERVER),
    "delay messages": Fault(18, SERVER, SETBACK),
    "promote the replica": Fault(4, SERVER, OUTAGE),
    "hang every connection": Fault(2, SERVER, HANG),
    "kill -9 a runner": Fault(4, SERVER),
    "a step leaves BEGIN open": Fault(0, NEIGHBOUR),
    "hang a connection at COMMIT": Fault(4, SERVER, SETBACK),
    "make PostgreSQL read-only": Fault(0, SERVER, OUTAGE),
    "set a worker's clock ahead": Fault(1, PROCESS, SETBACK),
    "set a worker's clock back": Fault(1, PROCESS, SETBACK),
    "kill -9 a web process": Fault(3, PROCESS, SETBACK),
    "SIGTERM a worker during an effect": Fault(3, PROCESS, SETBACK),
    "SIGTERM a worker": Fault(1, PROCESS, SETBACK),
    "SIGTERM a web process": Fault(1, PROCESS, SETBACK),
    "kill -9 a worker during a step": Fault(2, PROCESS, SETBACK),
    "kill -9 a worker during a Teams call": Fault(2, PROCESS, SETBACK),
    "kill -9 a worker during a mail": Fault(1, PROCESS, SETBACK),
    "kill -9 every worker": Fault(0, PROCESS, OUTAGE),
    "freeze a worker during a Teams call": Fault(1, PROCESS, SETBACK),
    "freeze a worker during a mail": Fault(1, PROCESS, SETBACK),
    # These two stop a whole process, with whatever it holds.
    "a step segfaults": Fault(0, NEIGHBOUR, SETBACK),
    "a step holds the GIL": Fault(0, NEIGHBOUR, SETBACK),
    "flows swallow their halts": Fault(0, NEIGHBOUR),
    "a body spins": Fault(0, NEIGHBOUR),
    "steps time out with connections open": Fault(0, NEIGHBOUR),
    "a workspace's steps are slow": Fault(0, NEIGHBOUR),
    "a transaction stays open after a signal": Fault(0, NEIGHBOUR),
    "100 receivers drip": Fault(0, NEIGHBOUR),
    "300 long polls": Fault(0, NEIGHBOUR),
    "500 runs queue behind a limit": Fault(0, NEIGHBOUR),
    "a history grows large": Fault(0, NEIGHBOUR),
}


def excused_until(struck):
    """From a fault's start until then, nobody's delay counts."""
    lasted = struck.ended - struck.began
    after = {"": -lasted, SETBACK: LEASE, OUTAGE: LEASE + lasted, HANG: 3 * LEASE}
    return struck.ended + after[FAULTS[struck.kind].delays]


@dataclass(frozen=True)
class Job:
    key: str
    kind: str
    seconds: float  # of its timer or timeout
    pause: float  # before its user acts
    luck: float  # from 0 to 1: it decides who says yes, and when the provider misbehaves


def _job(chance, key, kind):
    return Job(key, kind, round(chance.uniform(1, 4), 3), chance.uniform(0, 2), chance.random())


def jobs(seed):
    """Without end, since jobs keep coming until the last fault has struck."""
    chance, numbers = random.Random(f"jobs {seed}"), count(1)
    while True:
        deck = list(Counter(DECK).elements())
        chance.shuffle(deck)
        yield from (_job(chance, f"{kind}-{next(numbers)}", kind) for kind in deck)


def one_of_each(name):
    """Jobs whose users say yes, and whose provider behaves."""
    return [Job(f"{kind}-{name}", kind, 2, 1.8, 0.5) for kind in DECK]


def matching(pattern):
    return [kind for kind in list(FAULTS)[1:] if re.search(pattern, kind)]


def faults(seed, number, only=""):
    """With `only`, the kinds whose names match it take turns, beside the deploy."""
    chance = random.Random(f"faults {seed}")
    plan = list(FAULTS)[:number]
    plan += chance.choices(list(FAULTS), [fault.share for fault in FAULTS.values()], k=number - len(plan))
    if only:
        plan[1:] = islice(cycle(matching(only)), number - 1)
    deploy, rest = plan[:1], plan[1:]
    chance.shuffle(rest)
    return rest[: number // 2] + deploy + rest[number // 2 :]
