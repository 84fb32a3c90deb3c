"""The two flows that the deploy changes, as they are before it."""

import bide
from tests.chaos.flows import charge, pay, quote


@bide.flow
def changed(job: str) -> dict:
    quote(job, "a")
    paid = pay(job)
    return {"heard": [bide.receive(job)], "paid": [paid, charge(job)]}


@bide.flow
def renamed(job: str) -> dict:
    return {"paid": [pay(job)], "heard": [bide.receive(job)]}
