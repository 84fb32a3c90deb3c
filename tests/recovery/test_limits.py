from datetime import timedelta

import pytest

import bide
from bide.testing import Started
from recovery.control.concurrency import control_flow
from recovery.deadlines import queues
from recovery.models import Deadline, Run, Slot, Workspace
from recovery.runs.leases import LEASES
from tests.recovery import worker_flows
from tests.support.ledger import eventually


def statuses(runs):
    return [run.status for run in runs]


@pytest.fixture
def order():
    return []


@pytest.fixture
def job(order):
    """A flow that notes its input, then waits for a signal of that name."""

    def make(**options):
        note = bide.step(name="note")(lambda name: order.append(name))
        return bide.flow(name="job", **options)(lambda name, customer=None: note(name) or bide.receive(name))

    return make


def test_a_parked_run_frees_its_slot(flows, job):
    flow = job(limit=bide.Limit(concurrency=1))
    assert statuses([flows.start(flow, {"name": name}) for name in "ab"]) == ["waiting", "waiting"]
    assert not Slot.objects.exists()


def test_a_kept_slot_holds_for_each_key_and_passes_on_in_order(flows, job, order):
    flow = job(limit=bide.Limit(concurrency=1, per="customer", keep=True))
    runs = [flows.start(flow, {"name": name, "customer": name[0]}) for name in ("a1", "a2", "a3", "a4", "b1")]
    assert statuses(runs) == ["waiting", "queued", "queued", "queued", "waiting"]
    assert runs[1].reason.startswith("It is held back because job is limited to 1 at once for each customer.")
    assert not Deadline.objects.exists()  # standing in line is free too
    flows.cancel(runs[1])
    flows.signal("a1")
    flows.cancel(runs[2])
    assert order == ["a1", "b1", "a3", "a4"]


def test_a_run_refused_by_a_second_limit_does_not_hold_up_the_line_for_the_first(flows, job, order):
    flow = job(
        limit=[bide.Limit(concurrency=2, keep=True), bide.Limit(concurrency=1, per="customer", keep=True)]
    )
    for name in ("a1", "b1", "a2", "c1"):
        flows.start(flow, {"name": name, "customer": name[0]})
    flows.signal("b1")
    assert order == ["a1", "b1", "c1"]
    flows.signal("a1")
    assert order[-1] == "a2"


def test_a_rate_holds_in_every_window_even_after_downtime(flows):
    began = []
    note = bide.step(name="note")(lambda: began.append(flows.now))
    flow = bide.flow(name="job", limit=bide.Limit(rate="3 per hour"))(lambda: note() or bide.sleep(1))
    runs = [flows.start(flow) for _ in range(10)]
    flows.advance("1m")
    assert statuses(runs) == ["succeeded"] * 3 + ["queued"] * 7  # a resume is not counted
    flows.jump("1 day")
    flows.advance("5h")
    assert set(statuses(runs)) == {"succeeded"}
    assert all(b - a >= timedelta(minutes=59) for a, b in zip(began, began[3:], strict=False))
    assert not Slot.objects.exists()
    assert not Deadline.objects.exists()


@pytest.mark.parametrize("limit", [(), bide.Limit(concurrency=1)])
def test_a_higher_priority_goes_first(flows, job, order, limit):
    flow = job(limit=limit)
    for name, priority in (("low", -1), ("first", 0), ("urgent", 5), ("second", None)):
        bide.start(flow, {"name": name}, priority=priority)
        flows.jump("2ms")
    flows.settle()
    assert order == ["urgent", "first", "second", "low"]


def test_one_workspaces_flood_does_not_starve_another(flows, job, order):
    Workspace.objects.create(name="quiet")
    flow = job()
    for _ in range(30):
        bide.start(flow, {"name": "flood"}, priority=9)
    bide.start(flow, {"name": "quiet"}, workspace="quiet")
    flows.settle()
    assert order.index("quiet") <= 1


@pytest.mark.slow
def test_a_paused_flow_holds_new_and_resumed_runs_and_loses_none(flows, job, order):
    flow = job()
    parked = flows.start(flow, {"name": "old"})
    control_flow("default", "job", paused=True)
    new = bide.start_many(flow, [{"name": str(n)} for n in range(103)])  # more than are woken at once
    flows.signal("old")
    assert order == ["old"] and parked.reason.startswith("It is held back because the flow job is paused.")
    control_flow("default", "job", paused=False)
    flows.settle()
    assert (parked.status, set(statuses(new))) == ("succeeded", {"waiting"})
    assert not Slot.objects.exists()


def test_a_slot_lapses_with_its_lease(flows):
    class Crash(BaseException):
        pass

    crashes = [Crash]

    @bide.flow(limit=bide.Limit(concurrency=1, per="customer"))
    def job(customer: str) -> None:
        if crashes:
            raise crashes.pop()

    runs = [Started(bide.start(job, {"customer": "a"}).id) for _ in range(2)]
    with pytest.raises(Crash):
        flows.settle()
    flows.settle()
    assert statuses(runs) == ["running", "queued"]
    flows.advance("16s")
    assert statuses(runs) == ["succeeded", "succeeded"]
    assert LEASES.lapse(runs[0].id) is None


def test_interrupted_runs_pass_the_same_admission_as_new_ones(cluster, ledger):
    first = cluster.worker(worker_flows.__name__, BIDE_LEASE="2s")
    runs = [bide.start(worker_flows.take_a_turn) for _ in range(3)]
    ledger.wait_for("holding", 3)
    first.kill()
    queues.pause(["runs"])
    control_flow("default", "take_a_turn", concurrency=1)
    ledger.release("holding")
    for _ in range(2):
        cluster.worker(worker_flows.__name__)
    eventually(lambda: statuses(runs) == ["queued"] * 3)
    assert ledger.count("holding") == 3
    queues.resume()
    runs += [bide.start(worker_flows.take_a_turn) for _ in range(12)]
    for run in runs:
        run.result(90)
    assert [entry for entry in ledger.entries if entry != "holding"] == ["in", "out"] * 15
    assert Run.objects.filter(segments__closure="worker-crash").count() == 3


@pytest.mark.parametrize(
    ("written", "size", "seconds"),
    [
        ("100/min", 100, 60),
        ("5 per second", 5, 1),
        ("10 / 30s", 10, 30),
        ("2 an Hour", 2, 3600),
        ("7/2 days", 7, 172_800),
    ],
)
def test_rates_read_as_people_write_them(written, size, seconds):
    limit = bide.Limit(rate=written)
    assert (limit.size, limit.period.total_seconds()) == (size, seconds)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rate": "fast"},
        {"rate": "0/s"},
        {"rate": "5/0s"},
        {"rate": "1/month"},
        {"concurrency": 0},
        {"concurrency": 1, "per": "typo"},
    ],
)
def test_a_limit_that_makes_no_sense_is_refused(options):
    with pytest.raises(bide.Invalid):
        bide.flow(name="f", limit=bide.Limit(**options))(lambda customer: None)


def test_an_admin_pauses_a_flow_over_http(api, flows, job):
    flow, admin = job(), api("ada", role="admin")
    assert api("ann").put("/flows/job", {"paused": True}).status_code == 403
    admin.put("/flows/job", {"concurrency": 3})
    shown = admin.put("/flows/job", {"paused": True}).json()
    assert (shown["name"], shown["paused"], shown["concurrency"]) == ("job", True, 3)
    assert shown in admin.get("/flows").json()["items"]
    assert flows.start(flow, {"name": "a"}).status == "queued"


def test_a_default_shares_its_limit_with_the_same_value_given(flows):
    limit = bide.Limit(concurrency=1, per="customer", keep=True)
    flow = bide.flow(name="job", limit=limit)(lambda customer="acme": bide.receive("go"))
    assert statuses([flows.start(flow), flows.start(flow, {"customer": "acme"})]) == ["waiting", "queued"]
