"""An effect that is claimed and settled in shared commits is saved as one that is not, and is as safe."""

import os
import re
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import OperationalError
from django.utils import timezone

import bide
from recovery.base import sql_functions
from recovery.base.this_worker import this_worker
from recovery.base.worker_connection import worker_connection
from recovery.deadlines import dispatcher
from recovery.models import Call, Deadline, Evidence, Run
from recovery.runs import effects, shared_writes
from tests.support.committing import committing_flows
from tests.support.flows import as_flow

flows = committing_flows


@pytest.fixture
def share(flows, monkeypatch):
    """Call it to have this thread write as a worker's. It gives the parts of the writes that were saved."""
    saved = []

    def submit(write, is_costly):
        shared_writes._commit([write])
        saved.extend([write.part] * write.is_saved)

    def begin():
        monkeypatch.setattr(this_worker, "pid", os.getpid())
        monkeypatch.setattr(this_worker, "threads", 8)
        monkeypatch.setattr(shared_writes._group, "submit", submit)
        return saved

    yield begin
    with worker_connection() as database:
        database.close()


def rows_of(run_id):
    """The effect and its deadlines. Of ids, numbers and times, which differ, only whether they are set."""
    (call,) = Call.objects.filter(run_id=run_id).values()
    deadlines = list(Deadline.objects.filter(key=call["id"]).values())
    if call["attempt_id"]:
        (deadline,), now = deadlines, call["heartbeat_at"]
        assert abs(deadline["due_at"] - call["claim_expires_at"]) <= timedelta(milliseconds=1)
        call["lasts"], call["notice"] = (
            call["claim_expires_at"] - now,
            deadline["due_at"] - deadline["look_at"],
        )
    varies = re.compile(r"(run_|attempt_)?id|key|token|\w*number|\w+_at").fullmatch
    return [
        {name: value is not None if varies(name) else value for name, value in row.items()}
        for row in (call, *deadlines)
    ]


@pytest.mark.parametrize("check", [None, lambda amount, note: None])
def test_both_ways_save_the_same_rows(flows, share, check):
    seen = []

    @bide.effect(check=check)
    def pay(amount: Decimal, note: str) -> Decimal:
        seen.append(rows_of(bide.run_id()))
        return amount

    flow = as_flow(lambda: str(pay(Decimal("120.10"), 'é"\\\x00😀')))
    alone = flows.start(flow)
    saved = share()
    together = flows.start(flow)
    assert saved == ["effects", "outcomes", "releases"]
    assert (alone.result, together.result) == ("120.10", "120.10")
    assert seen[0] == seen[1] and seen[0][0]["state"] == "running" and len(seen[0]) == 2
    assert rows_of(alone.id) == rows_of(together.id) and len(rows_of(together.id)) == 1


def paying(meanwhile=lambda: None):
    paid = []

    @bide.effect
    def pay():
        paid.append(1)
        meanwhile()
        return "receipt"

    return as_flow(lambda: pay()), paid


def test_a_run_that_has_been_cancelled_claims_nothing(flows, share, monkeypatch):
    claim = effects.claim_shared

    def cancel_then_claim(lease, *args, **kwargs):
        Run.objects.filter(id=lease.run_id).update(status="cancelled", attempt_id=None, claim_expires_at=None)
        return claim(lease, *args, **kwargs)

    monkeypatch.setattr(effects, "claim_shared", cancel_then_claim)
    (flow, paid), saved = paying(), share()
    flows.start(flow)
    assert (paid, saved, Call.objects.count()) == ([], [], 0)


def test_a_result_is_kept_if_the_run_is_cancelled_meanwhile(flows, share):
    (flow, paid), saved = paying(lambda: bide.cancel(bide.run_id())), share()
    assert flows.start(flow).status == "cancelled"
    assert (paid, saved) == ([1], ["effects"])
    assert list(Call.objects.values_list("state", "result")) == [("succeeded", '"receipt"')]


def test_a_result_after_its_claim_has_lapsed_is_only_evidence(flows, share):
    def lapse():
        past = timezone.now() - timedelta(seconds=1)
        Call.objects.update(claim_expires_at=past)
        deadline = Deadline.objects.filter(kind="effect.claim")
        deadline.update(due_at=past)
        dispatcher.fire(*map(str, deadline.values_list("kind", "key", "token").get()))

    (flow, paid), saved = paying(lapse), share()
    assert flows.start(flow).status == "blocked"
    assert (paid, "outcomes" in saved, Call.objects.get().state) == ([1], False, "unknown")
    assert "receipt" in Evidence.objects.get(kind="late_result").data


@pytest.mark.parametrize("has_committed", [True, False])
@pytest.mark.parametrize("argument", [1, 2], ids=["claim", "result"])
def test_a_lost_connection_neither_repeats_nor_blocks_it(flows, share, monkeypatch, argument, has_committed):
    call_on, lost = sql_functions.call_on, []

    def lose(database, timeout, name, *arguments):
        if name != "commit_group" or not arguments[argument]:
            return call_on(database, timeout, name, *arguments)
        lost.append(has_committed and call_on(database, timeout, name, *arguments))
        raise OperationalError

    monkeypatch.setattr(sql_functions, "call_on", lose)
    flow, paid = paying()
    share()
    assert (flows.start(flow).result, paid, len(lost)) == ("receipt", [1], 1)
    assert Call.objects.get().attempts == 1 and not Deadline.objects.filter(kind="effect.claim").exists()
