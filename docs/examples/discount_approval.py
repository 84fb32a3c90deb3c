"""A discount needs a manager's approval, and a large one the approval of a second person too."""

from decimal import Decimal

from pydantic import BaseModel, Field

import bide

NEEDS_FINANCE = Decimal(5000)


class Terms(BaseModel):
    valid_days: int = Field(30, ge=1, le=90, title="Days for which the offer holds")


@bide.effect
def send_offer(customer: str, amount: Decimal, terms: Terms) -> str:
    return f"offered {customer} {amount} EUR off for {terms.valid_days} days"  # call your CRM here


@bide.flow
def approve_discount(customer: str, amount: Decimal) -> str:
    # The amount is in the title, which every replay compares with what the approver saw.
    question = f"Give {customer} {amount} EUR off?"
    manager: bide.Answer[Terms] = bide.ask(
        question,
        to="group:managers",
        form=Terms,
        remind="every 1d",
        escalate={"2d": "group:directors"},
        timeout="5d",
    )
    if not manager.approved:
        return manager.outcome  # "rejected" or "expired"
    if amount >= NEEDS_FINANCE:
        finance = bide.ask(f"Countersign: {question}", to="group:finance", exclude=manager, timeout="5d")
        if not finance.approved:
            return finance.outcome
    return send_offer(customer, amount, manager.values)
