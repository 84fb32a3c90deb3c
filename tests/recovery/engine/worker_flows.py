import asyncio
import time

import bide
from recovery.models import Workspace
from tests.support.ledger import ledger


@bide.step
def _item(number: int) -> int:
    bide.heartbeat(number)
    ledger.hold("slow") if number % 2 else ledger.note("quick")
    return number


@bide.flow(name="engine_map")
def mapped(size: int) -> list[int]:
    return bide.map(_item, range(size), concurrency=size)


@bide.transaction
def _book() -> None:
    Workspace.objects.create(name=f"entry-{Workspace.objects.count()}")
    ledger.hold("booking")


@bide.flow(name="engine_book")
def book() -> None:
    _book()


@bide.step
def _beating() -> None:
    ledger.note("began")
    try:
        while True:
            bide.heartbeat()
            time.sleep(0.05)
    except bide.Cancelled:
        ledger.note("stopped")


@bide.step
async def _sleeping() -> None:
    ledger.note("began")
    try:
        await asyncio.sleep(600)
    finally:
        ledger.note("stopped")


@bide.flow(name="engine_long")
def long(is_async: bool) -> None:
    (_sleeping if is_async else _beating)()


@bide.step
def _one() -> int:
    return 1


@bide.flow(name="engine_turns")
def turns(count: int) -> int:
    ledger.note("pass")
    return sum(_one() + (bide.sleep(0.001) or 0) for _ in range(count))


@bide.step(queue="gpu")
def _render() -> str:
    resumed = bide.last_heartbeat()
    bide.heartbeat("half")
    ledger.hold("render")
    return resumed or "whole"


@bide.effect(queue="gpu")
def _publish() -> None:
    ledger.hold("publish")


@bide.flow(name="engine_queued")
def queued() -> list:
    return bide.gather(_render, _publish)


@bide.step(queue="gpu")
def _stubborn() -> None:
    try:
        _beating()
    finally:
        ledger.hold("cleaning")


@bide.step
def _undo() -> None:
    ledger.note("undone")


@bide.flow(name="engine_queued_long")
def queued_long() -> None:
    bide.compensate(_undo)
    _stubborn()
