"""Flows that would harm their neighbours, for real workers."""

import asyncio
import ctypes
import os
import time

import bide
from tests.support.ledger import ledger


@bide.step
def held(gate: str) -> None:
    ledger.hold(gate)


@bide.flow(name="unruly_innocent")
def innocent(gate: str) -> str:
    held(gate)
    return "done"


@bide.flow(name="unruly_quick")
def quick() -> str:
    return "done"


@bide.step
def _crash(how: str) -> None:
    ledger.note("crashing")
    if how == "segfault":
        ctypes.string_at(0)
    os._exit(3)


@bide.flow(name="unruly_crash")
def crash(how: str) -> None:
    _crash(how)


@bide.step
def _keep_the_gil(seconds: int) -> int:
    ledger.note("computing")
    ctypes.PyDLL(None).sleep(seconds)
    return os.getpid()


@bide.flow(name="unruly_keep_the_gil")
def keep_the_gil(seconds: int) -> int:
    return _keep_the_gil(seconds)


@bide.step(timeout="5s")
def _timed() -> None:
    ledger.hold("timed")


@bide.step(timeout="5s")
async def _timed_async() -> None:
    await asyncio.to_thread(ledger.hold, "timed")


@bide.flow(name="unruly_timed")
def timed(is_async: bool) -> str:
    (_timed_async if is_async else _timed)()
    return "in time"


@bide.effect(name="unruly_payment")
def _pay(gate: str) -> str:
    ledger.hold(gate)
    return f"receipt of {gate}"


@bide.flow(name="unruly_pay")
def pay(gate: str) -> str:
    return _pay(gate)


@bide.flow(name="unruly_listen")
def listen(correlation: str) -> str:
    return bide.receive(correlation)


@bide.flow(name="unruly_listen_for_a_while")
def listen_for_a_while(correlation: str, seconds: float) -> str:
    return bide.receive(correlation, timeout=seconds)


@bide.flow(name="unruly_nap")
def nap(seconds: float) -> str:
    bide.sleep(seconds)
    return "rested"


@bide.flow(name="unruly_swallow")
def swallow() -> str:
    while True:
        try:
            return bide.receive("never")
        except:  # noqa: E722
            continue


@bide.flow(name="unruly_spin")
def spin() -> None:
    ledger.note("spinning")
    while True:
        time.sleep(0.01)
