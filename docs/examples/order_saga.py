"""An order reserves stock, charges a card and books a courier. If it stops halfway, it is undone."""

from decimal import Decimal

import bide

# These stand for your warehouse and your payment provider.
RESERVED: set[str] = set()
CHARGES: dict[str, Decimal] = {}


class NoCourier(Exception):
    pass


@bide.step(retries=3)
def reserve_stock(order: str) -> None:
    RESERVED.add(order)


@bide.step(retries=3)
def release_stock(order: str) -> None:
    RESERVED.discard(order)


def find_charge(order: str, amount: Decimal) -> None:
    """Bide asks this when it cannot tell whether `charge_card` went through."""
    if order not in CHARGES:
        raise bide.NotApplied("The provider has no charge for this order.")


@bide.effect(check=find_charge)
def charge_card(order: str, amount: Decimal) -> None:
    CHARGES[order] = amount  # send bide.idempotency_key() with the real request


@bide.effect
def refund_card(order: str) -> None:
    CHARGES.pop(order, None)  # it must do no harm if the card was never charged


@bide.effect(not_applied=(NoCourier,))
def book_courier(order: str, country: str) -> str:
    if country == "AQ":
        raise NoCourier(f"No courier delivers to {country}.")
    return f"TRACK-{order}"


@bide.flow
def fulfil_order(order: str, amount: Decimal, country: str) -> str:
    # Each undoing is registered before its work, because a cancel can land between two lines.
    bide.compensate(release_stock, order)
    reserve_stock(order)
    bide.compensate(refund_card, order)
    charge_card(order, amount)
    bide.sleep("30s")  # the customer may still cancel
    return book_courier(order, country)
