"""The README's flow."""

from decimal import Decimal

import bide


@bide.step(retries=3)
def quote(order: str) -> Decimal:
    return Decimal("120.00")


@bide.effect
def pay(order: str, amount: Decimal) -> str:
    return f"paid {amount} for {order}"


@bide.flow
def refund(order: str) -> str:
    amount = quote(order)
    if amount > 100:
        answer = bide.ask(
            f"Refund {amount} for {order}?",
            to="group:finance",
            remind="1h",
            escalate={"4h": "group:managers"},
            timeout="1d",
        )
        if not answer.approved:
            return answer.outcome
    return pay(order, amount)
