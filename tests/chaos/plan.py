"""What the seed decides: the jobs and the faults, in order."""

import random
from collections import Counter
from dataclasses import dataclass
from itertools import count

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
    "changed": 1,
    "renamed": 1,
}

# Each fault's share. A plan with fewer faults than there are kinds takes them from the top.
FAULTS = {
    "deploy changed flows": 0,  # always once
    "kill -9 a worker during an effect": 4,
    "freeze a worker during a step": 3,
    "freeze a worker during an effect": 3,
    "cut every connection": 10,
    "cut just before COMMIT": 16,
    "cut just after COMMIT": 24,
    "cut just after a lone write": 16,
    "cut during a read": 24,
    "flush Redis": 16,
    "restart Redis": 8,
    "crash PostgreSQL": 6,
    "duplicate messages": 20,
    "delay messages": 20,
    "kill -9 a web process": 3,
    "SIGTERM a worker during an effect": 3,
    "SIGTERM a worker": 2,
    "SIGTERM a web process": 1,
    "kill -9 a worker during a step": 2,
    "kill -9 a worker during a Teams call": 2,
    "kill -9 a worker during a mail": 1,
    "kill -9 every worker": 0,
    "freeze a worker during a Teams call": 1,
    "freeze a worker during a mail": 1,
}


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


def faults(seed, number):
    chance = random.Random(f"faults {seed}")
    plan = list(FAULTS)[:number]
    plan += chance.choices(list(FAULTS), list(FAULTS.values()), k=number - len(plan))
    deploy, rest = plan[:1], plan[1:]
    chance.shuffle(rest)
    return rest[: number // 2] + deploy + rest[number // 2 :]
