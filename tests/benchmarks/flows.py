import time
from datetime import datetime

import bide


@bide.step
def empty(n: int) -> int:
    return n


@bide.flow
def three_steps(n: int) -> int:
    return empty(empty(empty(n)))


@bide.step
def clock() -> float:
    return time.time()


@bide.flow
def alarm(at: datetime) -> float:
    """How many milliseconds after its time the next step began."""
    bide.sleep(at)
    return (clock() - at.timestamp()) * 1000


@bide.flow
def park() -> None:
    bide.sleep("30 days")
