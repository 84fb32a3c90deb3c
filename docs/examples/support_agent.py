"""A support agent looks orders up by itself, but refunds only what a person has approved."""

from pydantic_ai import Agent

import bide

REFUNDS: list[tuple[str, int]] = []  # stands for your payment provider


def look_up_order(order: str) -> dict:
    """Find what was ordered, and what was paid for it."""
    return {"order": order, "item": "a desk lamp", "paid_cents": 4900}


@bide.tool(risk="high", target="orders/{order}", approvers="group:finance", approval_timeout="3 days")
def refund_order(order: str, cents: int) -> str:
    """Pay part or all of an order back to the customer."""
    REFUNDS.append((order, cents))
    return f"refunded {cents} cents"


# "test" is Pydantic AI's fake model, which calls each tool with made-up arguments. Name your own.
agent = Agent(
    "test",
    instructions="Settle the customer's complaint. Never refund more than they paid.",
    tools=[look_up_order, refund_order],
)


@bide.flow
def handle_complaint(complaint: str) -> str:
    return bide.run_agent(agent, complaint)
