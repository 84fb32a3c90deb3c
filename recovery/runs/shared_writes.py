"""A worker's threads save their calls and effects, end their leases and claim runs in one commit.

The shared statement waits for no run's lock, and passes over whatever is unusual. A write that it has not
made, for whatever reason, is then made alone, on its own thread's connection. So one run's trouble, or its
locked row, costs the others one more statement at most.
"""

import os
from collections.abc import Callable, Sequence
from contextvars import Context
from dataclasses import dataclass
from typing import Any, Literal, get_args

import structlog
from django.db import DEFAULT_DB_ALIAS, connections

from recovery.base import compat, sql_functions
from recovery.base.group_commit import GroupCommit
from recovery.base.this_worker import this_worker
from recovery.base.transactions import TRANSIENT
from recovery.base.worker_connection import worker_connection
from recovery.errors import redact

log = structlog.get_logger(__name__)

MOST_CHARACTERS = 64 * 1024  # a larger value would hold up the others
_LOCK_TIMEOUT = "100ms"

Part = Literal["calls", "effects", "outcomes", "releases"]  # the first arguments of `commit_group`
_PARTS = get_args(Part)


@dataclass(slots=True)
class Write:
    """A row to save, or a run to claim, or a release and a claim. Then what became of it."""

    id: str = ""  # by which the statement says that it has saved the row
    part: Part | None = None
    row: str = ""  # as JSON
    claim: Callable[[int], str] | None = None  # gives the argument of `claim_runs` for so many runs
    is_saved: bool = False
    claimed: Any = None  # what `claim_runs` has returned
    place: int = 0  # among those who claimed


def _commit(writes: Sequence[Write]) -> None:
    # A thread that has lost its lease may bring the same call as its successor. Then one goes alone.
    writes = list({write.id or id(write): write for write in writes}.values())
    claims = [write for write in writes if write.claim]
    try:
        with worker_connection() as database:
            ((saved, claimed),) = Context().run(
                sql_functions.call_on,
                database,
                _LOCK_TIMEOUT,
                "commit_group",
                *[_array([write.row for write in writes if write.part == part]) for part in _PARTS],
                claims[0].claim(len(claims)) if claims and claims[0].claim else None,
                sum(not write.row for write in claims),
                f"{{{','.join([write.id for write in claims if write.row])}}}",  # a list is slow to adapt
            )[0]
    except Exception as error:
        if not isinstance(error, TRANSIENT):
            log.warning("a shared commit failed, so its writes are made one by one", error=redact(error))
        return
    saved = set(saved or ())
    for write in writes:
        write.is_saved = write.id in saved
    for place, write in enumerate(write for write in claims if write.is_saved or not write.row):
        write.claimed, write.place = claimed, place


def _array(items: list[str]) -> str | None:
    return f"[{','.join(items)}]" if items else None


_group = GroupCommit(_commit)
leave = _group.leave


def shared(write: Write) -> Write:
    """Only a worker's own threads have anybody to share with, and only outside a transaction."""
    is_threaded = this_worker.threads > 1 and this_worker.pid == os.getpid()
    if is_threaded and len(write.row) <= MOST_CHARACTERS:
        own = connections[DEFAULT_DB_ALIAS]
        if not own.in_atomic_block:
            _group.submit(write, is_costly=write.claim is not None)
            # A write of its own would have found the thread's connection dead, before a step could.
            compat.check_before_next_query(own)
    return write
