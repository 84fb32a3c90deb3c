"""Staff claim an expense on a form, with a receipt. Finance pays it, rejects it or sends it back."""

from decimal import Decimal

from pydantic import BaseModel, Field

import bide


class Expense(BaseModel):
    purpose: str = Field(max_length=200)
    amount: Decimal = Field(gt=0, decimal_places=2, json_schema_extra={"currency": "EUR"})
    receipt: bide.File = Field(description="A PDF or a photo.")


class Correction(BaseModel):
    reason: str = Field(title="What must be corrected?")


@bide.effect
def reimburse(person: str, amount: Decimal) -> None:
    """Call your payroll system here."""


@bide.flow(title="Expense claim", requesters="group:staff")
def claim_expense(expense: Expense) -> str:
    """Get back what you paid for the company."""
    claimant = bide.requester()
    while True:
        review = bide.ask(
            f"Pay {expense.amount} EUR for {expense.purpose}?",
            to="group:finance",
            attachments=[expense.receipt],
            outcomes={"approved": None, "send_back": Correction, "rejected": None},
            self_approval=False,
        )
        if review.approved:
            reimburse(claimant, expense.amount)
            return f"{expense.amount} EUR will come with your next salary."
        if review.outcome != "send_back":
            return f"Not paid. {review.comment}"
        # An instance in place of a model opens the form with its values filled in.
        reply = bide.ask(
            "Correct your claim", to=claimant, details=review.values.reason, outcomes={"resubmit": expense}
        )
        expense = reply.values
