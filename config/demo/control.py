"""A limit, a schedule and a compensation."""

from datetime import datetime

import bide


@bide.flow(limit=[bide.Limit(concurrency=1, per="customer", keep=True), bide.Limit(rate="10/min")])
def export_account(customer: str = "acme") -> str:
    bide.sleep("20s")
    return f"exported {customer}"


@bide.flow
def daily_report(scheduled_at: datetime | None = None) -> str:
    return f"report for {scheduled_at or bide.now():%Y-%m-%d}"


bide.schedule(daily_report, cron="30 9 * * MON-FRI", time_zone="Europe/Paris")


@bide.effect
def reserve(what: str) -> str:
    return f"reserved {what}"


@bide.effect
def give_back(what: str) -> str:
    return f"gave back {what}"


@bide.flow
def book_trip(city: str = "Lisbon") -> str:
    for what in (f"a flight to {city}", f"a hotel in {city}"):
        bide.compensate(give_back, what)
        reserve(what)
    bide.receive(f"arrived:{city}")
    return f"arrived in {city}"
