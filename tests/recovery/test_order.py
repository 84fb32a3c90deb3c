"""What comes first does so by stored numbers and claims, whatever the clocks say."""

import io

import pytest
from django.core.management import call_command
from django.db import transaction

import bide
from bide.testing import Started
from recovery.control.schedules.lifecycle import save_declared
from recovery.models import Call, Deadline, Run, Straggler
from recovery.runs import stragglers
from recovery.runs.lifecycle import retry_run
from recovery.runs.status import allowed_actions
from tests.recovery import worker_flows
from tests.support.flows import as_flow
from tests.support.ledger import eventually


def rewind(flows):
    """What comes next is done by a worker whose clock is a second behind."""
    flows._clock.shift(-1)


@pytest.fixture
def undone():
    return []


@pytest.fixture
def release(undone):
    return bide.effect(name="release")(lambda what: undone.append(what))


def test_compensations_run_last_first_although_a_clock_is_behind(flows, release, undone):
    def body():
        for what in "abc":
            bide.compensate(release, what)
            bide.receive("next")

    run = flows.start(as_flow(body))
    for _ in "ab":
        rewind(flows)
        flows.signal("next")
    flows.cancel(run)
    assert undone == ["c", "b", "a"]


def test_cancel_reaches_the_live_successor_although_a_clock_is_behind(flows):
    run = flows.start(as_flow(lambda: bide.receive("again") or bide.start_over()))
    for _ in range(3):
        rewind(flows)
        flows.signal("again")
    flows.cancel(run)
    assert sorted(Run.objects.values_list("status", flat=True)) == ["cancelled", *["succeeded"] * 3]


def test_signals_and_their_waits_keep_their_order_although_a_clock_is_behind(flows):
    for payload in "abc":
        rewind(flows)
        flows.signal("early", payload)
    assert flows.start(as_flow(lambda: [bide.receive("early") for _ in "abc"])).result == ["a", "b", "c"]
    runs = [rewind(flows) or flows.start(as_flow(lambda: bide.receive("late"))) for _ in "abc"]
    for payload in "abc":
        flows.signal("late", payload)
    assert [run.result for run in runs] == ["a", "b", "c"]


@pytest.mark.parametrize("depth", [0, 2])
def test_a_compensation_waits_for_the_booking_that_it_undoes(cluster, ledger, depth):
    cluster.worker(worker_flows.__name__, "-c", "12", BIDE_LEASE="3s")
    runs = {}
    for how in worker_flows.BOOKINGS:
        run = runs[how] = Started(
            bide.start(worker_flows.compensated_booking, {"how": how, "depth": depth}).id
        )
        ledger.wait_for(f"booking {how}")
        if "overrun" in how:
            eventually(lambda run=run: run.status == "failed" or Run.objects.filter(status="blocked"))
        bide.cancel(run.id)
    # Past the claims' first expiry, so that it is their renewal that holds the compensations back.
    first = dict(Straggler.objects.values_list("id", "claim_expires_at"))
    assert first
    eventually(lambda: all(row.heartbeat_at > first.get(row.id, row.heartbeat_at) for row in held(first)))
    assert all("Its compensation waits for" in run.reason for run in runs.values())
    for how in runs:
        ledger.release(f"booking {how}")
        ledger.wait_for(f"released {how}")
        assert ledger.entries.index(f"booked {how}") < ledger.entries.index(f"released {how}")
    eventually(lambda: not Straggler.objects.exists())


def held(ids):
    rows = list(Straggler.objects.filter(id__in=ids))
    assert len(rows) == len(ids)
    return rows


def test_with_nothing_under_way_the_compensation_follows_the_descendants_at_once(flows, release, undone):
    leaf = bide.flow(name="leaf")(lambda: bide.receive("never"))
    middle = bide.flow(name="middle")(lambda: bide.child(leaf))
    flows.cancel(flows.start(as_flow(lambda: bide.compensate(release, "a") or bide.child(middle))))
    assert undone == ["a"] and not Deadline.objects.exists()


@pytest.mark.parametrize("way_out", ["compensate", "it ends"])
def test_work_that_does_not_end_is_put_to_an_operator(flows, release, undone, settings, way_out):
    settings.BIDE_LEASE = "1h"
    run = flows.start(as_flow(lambda: bide.compensate(release, "a") or bide.receive("never")))
    stragglers.add(run.id, run.id, "default", "a step that hangs")
    flows.cancel(run)
    flows.advance("15m")
    assert not undone and "a step that hangs" in run.row.actions.get().reason
    flows.resolve(run, "compensate") if way_out == "compensate" else flows.advance("1h")
    assert undone == ["a"] and not run.row.actions.filter(state="open").exists()


def test_a_cancelled_compensation_can_be_finished(flows, undone, api):
    @bide.effect(backoff="1h")
    def release(what):
        if what == "b" and "refused" not in undone:
            undone.append("refused")
            raise bide.NotApplied
        undone.append(what)

    run = flows.start(as_flow(lambda: [bide.compensate(release, what) for what in "abc"] and 1 / 0))
    compensation = Started(Run.objects.get(source_id=run.id).id)
    flows.cancel(compensation)
    assert allowed_actions(compensation.row) == ["retry"]
    assert api("root", role="admin").post(f"/runs/{compensation.id}/retry").status_code == 200
    flows.settle()
    assert (compensation.status, undone) == ("succeeded", ["c", "refused", "b", "a"])


def test_a_compensation_that_was_failed_over_an_unknown_outcome_asks_again(flows, release, undone):
    doubtful = bide.effect(name="doubtful")(lambda: 1 / 0)
    run = flows.start(as_flow(lambda: bide.compensate(release, "a") or bide.compensate(doubtful) or 1 / 0))
    compensation = Started(Run.objects.get(source_id=run.id).id)
    flows.resolve(compensation, "fail")
    retry_run(compensation.id)
    flows.settle()
    call_command("doctor", stdout=io.StringIO())
    flows.resolve(compensation, "happened")
    assert undone == ["a"]


def test_after_a_restore_every_run_that_follows_has_the_keys_that_it_had(flows):
    keys = []
    pay = bide.effect(name="pay")(lambda: keys.append(bide.idempotency_key()))
    leaf = bide.flow(name="leaf")(lambda: pay())

    @bide.flow
    def order(again: bool = False) -> None:
        if again:
            bide.compensate(pay)
            raise ValueError(pay())
        bide.receive("go")
        pay()
        bide.gather(lambda: bide.child(leaf), lambda: bide.child(leaf), lambda: bide.start(leaf))
        bide.start_many(leaf, [{}, {}])
        bide.start_over({"again": True})

    flows.start(order)
    with transaction.atomic():
        flows.signal("go")
        transaction.set_rollback(True)
    before = keys[:]
    keys.clear()
    flows.signal("go")
    assert len(set(before)) == len(before) == 8 and sorted(keys) == sorted(before)


def test_after_a_restore_a_scheduled_run_has_the_keys_that_it_had(flows):
    keys = []
    bide.schedule(
        as_flow(lambda: bide.step(name="key")(lambda: keys.append(bide.idempotency_key()))()), every="1h"
    )
    save_declared()
    with transaction.atomic():
        flows.advance("1h")
        transaction.set_rollback(True)
    flows.advance("1h")
    assert len(keys) == 3 and keys[0] == keys[1] != keys[2]


def test_a_call_that_a_worker_of_the_first_release_began_keeps_its_key(flows):
    keys = []
    flaky = bide.step(name="flaky", retries=2)(lambda: keys.append(bide.idempotency_key()) or 1 / 0)
    leaf = bide.flow(name="leaf")(lambda: flaky())
    flows.start(as_flow(lambda: bide.child(leaf)))
    Call.objects.filter(kind="step").update(races=None)
    flows.advance(1)
    Run.objects.update(key_seed=None)
    flows.advance(2)
    assert keys[0] != keys[1] == keys[2]
