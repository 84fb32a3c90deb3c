"""Signals, timers, branches, children, and a flow that never ends."""

import bide


@bide.flow
def await_payment(order: str = "A-17") -> str:
    try:
        payment = bide.receive(f"paid:{order}", timeout="30 days")
    except bide.TimedOut:
        return "unpaid"
    return f"paid with {payment}"


@bide.flow
def bake(cake: str = "sponge", seconds: int = 3) -> str:
    bide.sleep(seconds)
    return f"a {cake}"


@bide.flow
def party() -> str:
    cakes = bide.gather(
        lambda: bide.child(bake, {"cake": "sponge", "seconds": 2}),
        lambda: bide.child(bake, {"cake": "cheesecake", "seconds": 4}),
    )
    guest = bide.race(lambda: bide.receive("doorbell"), lambda: bide.sleep("10s"))
    return f"{' and '.join(cakes)} for {guest or 'nobody'}"


@bide.flow
def visitor_count(visitors: int = 0) -> int:
    bide.receive("visit")
    bide.start_over({"visitors": visitors + 1})
