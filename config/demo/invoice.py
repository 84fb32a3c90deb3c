"""An invoice from request to payment: sent back, corrected, approved and countersigned."""

from datetime import date
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field

import bide


class Invoice(BaseModel):
    supplier: str = Field(max_length=200)
    number: str = Field(max_length=50, title="Invoice number")
    amount: Decimal = Field(gt=0, decimal_places=2, json_schema_extra={"currency": "EUR"})
    pay_by: date = Field(ge=date(2000, 1, 1), lt=date(2100, 1, 1), title="Pay by")
    document: bide.File = Field(description="The invoice as a PDF, or a photo of it.")


class Booking(BaseModel):
    cost_centre: Literal["Engineering", "Marketing", "Operations"] = Field(title="Cost centre")


class Reason(BaseModel):
    reason: str = Field(max_length=2000, title="What must be corrected?")


@bide.effect
def pay_supplier(bill: Invoice, booking: Booking) -> str:
    return f"Paid {bill.amount:,.2f} EUR to {bill.supplier}, from {booking.cost_centre}."


@bide.flow(title="Invoice", requesters="group:staff", visible_to=["group:managers", "group:finance"])
def approve_invoice(bill: Invoice) -> str | None:
    """Have a supplier's invoice approved and paid."""
    while True:
        about = f"{bill.supplier} {bill.number}, {bill.amount:,.2f} EUR"
        approval = bide.ask(
            f"Pay {about}?",
            to="group:managers",
            attachments=[bill.document],
            outcomes={"approved": Booking, "send_back": Reason, "rejected": None},
            due=bill.pay_by,
            self_approval=False,
        )
        if approval.outcome != "send_back":
            break
        correction = bide.ask(
            f"Correct {about}",
            to=bide.requester(),
            details=approval.values.reason,
            attachments=[bill.document],
            outcomes={"resubmit": bill, "withdraw": None},
        )
        if correction.outcome != "resubmit":
            return None
        bill = correction.values
    if not approval:
        return None  # the requester is then told of the last decision
    countersignature = bide.ask(
        f"Countersign {about}",
        to="group:finance",
        details=f"Approved by {approval.by}, for the cost centre {approval.values.cost_centre}.",
        attachments=[bill.document],
        due=bill.pay_by,
        self_approval=False,
        exclude=approval,
    )
    return pay_supplier(bill, approval.values) if countersignature else None
