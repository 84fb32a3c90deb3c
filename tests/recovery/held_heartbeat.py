"""Holds a worker's consumer just before it sends one of Celery's heartbeat events, once a test asks."""

from celery import signals

from tests.support.ledger import ledger


@signals.heartbeat_sent.connect
def hold_when_asked(**_):
    if ledger.count("hold the heartbeat") and not ledger.count("heartbeat"):
        ledger.hold("heartbeat")
