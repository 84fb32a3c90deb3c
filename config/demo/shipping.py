"""A flow that sends mail. With no mail server set, it can be read at /mailbox/."""

import bide


@bide.flow
def ship(order: str, customer: str = "ann@example.com") -> str:
    bide.notify(customer, f"Order {order} is packed", "We will write again when it leaves.")
    bide.sleep("5s")
    bide.notify(customer, f"Order {order} is on its way", "It should arrive in two days.")
    bide.emit("order.shipped", {"order": order, "customer": customer}, subject=order)
    return "shipped"
