"""A purchase that a manager, finance and an outside auditor approve in turn."""

from datetime import date
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field

import bide


class Share(BaseModel):
    cost_centre: Literal["Engineering", "Marketing", "Operations"] = Field(title="Cost centre")
    amount: Decimal = Field(gt=0, decimal_places=2, json_schema_extra={"currency": "EUR"})


class Booking(BaseModel):
    shares: list[Share] = Field(min_length=1, title="Budget lines")
    pay_by: date = Field(title="Pay by")
    capitalise: bool = Field(False, title="Record as a fixed asset")

    @property
    def total(self) -> Decimal:
        return sum((share.amount for share in self.shares), Decimal(0))


@bide.effect
def place_order(item: str, booking: Booking) -> str:
    return f"ordered {item} for {booking.total} EUR, to pay by {booking.pay_by}"


@bide.flow
def purchase(item: str, amount: Decimal, auditor: str = "auditor@example.com") -> str:
    if amount <= 0 or amount != round(amount, 2):  # no budget lines could add up to it
        raise ValueError("The amount must be above zero, in whole cents.")
    title = f"Buy {item} for {amount} EUR?"
    manager = bide.ask(
        title, to="group:managers", remind="every 4h", escalate={"1d": "group:finance"}, timeout="5d"
    )
    if not manager:
        return manager.outcome

    advice = "Split it over the budgets that will pay."
    while True:
        finance = bide.ask(
            f"Book {item} for {amount} EUR",
            to="group:finance",
            details=f"**{manager.by}** approved this purchase. {advice}",
            form=Booking,
            priority="high",
            due="1 day",
            remind=["4h", "every 1 day"],
            escalate={"2 days": "group:managers"},
            timeout="1 week",
            business_hours="Europe/Berlin",
        )
        if not finance:
            return finance.outcome
        # The form cannot know what the manager approved, so the flow compares the two.
        if finance.values.total == amount:
            break
        advice = f"The budget lines came to {finance.values.total} EUR. They must add up to {amount} EUR."

    lines = "\n".join(f"| {share.cost_centre} | {share.amount} |" for share in finance.values.shares)
    audit = bide.ask(
        f"Countersign: {title}",
        to=auditor,
        details=f"Approved by {manager.by} and {finance.by}.\n\n| Cost centre | EUR |\n|---|---|\n{lines}",
        remind="every 2 days",
        timeout="14d",
    )
    return place_order(item, finance.values) if audit else audit.outcome
