import asyncio
import time

import bide


@bide.step
def nothing(number: int) -> int:
    return number


@bide.flow
def turns(size: int) -> None:
    for number in range(size):
        nothing(number)
        bide.sleep(0.001)


@bide.flow
async def async_turns(size: int) -> None:
    for number in range(size):
        await nothing.aio(number)
        await asyncio.sleep(0.001)


@bide.flow
def races(size: int) -> None:
    for _ in range(size):
        bide.race(lambda: bide.receive("never"), lambda: bide.sleep(0.001))


@bide.flow
def leaf() -> None:
    pass


@bide.flow
def children(size: int) -> None:
    bide.gather(*[lambda: bide.child(leaf)] * size)


@bide.flow
def answers(size: int) -> None:
    bide.gather(*[lambda: bide.ask("Go on?", "group:finance")] * size)


@bide.step
def half_a_second(number: int) -> int:
    time.sleep(0.5)
    return number


@bide.flow
def mapped() -> list[int]:
    return bide.map(half_a_second, range(200), concurrency=50)
