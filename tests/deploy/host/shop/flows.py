import bide
from shop.models import Order


@bide.step
def ship(order: int, by: str) -> int:
    return Order.objects.filter(id=order).update(shipped_by=by)


@bide.flow
def fulfil(order: int) -> int:
    return ship(order, bide.ask(f"Ship order {order}?", to="group:warehouse").by)
