"""Runs that get stuck, to practise on."""

from datetime import UTC, datetime, timedelta

import bide


@bide.step(retries=2, backoff="1s")
def fetch_rate(back_at: datetime) -> str:
    if datetime.now(UTC) < back_at:
        raise ConnectionError(f"The rates service is down until {back_at:%H:%M:%S} UTC.")
    return "1.08"


@bide.flow
def outage(seconds: int = 30) -> str:
    return fetch_rate(bide.now() + timedelta(seconds=seconds))


@bide.effect
def wire_money(order: str) -> str:
    raise TimeoutError("The bank took the request and never answered.")


@bide.flow
def lost_reply(order: str = "A-17") -> str:
    return wire_money(order)
