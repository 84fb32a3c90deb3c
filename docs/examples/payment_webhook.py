"""An invoice waits for the bank's webhooks until it is paid in full, or its 30 days are over."""

from datetime import timedelta

from pydantic import BaseModel, Field

import bide


class Transfer(BaseModel):
    cents: int = Field(gt=0)


@bide.flow
def collect_invoice(invoice: str, cents: int) -> str:
    last_day = bide.now() + timedelta(days=30)
    received = 0
    while received < cents:
        try:
            received += bide.receive(f"transfer:{invoice}", timeout=last_day, returns=Transfer).cents
        except bide.TimedOut:
            return f"{cents - received} cents overdue"
    return "paid"


def handle_webhook(event: dict) -> None:
    """Call this from your webhook's view, once you have checked the sender's signature."""
    # Banks deliver an event more than once. With its id as the key, a repeat changes nothing.
    bide.signal(f"transfer:{event['invoice']}", {"cents": event["cents"]}, idempotency_key=event["id"])
