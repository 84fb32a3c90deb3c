import logging

import bide
from tests.support.ledger import ledger


@bide.step(retries=1)
def observe_lookup(card: str) -> None:
    ledger.note("lookup")
    logging.getLogger("shop").warning("looking it up")
    if ledger.count("lookup") == 1:
        raise KeyError(card)


@bide.flow
def observe_child(card: str) -> None:
    raise ValueError(card)


@bide.flow
def observe_order(card: str) -> None:
    observe_lookup(card)
    bide.receive("go")
    bide.child(observe_child, {"card": card})
