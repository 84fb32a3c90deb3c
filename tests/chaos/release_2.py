"""The two flows that the deploy changes, as they are after it."""

import bide
from tests.chaos.flows import ask_provider, charge


@bide.step(retries=3, backoff="0.5s")
def screen(job: str, label: str) -> str:
    return ask_provider("quote", job, label)


@bide.effect(name="pay", backoff="0.5s")
def settle(job: str, label: str = "pay") -> str:
    return ask_provider("pay", job, label)


@bide.effect(backoff="0.5s")
def remit(job: str, label: str = "pay") -> str:
    return ask_provider("pay", job, label)


@bide.flow
def changed(job: str) -> dict:
    """It drops a step, adds two, and renames its effect with the old name pinned. Parked runs must go on."""
    screen(job, "b")
    paid, heard = settle(job), bide.receive(job)
    if bide.patched("screen again"):
        screen(job, "c")
    return {"heard": [heard], "paid": [paid, charge(job)]}


@bide.flow
def renamed(job: str) -> dict:
    """It renames its effect with nothing pinned. A run that has paid must block, and not pay again."""
    return {"paid": [remit(job)], "heard": [bide.receive(job)]}
