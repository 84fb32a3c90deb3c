"""The flows of the noisy workspace. Each does something that must harm no run but its own."""

import ctypes
import os
import resource
import time

from django.db import connection

import bide
from tests.chaos.timings import GIL_HELD
from tests.support.ledger import ledger

NOISY = "noisy"
BIG = 900_000


def worker_pid():
    """Also in a process that the worker forked. Each worker leads a session."""
    return os.getsid(0)


def noisy(**options):
    """Flows share one registry with those of every other test, so these carry a prefix."""
    return lambda function: bide.flow(name=f"{NOISY}_{function.__name__}", **options)(function)


def _wait_for_bystanders(job):
    ledger.note(f"harms {job} {os.getpid()}")
    ledger.hold(job)


@bide.step(retries=0)
def crash(job: str) -> None:
    _wait_for_bystanders(job)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


@noisy()
def segfault(job: str) -> None:
    crash(job)


@bide.step(retries=0)
def keep_gil(job: str) -> None:
    _wait_for_bystanders(job)
    ctypes.PyDLL(None).sleep(GIL_HELD)


@noisy()
def gil(job: str) -> None:
    keep_gil(job)


@noisy()
def swallow(job: str) -> None:
    while True:
        try:
            bide.receive(job)
        except:  # noqa: E722
            time.sleep(0.2)


@noisy()
def spin(job: str) -> None:
    ledger.note(f"harms {job} {os.getpid()}")
    while True:
        pass


@bide.step(retries=0)
def begin() -> None:
    connection.cursor().execute("BEGIN")


@noisy()
def raw_begin(job: str) -> None:
    begin()


@bide.step(timeout="0.5s", retries=4, backoff="0.1s")
def overrun(job: str) -> None:
    connection.cursor().execute("SELECT set_config('application_name', %s, false)", [job])
    ledger.hold(job)


@noisy()
def timed_out(job: str) -> None:
    overrun(job)


@bide.step(retries=0)
def dawdle(job: str) -> None:
    ledger.hold(job)


@noisy()
def slow(job: str) -> None:
    dawdle(job)


@noisy()
def listen(job: str, correlation: str, seconds: float | None = None) -> str:
    try:
        return bide.receive(correlation, timeout=seconds)
    except bide.TimedOut:
        return "nothing"


@noisy()
def listen_while_busy(job: str, correlation: str) -> str:
    return bide.gather(lambda: bide.receive(correlation), lambda: dawdle(job))[0]


@noisy()
def hooks(job: str, urls: list[str]) -> None:
    bide.notify([f"webhook:{url}" for url in urls], job)


@noisy(limit=bide.Limit(concurrency=1, per="job", keep=True))
def limited(job: str, waits: bool = False) -> None:
    if waits:
        bide.receive(job)


@bide.step
def big(number: int) -> str:
    return str(number % 10) * BIG


@noisy()
def large_history(job: str, results: int) -> None:
    for number in range(results):
        assert big(number) == str(number % 10) * BIG
    for _ in range(3):
        bide.sleep(0.5)
