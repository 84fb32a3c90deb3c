"""The callers of `slots.sql`, which keeps the slots and the queues of concurrency keys."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from django.utils import timezone

from recovery.base import sql_functions
from recovery.deadlines.arm import NewDeadline
from recovery.runs.claiming import DueRun, limited_flows
from recovery.runs.definitions import FLOWS
from recovery.runs.queries import WAKE

UNLIMITED = 2**31 - 1  # the size of a key whose limit has been lifted


@dataclass(frozen=True)
class ConcurrencyKey:
    name: str  # that of its lock, a dot, and its own
    about: str  # completes "It is held back because …"
    size: int
    keep: bool = False
    period: timedelta | None = None


class Candidate(NamedTuple):
    """A locked run, and what decides its concurrency keys."""

    run_id: UUID
    input: str | None  # only if a limit of its flow is `per` a parameter
    resumes: bool  # it is neither new nor taken over after a crash
    paused: bool
    flow_size: int | None
    workspace_size: int | None


class Admission(NamedTuple):
    admitted: bool
    first_to_expire: dict[str, datetime]  # the keys of rates whose only slot it took


def next_to_admit(due: DueRun, lock: str, locked: list[UUID]) -> Candidate | None:
    """Lock the flow, then its next run, which may be one behind `due`. Runs passed over join `locked`."""
    with_input = due.flow in FLOWS and any(limit.per for limit in FLOWS[due.flow].limits)
    limited = sql_functions.as_json(limited_flows())
    arguments = (due.workspace, due.flow, lock, limited, locked, with_input, timezone.now())
    ((locked[:], *found),) = sql_functions.call("next_to_admit", *arguments)
    return Candidate(*found) if found[0] else None


def admit_run(run_id: UUID, keys: list[ConcurrencyKey]) -> Admission:
    now, wake = timezone.now(), NewDeadline.of(WAKE)
    expiry = {key.name: now + key.period for key in keys if key.period}
    wanted = [
        {"lane": k.name, "about": k.about, "size": k.size, "keep": k.keep, "expires_at": expiry.get(k.name)}
        for k in keys
    ]
    ((admitted, woken, first),) = sql_functions.call(
        "admit_run", run_id, json.dumps(wanted, default=str), UNLIMITED, now, wake.as_json()
    )
    if woken:
        wake.enqueue_on_commit(woken)
    return Admission(admitted, {name: expiry[name] for name in first})


def dequeue(key: str) -> None:
    """Take the key's lock, and wake the queued runs for which it has room."""
    wake = NewDeadline.of(WAKE)
    if woken := sql_functions.call("dequeue", key, timezone.now(), wake.as_json())[0][0]:
        wake.enqueue_on_commit(woken)


def resize_queue(key: ConcurrencyKey) -> None:
    """Give the queued runs a key's new size. The caller holds its lock."""
    sql_functions.call("resize_queue", key.name, key.size, key.about)
