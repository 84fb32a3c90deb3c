"""The flow that the web process of the browser test offers."""

from decimal import Decimal

import bide


@bide.flow(title="Supplier invoice", requesters="group:staff")
def supplier_invoice(supplier: str, amount: Decimal, scan: bide.File):
    """Have a supplier's invoice approved and paid."""
    while not bide.ask(f"Pay {supplier}?", "group:finance", outcomes=["approved", "send_back"]):
        bide.ask("Correct the invoice", bide.requester())
