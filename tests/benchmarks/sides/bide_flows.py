import time
from datetime import UTC, datetime

import bide
from tests.benchmarks.sides import hang_in_effect, note_lateness

late = bide.step(note_lateness)
payment = bide.effect(hang_in_effect)


@bide.step
def empty(n: int) -> int:
    return n


@bide.step
def call_out(n: int) -> int:
    time.sleep(0.1)
    return n


@bide.flow
def three_steps(n: int) -> int:
    return empty(empty(empty(n)))


@bide.flow
def three_calls(n: int) -> int:
    return call_out(call_out(call_out(n)))


@bide.flow
def alarm(n: float) -> None:
    bide.sleep(datetime.fromtimestamp(n, UTC))
    late(n)


@bide.flow
def listen(n: int) -> None:
    late(bide.receive(f"go-{n}"))


@bide.flow
def park(n: int) -> None:
    bide.sleep("30 days")
    empty(n)


@bide.flow
def pay(n: int) -> None:
    payment()


@bide.flow
def wide(n: int) -> int:
    return sum(bide.map(call_out, range(n), concurrency=50))


@bide.flow
def steps(n: int) -> None:
    for turn in range(n):
        empty(turn)


@bide.flow
def turns(n: int) -> None:
    for turn in range(n):
        empty(turn)
        bide.sleep(0.001)


@bide.effect
def book(n: int) -> int:
    return n


@bide.flow
def approval(n: int) -> int | None:
    return book(n) if bide.ask(f"Pay invoice {n}?", to="group:finance") else None


@bide.flow
def booking(n: int) -> int:
    return book(empty(empty(n)))
