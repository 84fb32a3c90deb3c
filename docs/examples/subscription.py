"""A subscription is charged every 30 days, until the customer cancels or their card keeps failing."""

from datetime import datetime, timedelta

import bide

# These stand for your payment provider.
CHARGES: list[tuple[str, int]] = []
EXPIRED_CARDS: set[str] = set()


class CardDeclined(Exception):
    pass


@bide.effect(not_applied=(CardDeclined,))
def charge_period(customer: str, cents: int, period: int) -> None:
    if customer in EXPIRED_CARDS:
        raise CardDeclined
    CHARGES.append((customer, period))


def cancels(customer: str, within: str | datetime) -> bool:
    try:
        bide.receive(f"unsubscribe:{customer}", timeout=within)
    except bide.TimedOut:
        return False
    return True


@bide.flow
def subscribe(customer: str, cents: int, period: int = 1, begins: datetime | None = None) -> str:
    # Counting from the period's start keeps a late payment from moving the later ones.
    ends = (begins or bide.now()) + timedelta(days=30)
    for _ in range(3):
        try:
            charge_period(customer, cents, period)
            break
        except CardDeclined:
            bide.notify(customer, "Your card was declined", "Please update it within three days.")
            if cancels(customer, within="3 days"):
                return "cancelled"
    else:
        return "unpaid"
    if cancels(customer, within=ends):
        return "cancelled"
    # Each period is a new run with an empty history, so the subscription can last for ever.
    bide.start_over({"customer": customer, "cents": cents, "period": period + 1, "begins": ends})
