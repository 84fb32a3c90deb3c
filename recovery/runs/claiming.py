"""The callers of `claiming.sql`: leasing the next due run, alone or in a worker's shared commit."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, Self
from uuid import UUID

from django.utils import timezone

from recovery.base import sql_functions
from recovery.base.conf import conf
from recovery.base.this_worker import this_worker
from recovery.claims.claim import Claim, Claims
from recovery.ids import new_id
from recovery.models import Run
from recovery.runs import versions
from recovery.runs.definitions import FLOWS
from recovery.runs.history import Lease, Snapshot
from recovery.runs.shared_writes import Write, shared

_following: ContextVar["Following | None"] = ContextVar("following", default=None)


class DueRun(NamedTuple):
    """The next run to activate. It has no lease yet if a limit applies to it."""

    run_id: UUID
    workspace: str
    flow: str
    lease: Lease | None
    more: int  # about how many others are due


class _Turn:
    workspace = ""  # the one that this process served last


def limited_flows() -> list[str]:
    return [name for name, flow in FLOWS.items() if flow.limits]


def claim_run(
    leases: Claims[Run],
    *,
    admitted: UUID | None = None,
    barred: Sequence[str] = (),
    locked: Sequence[UUID] = (),
    alone: bool = False,
) -> DueRun | None:
    """Lease the `admitted` run, or else the next that is neither `locked` nor in a `barred` workspace."""
    if not (admitted or barred or locked or alone):
        write = shared(Write(claim=partial(_claim, leases)))
        if write.claimed and ((due := _share(write.claimed, write.place)) or not write.claimed["behind"]):
            return due
    claim = _claim(leases, 1, admitted, barred, locked)
    return _share(sql_functions.call("claim_runs", claim, 1)[0][0], 0)


def _claim(
    leases: Claims[Run],
    count: int,
    admitted: UUID | None = None,
    barred: Sequence[str] = (),
    locked: Sequence[UUID] = (),
) -> str:
    now, (code, policy) = timezone.now(), versions.current()
    expiry = leases.expiry(now + conf().lease)
    return sql_functions.as_json(
        {
            "admitted": admitted,
            "after": _Turn.workspace,
            "barred": barred,
            "locked": locked,
            "limited": limited_flows(),
            "leases": [new_id() for _ in range(count)],
            "now": now,
            "expires": expiry.due_at,
            "look_at": expiry.look_at,
            "token": expiry.token,
            "notice": expiry.notice and f"{expiry.notice.total_seconds()} s",
            "worker": this_worker.name,
            "code": code,
            "policy": policy,
        }
    )


def _share(claimed: dict[str, Any], place: int) -> DueRun | None:
    """What falls to one of the threads that have claimed together."""
    leased, limited = claimed["leased"] or (), claimed["limited"]
    _Turn.workspace = claimed["last"] or _Turn.workspace
    if place < len(leased):
        lease = _lease(*leased[place])
        return DueRun(lease.run_id, lease.workspace, lease.flow, lease, claimed["behind"] + bool(limited))
    if place == len(leased) and limited:
        return DueRun(UUID(limited[0]), limited[1], limited[2], None, claimed["behind"])
    return None


def _lease(
    run: str,
    lease: str,
    workspace: str,
    flow: str,
    input: str,
    parent: str | None,
    revision: int,
    trace: str,
    seed: str | None,
    is_suspect: bool,
    is_first: bool,
    history: list[dict[str, Any]] | None,
) -> Lease:
    claim = Claim(UUID(run), UUID(lease), workspace, conf().lease)
    known = Snapshot(revision, None, []) if is_first else _snapshot(history) if history else None
    parent_id, key_seed = UUID(parent) if parent else None, UUID(seed) if seed else None
    return Lease(claim, flow, input, parent_id, revision, known, trace, key_seed, is_suspect)


def _snapshot(rows: list[dict[str, Any]]) -> Snapshot:
    for row in rows:
        row["o_id"] = row["o_id"] and UUID(row["o_id"])
        row["o_settled_at"] = row["o_settled_at"] and datetime.fromisoformat(row["o_settled_at"])
    return Snapshot.of([tuple(row.values()) for row in rows])


@dataclass
class Following:
    """While its block runs, the commit that parks or finishes a run may claim the thread's next run too.

    By then no code of the user's is left to run under the old lease, so the new one is taken up at once.
    """

    leases: Claims[Run]
    is_wanted: Callable[[], bool]
    due: DueRun | None = None  # the caller must activate it
    none_due: bool = False
    has_dequeued: bool = False  # a run that was sent no message, so the caller must claim once more

    def __enter__(self) -> Self:
        self._token = _following.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _following.reset(self._token)


def takes_the_dequeued() -> bool:
    """Whether this thread goes on to the run that a freed slot has dequeued, which then needs no message."""
    following = _following.get()
    if following is None or following.has_dequeued:
        return False
    following.has_dequeued = True
    return True


def release_shared(lease_id: UUID, release: str) -> bool:
    """End a lease in the shared commit. False if it must be ended alone."""
    write, following = Write(str(lease_id), "releases", release), _following.get()
    if following and not following.due and following.is_wanted():
        write.claim = partial(_claim, following.leases)
    if shared(write).claimed and following:
        following.due = _share(write.claimed, write.place)
        following.none_due = not (following.due or write.claimed["behind"])
    return write.is_saved
