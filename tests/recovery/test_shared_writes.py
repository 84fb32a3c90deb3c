"""A worker's threads write in one commit, and one run's trouble stays its own."""

import os
import threading
from collections import Counter
from dataclasses import replace
from functools import partial

import psycopg
import pytest
from django.db import connection

import bide
from recovery.base import compat
from recovery.base.this_worker import this_worker
from recovery.base.worker_connection import worker_connection
from recovery.ids import new_id
from recovery.models import Call, Closure, Deadline, Pause, Run, Segment, Slot, Status, Workspace
from recovery.runs import queries, shared_writes
from recovery.runs.claiming import Following, claim_run
from recovery.runs.history import Record
from recovery.runs.leases import LEASES
from recovery.worker.run_loop import claim_next_run
from tests.support.committing import committing_flows
from tests.support.races import at_once, open_transaction

flows = committing_flows


@pytest.fixture
def together(flows, monkeypatch):
    """Make the calls as a worker's threads, so that the first shared write of each is in one group."""

    def make(*calls):
        writes, joined = [], set()
        line = threading.Barrier(len(calls), lambda: shared_writes._commit(writes), timeout=60)

        def submit(write, is_costly):
            if threading.get_ident() in joined:
                return shared_writes._commit([write])
            joined.add(threading.get_ident())
            writes.append(write)
            line.wait()

        with monkeypatch.context() as patch:
            patch.setattr(this_worker, "pid", os.getpid())
            patch.setattr(this_worker, "threads", 8)
            patch.setattr(shared_writes._group, "submit", submit)
            return at_once(*calls)

    yield make
    with worker_connection() as database:
        database.close()


plain = bide.flow(name="shared_plain")(lambda: None)
limited = bide.flow(name="shared_limited", limit=bide.Limit(concurrency=1))(lambda: None)


def leases(count, flow=plain):
    bide.start_many(flow, [{}] * count)
    return [claim_next_run().lease for _ in range(count)]


def saving(lease, name="quote"):
    record = Record(new_id(), "", name, 1, "step", "digest", "succeeded", f'"{lease.run_id}"', "", attempts=1)
    record.created_at = Run.objects.get(id=lease.run_id).created_at
    return partial(queries.save_call, lease, record, None)


def finishing(lease, **options):
    return partial(
        queries.release_run, lease.run_id, lease.id, Status.SUCCEEDED, Closure.COMPLETED, **options
    )


def followed(release):
    def call():
        with Following(LEASES, lambda: True) as following:
            return release(), following.due

    return call


def commits(*tables):
    with connection.cursor() as cursor:
        cursor.execute(" UNION ".join(f"SELECT xmin::text FROM {table}" for table in tables))
        return cursor.rowcount


def test_calls_releases_and_claims_share_a_commit(together):
    first, second, third, fourth = leases(4)
    bide.start_many(plain, [{}] * 3)
    *written, (released, following), claimed = together(
        saving(first),
        saving(second),
        finishing(third, result="3"),
        followed(finishing(fourth, result="4")),
        partial(claim_run, LEASES),
    )
    assert [*written, released] == ["saved"] * 4
    assert commits("bide_call", "bide_segment", f"bide_run WHERE id = '{claimed.run_id}'") == 1
    assert dict(Call.objects.values_list("run_id", "result")) == {
        lease.run_id: f'"{lease.run_id}"' for lease in (first, second)
    }
    assert dict(Run.objects.filter(status="succeeded").values_list("id", "result")) == {
        third.run_id: "3",
        fourth.run_id: "4",
    }
    running = (first, second, following.lease, claimed.lease)
    assert dict(Run.objects.filter(status="running").values_list("id", "attempt_id")) == {
        lease.run_id: lease.id for lease in running
    }
    assert Counter(Deadline.objects.values_list("kind", flat=True)) == {"run.lease": 4, "run.wake": 1}
    assert set(Segment.objects.values_list("id", flat=True)) == {third.id, fourth.id}


@pytest.mark.parametrize("write", [saving, finishing])
def test_a_locked_run_holds_up_only_its_own_write(together, write):
    locked, *others = leases(3)
    own, unlocked, theirs = write(locked), threading.Event(), threading.Semaphore(0)

    def hold_until_the_others_have_returned():
        with open_transaction(lambda: queries.lock_run(locked.run_id)):
            unlocked.set()
            assert theirs.acquire(timeout=60) and theirs.acquire(timeout=60)

    def then_tell(call):
        try:
            return call()
        finally:
            theirs.release()

    holder = threading.Thread(target=hold_until_the_others_have_returned)
    holder.start()
    unlocked.wait()
    assert together(own, *(partial(then_tell, write(lease)) for lease in others)) == ["saved"] * 3
    holder.join()
    assert commits("bide_call", "bide_segment") == 2


@pytest.mark.parametrize("write", [saving, finishing])
def test_a_lost_lease_writes_nothing(together, write):
    lost, kept = leases(2)
    Run.objects.filter(id=lost.run_id).update(attempt_id=new_id())
    assert together(write(lost), write(kept)) == ["lost", "saved"]
    assert [row.run_id for row in (*Call.objects.all(), *Segment.objects.all())] == [kept.run_id]


def test_a_lost_lease_is_told_so_when_its_successor_saves_the_same_call(together):
    (lease,) = leases(1)
    save = saving(lease)
    lost = replace(lease, claim=replace(lease.claim, attempt_id=new_id()))
    assert together(save, partial(queries.save_call, lost, *save.args[1:])) == ["saved", "lost"]


def test_a_write_that_the_database_refuses_fails_alone(together):
    bad, good, ending = leases(3)
    refused, *others = together(saving(bad, name="x" * 300), saving(good), finishing(ending))
    assert "too long" in str(refused) and others == ["saved", "saved"]
    assert Call.objects.get().run_id == good.run_id


def test_a_run_that_may_not_park_claims_no_other(together):
    changed, other = leases(2)
    bide.start_many(plain, [{}] * 2)
    queries.wake_run(changed.run_id)
    missed, (_, following) = together(
        followed(finishing(changed, revision=changed.revision)), followed(finishing(other))
    )
    assert missed == ("changed", None)
    assert set(Run.objects.filter(status="running").values_list("id", flat=True)) == {
        changed.run_id,
        following.run_id,
    }


def test_a_run_that_has_a_slot_frees_it(together):
    (holder,), (other,) = leases(1, limited), leases(1)
    assert together(finishing(holder), finishing(other)) == ["saved", "saved"]
    assert not Slot.objects.exists()


def test_a_step_after_a_shared_write_gets_a_live_connection(together):
    save = saving(*leases(1))

    def lose_the_connection_then_go_on():
        with psycopg.connect(**compat.connection_options()) as other:
            other.execute("SELECT pg_terminate_backend(%s, 5000)", [connection.connection.info.backend_pid])
        return save(), Call.objects.count()

    assert together(lose_the_connection_then_go_on) == [("saved", 1)]


def claim_together(together, count):
    return [due for due in together(*[partial(claim_run, LEASES)] * count) if due]


def test_claims_go_round_the_workspaces_and_by_priority(together):
    Workspace.objects.create(name="north")
    urgent = set()
    for workspace in ("default", "north"):
        bide.start_many(plain, [{}] * 5, workspace=workspace)
        urgent |= {run.id for run in bide.start_many(plain, [{}] * 2, workspace=workspace, priority=9)}
    assert {due.run_id for due in claim_together(together, 4)} == urgent


def test_no_run_is_claimed_twice_or_left_beside_an_idle_thread(together):
    Workspace.objects.create(name="north")
    runs = [*bide.start_many(plain, [{}] * 5), bide.start(plain, workspace="north")]
    assert sorted(due.run_id for due in claim_together(together, 6)) == sorted(run.id for run in runs)


def test_a_limited_run_is_neither_leased_nor_overtaken(together):
    first, held_back = bide.start(plain, priority=2), bide.start(limited, priority=1)
    bide.start_many(plain, [{}] * 3)
    claimed = claim_together(together, 3)
    assert {(due.run_id, bool(due.lease)) for due in claimed} == {(first.id, True), (held_back.id, False)}


def test_a_paused_queue_gives_no_run(together):
    (lease,) = leases(1)
    bide.start_many(plain, [{}] * 2)
    Pause.objects.create(queue="runs")
    assert together(followed(finishing(lease)), partial(claim_run, LEASES)) == [("saved", None), None]


def test_workspaces_whose_runs_are_locked_hide_no_other(flows):
    names = [Workspace.objects.create(name=f"w{n}").name for n in range(7)]
    *locked, free = [bide.start(plain, workspace=name) for name in names]
    with open_transaction(lambda: [queries.lock_run(run.id) for run in locked]):
        for _ in names:  # from wherever the turn has come to
            assert claim_next_run().run_id == free.id
            Deadline.objects.filter(kind="run.lease").update(kind="run.wake", due_at=flows.now)
            Run.objects.filter(id=free.id).update(status="queued", attempt_id=None, claim_expires_at=None)
