"""For real workers. A file whose name begins `before-CALL` or `after-CALL` stops there, to be killed."""

import socket

import bide
from recovery.transfers import delivery
from recovery.transfers.models import Publication
from tests.support.ledger import ledger
from tests.support.teams import loopback_only


@bide.flow
def transfers_report(name: str, size: int = 7) -> str:
    delivery = bide.send_file("user:ann", name, b"r" * size)
    ledger.note(f"resumed {name}")
    return delivery.outcome


def _stop(when, key, stage):
    name = Publication.objects.get(id=key).name
    if name.startswith(f"{when}-{stage.unknown.removesuffix('_unknown')}"):
        ledger.hold(name)


def install_stops():
    attempt, settle = delivery._attempt, delivery.settle
    socket.getaddrinfo = loopback_only()

    def stop_then_attempt(transfer, stage, claim):
        _stop("before", claim.key, stage)
        attempt(transfer, stage, claim)

    def stop_then_settle(claim, stage, *rest):
        _stop("after", claim.key, stage)
        settle(claim, stage, *rest)

    delivery._attempt, delivery.settle = stop_then_attempt, stop_then_settle
