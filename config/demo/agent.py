"""A stand-in for an agent, with no model: it halves its offer each time that a reviewer rejects one."""

import bide


@bide.tool(risk="high", target="customers/{customer}", approvers="group:finance", secret=["iban"])
def pay_goodwill(customer: str, cents: int, iban: str, reason: str) -> str:
    return f"paid {cents} cents to {customer}"


@bide.flow
def goodwill(customer: str, cents: int = 8000) -> str:
    for _ in range(3):
        try:
            return pay_goodwill(customer, cents, "XX00 0000 0000 0000", "The parcel came a week late.")
        except bide.ToolRefused as refusal:
            if refusal.outcome != "rejected":
                return refusal.outcome
            cents //= 2
    return "rejected"
