"""The flows that real workers run in these tests."""

import os
import socket

import bide
from recovery.deadlines.registry import deadline
from recovery.models import Workspace
from tests.support.ledger import ledger


@bide.step
def note(entry: str) -> None:
    ledger.note(entry)


@bide.step
def held(gate: str) -> int:
    ledger.hold(gate)
    return os.getpid()


@bide.step
def held_in_this_worker() -> int:
    ledger.hold(f"holding in {os.getpgrp()}")
    return os.getpgrp()


@bide.flow
def hold_in_each_worker() -> int:
    pid = held_in_this_worker()
    note("resumed")
    return pid


@bide.effect
def held_payment() -> str:
    ledger.hold("paying")
    return "paid"


@bide.flow
def nap(seconds: float) -> str:
    bide.sleep(seconds)
    note("resumed")
    return "rested"


@bide.flow
def listen(correlation: str) -> str:
    payload = bide.receive(correlation)
    note("resumed")
    return payload


@bide.flow
def hold_then_go_on() -> int:
    pid = held("holding")
    note("resumed")
    return pid


@bide.flow
def hold_then_listen() -> str:
    held("holding")
    return listen("go")


@bide.effect
def connect_later() -> None:
    ledger.hold("paying")
    with socket.socket() as opened:
        ledger.note(f"timeout {opened.gettimeout()}")


@bide.flow
def pay_over_a_socket() -> None:
    connect_later()


@bide.flow
def pay_slowly() -> str:
    receipt = held_payment()
    note("resumed")
    return receipt


@bide.flow
def take_a_turn() -> None:
    held("holding")
    note("in")
    note("out")


@deadline("test.mark")
def MARK(key):
    if key == "broken":
        raise ValueError("a secret payload")
    # The row is this handler's own state: it tells a repeated fire from the first.
    if Workspace.objects.get_or_create(name=f"fired-{key}")[1]:
        return lambda: ledger.note(f"fired {key}")


@bide.flow
def hold_a_moment(n: int) -> None:
    held(f"holding {n}")


@bide.flow
def ask_both() -> str:
    def ask(title):
        return f"{title} {bide.ask(title, 'group:finance').outcome}"

    return bide.race(lambda: ask("A"), lambda: ask("B"), name="pick")


def _book(how: str) -> None:
    ledger.hold(f"booking {how}")
    ledger.note(f"booked {how}")


BOOKINGS = {
    "effect": bide.effect(name="book")(_book),
    "step": bide.step(name="book_in_a_step")(_book),
    "overrun effect": bide.effect(name="book_slowly", timeout="0.2s")(_book),
    "overrun step": bide.step(name="book_slowly_in_a_step", timeout="0.2s")(_book),
}


@bide.flow
def booking(how: str, depth: int) -> None:
    if depth:
        bide.child(booking, {"how": how, "depth": depth - 1})
    else:
        BOOKINGS[how](how)


@bide.flow
def compensated_booking(how: str, depth: int) -> None:
    bide.compensate(note, f"released {how}")
    booking(how, depth)
    bide.receive("departed")


@bide.flow
def called_back() -> None:
    bide.callback().wait()
