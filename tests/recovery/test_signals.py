from datetime import datetime, timedelta

import pytest
from django.db import transaction

import bide
from bide.testing import Harness
from recovery.deadlines.dispatcher import fire
from recovery.models import Deadline, Receipt, Run, Workspace
from tests.support.flows import as_flow
from tests.support.races import at_once


def test_early_signals_are_buffered_and_used_once_each_in_order(flows):
    for payload in ("one", "two"):
        assert bide.signal("c", payload).state == "accepted"
    run = flows.start(as_flow(lambda: [bide.receive("c") for _ in range(3)]))
    assert run.reason == "It is waiting for the signal “c”."
    flows.signal("c", {"n": 3})
    assert run.result == ["one", "two", {"n": 3}]
    assert [receipt.state for receipt in Receipt.objects.all()] == ["consumed"] * 3


def test_a_duplicate_converges_and_another_payload_conflicts(flows):
    run = flows.start(as_flow(lambda: [bide.receive("c"), bide.receive("c")]))
    first = bide.signal("c", {"a": 1, "b": 2}, idempotency_key="k")
    flows.settle()
    again = bide.signal("c", {"b": 2, "a": 1}, idempotency_key="k")
    assert (again.id, again.state, again.duplicate) == (first.id, "consumed", True)
    with pytest.raises(bide.Conflict, match="another payload"):
        bide.signal("c", {"a": 2}, idempotency_key="k")
    flows.settle()
    assert run.status == "waiting"


def test_a_key_and_a_signal_belong_to_one_workspace_and_correlation(flows):
    Workspace.objects.create(name="other")
    run = flows.start(as_flow(lambda: bide.receive("c")))
    flows.signal("c", 1, idempotency_key="k", workspace="other")
    flows.signal("d", 2, idempotency_key="k")
    assert run.status == "waiting"
    flows.signal("c", 3, idempotency_key="k")
    assert run.result == 3


def test_one_signal_resumes_the_oldest_of_two_runs(flows):
    flow = as_flow(lambda: bide.receive("c"))
    first, second = flows.start(flow), flows.start(flow)
    flows.signal("c")
    assert (first.status, second.status) == ("succeeded", "waiting")


def test_a_signal_after_the_timeout_loses_even_if_no_worker_has_fired_it(flows):
    @bide.flow
    def patient() -> str:
        try:
            return bide.receive("c", timeout="1h")
        except bide.TimedOut:
            return "timed out"

    run = flows.start(patient)
    flows.jump("2h")
    flows.signal("c", "late")
    assert (run.result, Receipt.objects.get().state) == ("timed out", "accepted")


@pytest.mark.parametrize(
    ("arguments", "field"),
    [
        ({"correlation": " "}, "correlation"),
        ({"correlation": "a\x00"}, "correlation"),
        ({"correlation": "x" * 256}, "correlation"),
        ({"correlation": "bide:01"}, "correlation"),
        ({"correlation": "c", "idempotency_key": 5}, "idempotency_key"),
        ({"correlation": "c", "payload": "é" * 2**19}, "payload"),
        ({"correlation": "c", "workspace": "nowhere"}, "workspace"),
    ],
)
def test_a_bad_signal_is_refused_by_field(db, arguments, field):
    with pytest.raises(bide.Invalid) as refusal:
        bide.signal(**arguments)
    assert (refusal.value.field, Receipt.objects.count()) == (field, 0)


def test_in_a_flow_start_and_signal_happen_once_however_often_it_replays(flows):
    listener = bide.flow(name="listener")(lambda: bide.receive("c"))

    @bide.flow
    def talker() -> None:
        bide.start(listener)
        bide.signal("c", "hello")
        bide.sleep(1)
        bide.sleep(1)

    flows.start(talker)
    flows.advance(3)
    assert sorted(Run.objects.values_list("status", "result")) == [
        ("succeeded", '"hello"'),
        ("succeeded", "null"),
    ]
    assert Receipt.objects.count() == 1


@pytest.mark.slow
def test_a_signal_and_the_opening_of_its_wait_never_miss_each_other(transactional_db):
    flow = as_flow(lambda n: bide.receive(f"c{n}"))
    with Harness() as flows:
        for n in range(40):
            handle = bide.start(flow, {"n": n})
            wake = Deadline.objects.get()
            at_once(
                lambda wake=wake: fire(wake.kind, wake.key, str(wake.token)),
                lambda n=n: bide.signal(f"c{n}", n),
            )
            flows.settle()
            assert handle.result(0) == n


def test_a_wait_resolved_while_its_run_is_still_awake_is_not_parked_past(flows):
    @bide.step
    def meanwhile() -> None:
        bide.signal("c", "quick")

    run = flows.start(as_flow(lambda: bide.gather(lambda: bide.receive("c"), meanwhile)))
    assert run.result == ["quick", None]
    assert run.row.segments.count() == 1


def test_the_same_key_gives_the_same_run_even_after_it_has_finished(flows):
    flow = as_flow(lambda n: n)
    first = flows.start(flow, {"n": 1}, key="k")
    again = bide.start(flow, {"n": 2}, key="k")
    assert (again.id, again.created, again.result()) == (first.id, False, 1)
    with pytest.raises(bide.Conflict, match="already belongs to a run of f"):
        bide.start(bide.flow(name="g")(lambda: None), key="k")


def test_concurrent_starts_with_one_key_make_one_run(transactional_db):
    flow = as_flow(lambda: None)
    handles = at_once(*[transaction.atomic()(lambda: bide.start(flow, key="k")) for _ in range(6)])
    assert {handle.id for handle in handles} == {Run.objects.get().id}
    assert sum(handle.created for handle in handles) == 1


def test_sleep_until_a_time_and_parked_time_is_not_compute_time(flows):
    @bide.flow
    def patient() -> timedelta:
        began = bide.now()
        bide.sleep(began + timedelta(days=90))
        bide.receive("c")
        bide.ask("?", "user:a")
        return bide.now() - began

    run = flows.start(patient)
    flows.advance("89 days")
    assert run.row.segments.count() == 1
    flows.advance("1 day")
    flows.signal("c")
    flows.approve(run.task)
    segments = list(run.row.segments.order_by("id"))
    assert run.result.days == 90
    assert [s.closure for s in segments] == [
        "waiting-timer",
        "waiting-event",
        "waiting-approval",
        "completed",
    ]
    assert run.row.compute_ms == pytest.approx(sum(s.compute_ms for s in segments))
    assert 0 < run.row.compute_ms < 3_600_000


def test_a_time_without_a_zone_is_refused(flows):
    naive = datetime.fromisoformat("2030-01-01T09:00")
    assert "no time zone" in flows.start(as_flow(lambda: bide.sleep(naive))).reason


def test_a_run_remembers_who_started_it(flows, django_user_model):
    ann, flow = django_user_model.objects.create_user("ann"), as_flow(lambda: None)
    assert [flows.start(flow, started_by=who).row.started_by for who in (ann, "ann", None)] == [
        ann,
        ann,
        None,
    ]
    with pytest.raises(bide.Invalid, match="no user named 'bob'"):
        bide.start(flow, started_by="bob")
