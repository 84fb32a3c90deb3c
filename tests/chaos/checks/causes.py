"""Which faults may rightly cost a worker its claim. A neighbour's is among them only if the worker died."""

from tests.chaos.timings import SKEW

_STOP_A_WORKER = ("kill -9 a worker", "kill -9 every worker", "freeze", "a step segfaults", "hang")
# Each loses a connection, which can hide from a worker that its claim committed.
_CUT = ("cut", "crash PostgreSQL", "promote")
_OUTLAST_A_FIXED_CLAIM = ("make PostgreSQL read-only", "a step holds the GIL")


def stopped_a_worker(facts, began, ended, pids=None):
    return facts.faults_between(began - SKEW, ended + SKEW, *_STOP_A_WORKER, pids=pids)


def explains_a_lost_claim(facts, began, ended, pids=None):
    return facts.faults_between(began - SKEW, ended + SKEW, *_STOP_A_WORKER, *_CUT, pids=pids)


def explains_a_lost_fixed_claim(facts, began, ended):
    """One that nothing renews, as of a call to Teams or a launch's start."""
    return facts.faults_between(began - SKEW, ended + SKEW, *_STOP_A_WORKER, *_CUT, *_OUTLAST_A_FIXED_CLAIM)
