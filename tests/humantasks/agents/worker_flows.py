"""What the real workers run."""

import bide
from tests.humantasks.agents.scripted import FRAMEWORKS
from tests.support.ledger import ledger


@bide.tool(risk="high", target="orders/{order}", approvers="group:finance")
def agents_refund(order: str, cents: int) -> str:
    """Refund an order."""
    ledger.note(f"refund {order}")
    return f"refunded {cents}"


@bide.flow
def agents_support(framework: str) -> str:
    def script(heard):
        ledger.note(f"model {framework}")
        return f"Done: {heard[0]}" if heard else [("agents_refund", {"order": framework, "cents": 900})]

    return bide.run_agent(FRAMEWORKS[framework](script, [agents_refund]), "My parcel never came.")


@bide.tool(approvers="group:finance")
def agents_slow(gate: str) -> str:
    ledger.hold(gate)
    return "done"


@bide.flow
def agents_slow_call(gate: str) -> str:
    return agents_slow(gate)
