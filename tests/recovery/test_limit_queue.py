"""The queue of a concurrency key, under real threads and beside other transactions."""

import pytest
from django.db import connection, transaction

import bide
from recovery.control import concurrency
from recovery.models import Deadline, Run, Slot
from recovery.runs import slots
from recovery.runs.executor import activate
from recovery.runs.lifecycle import cancel_run
from recovery.worker.run_loop import claim_next_run, run_due_runs
from tests.support.committing import committing_flows
from tests.support.races import at_once, open_transaction

flows = committing_flows


def limited(name="limited", size=1):
    return bide.flow(name=name, limit=bide.Limit(concurrency=size))(lambda: None)


def claim_all():
    return [due.lease for due in iter(claim_next_run, None) if due.lease]


def slot_rows_read(work):
    counted = """
        SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
        WHERE oid = 'bide_slot'::regclass
           OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = 'bide_slot'::regclass)
    """
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(counted)
        (before,) = cursor.fetchone()
        work()
        cursor.execute(counted)
        return cursor.fetchone()[0] - before


def test_threads_admit_each_run_once_and_in_order(flows, monkeypatch):
    admitted, admit_run = [], slots.admit_run
    monkeypatch.setattr(slots, "admit_run", lambda run, keys: admitted.append(run) or admit_run(run, keys))
    flow = limited(size=2)
    runs = [bide.start(flow, priority=-number).id for number in range(60)]
    leases = [lease for taken in at_once(*[claim_all] * 6) for lease in taken]
    assert (admitted, {lease.run_id for lease in leases}) == (runs, set(runs[:2]))


@pytest.mark.slow
def test_joining_or_leaving_a_long_queue_reads_only_its_head(flows):
    flow = limited()
    leases = []
    bide.start_many(flow, [{}] * 300)
    (lease,) = claim_all()
    bide.start(flow)
    assert 0 < slot_rows_read(claim_all) < 20
    activate(lease)
    assert 0 < slot_rows_read(lambda: leases.extend(claim_all())) < 30
    activate(*leases)
    flows.settle()
    assert Run.objects.exclude(status="succeeded").count() == 0


def test_runs_join_a_queue_several_to_a_commit(flows):
    bide.start_many(limited(), [{}] * 21)
    assert claim_next_run().lease
    assert [claim_next_run() and Slot.objects.filter(held=False).count() for _ in range(3)] == [8, 16, 20]


def test_a_run_that_cannot_be_admitted_costs_those_in_its_commit_no_place(flows, monkeypatch):
    runs, keys_of = bide.start_many(limited(), [{}] * 5), concurrency._keys_of
    monkeypatch.setattr(
        concurrency, "_keys_of", lambda *given: 1 / (given[-1].run_id != runs[3].id) and keys_of(*given)
    )
    claim_all()
    assert set(Slot.objects.values_list("run_id", flat=True)) == {run.id for run in runs} - {runs[3].id}
    assert list(Deadline.objects.filter(failures=1).values_list("key", flat=True)) == [str(runs[3].id)]


def test_a_run_that_ends_wakes_the_next_in_the_same_commit(flows):
    _, second = bide.start_many(limited(), [{}] * 2)
    activate(*claim_all())
    assert list(Deadline.objects.values_list("kind", "key")) == [("run.wake", str(second.id))]


def test_a_limited_run_that_is_locked_holds_up_no_other(flows):
    flow = limited(size=5)
    locked, behind, other = (bide.start(one) for one in (flow, flow, limited("other")))
    with open_transaction(lambda: Run.objects.select_for_update().get(id=locked.id)):
        assert {lease.run_id for lease in claim_all()} == {behind.id, other.id}
    assert [lease.run_id for lease in claim_all()] == [locked.id]


@pytest.mark.parametrize("commits", [True, False])
def test_an_open_cancel_of_the_next_run_holds_up_no_release_and_loses_no_turn(flows, commits):
    runs = bide.start_many(limited(), [{}] * 3)
    (lease,) = claim_all()

    def cancel():
        cancel_run(runs[1].id, by="olga", workspace="default")
        transaction.set_rollback(not commits)

    with open_transaction(cancel):
        activate(lease)
        assert runs[0].status == "succeeded"
    flows.settle()
    assert [run.status for run in runs[1:]] == ["cancelled" if commits else "succeeded", "succeeded"]
    assert not Slot.objects.exists()


def test_a_deploy_that_raises_a_limit_lets_the_queue_go(flows):
    bide.start_many(limited(), [{}] * 5)
    claim_all()
    bide.start(limited(size=3))
    assert len(claim_all()) == 2


def test_the_thread_that_frees_a_slot_goes_on_to_the_next_run(flows, monkeypatch):
    monkeypatch.setattr("recovery.worker.run_loop._other_work_waits", lambda: False)
    runs = bide.start_many(limited(), [{}] * 5)
    activate(*claim_all())
    run_due_runs()
    assert {run.status for run in runs} == {"succeeded"}
