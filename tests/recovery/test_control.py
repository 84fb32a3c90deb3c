"""Forks, compensation, starting over, patch markers and check-flows."""

import io
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command

import bide
from bide.testing import Started
from recovery.control.forking import fork_run
from recovery.models import Call, Run
from recovery.runs.endings import retry_run
from tests.support.flows import as_flow


@pytest.fixture
def done():
    return []


@pytest.fixture
def work(done):
    return lambda mark, name: mark(name=name)(lambda: done.append(name) or len(done))()


def ask(name="ask"):
    return bide.ask("Go on?", "group:finance", name=name).outcome


@pytest.fixture
def finished(flows, work):
    return flows.start(
        as_flow(
            lambda: [
                work(bide.step, "a"),
                work(bide.step, "b"),
                work(bide.effect, "pay"),
                work(bide.step, "c"),
            ]
        )
    )


def fork(flows, run, name, **options):
    forked = Started(fork_run(run.id, run.row.calls.get(name=name).id, **options))
    flows.settle()
    return forked


def test_a_fork_keeps_what_came_before(flows, finished, done):
    assert fork(flows, finished, "c").result == [1, 2, 3, 5]
    assert finished.result == [1, 2, 3, 4]


def test_a_fork_repeats_an_effect_only_by_choice(flows, finished, done):
    with pytest.raises(bide.Conflict, match="would do these again: pay"):
        fork(flows, finished, "b")
    assert fork(flows, finished, "b", effects="reuse").result == [1, 5, 3, 6]
    assert done.count("pay") == 1
    fork(flows, finished, "b", effects="repeat")
    assert done.count("pay") == 2


def test_an_effect_of_unknown_outcome_cannot_be_reused_and_a_live_run_cannot_be_forked(flows):
    pay = bide.effect(name="pay")(lambda: 1 / 0)
    run = flows.start(as_flow(lambda: pay()))
    with pytest.raises(bide.Conflict, match="Only a finished run"):
        fork(flows, run, "pay", effects="repeat")
    flows.resolve(run, "fail")
    with pytest.raises(bide.Conflict, match="have a result to reuse"):
        fork(flows, run, "pay", effects="reuse")


def test_fork_and_bulk_changes_over_http(api, flows, finished):
    admin = api("ada", role="admin")
    calls = {call["name"]: call["id"] for call in admin.get(f"/runs/{finished.id}/calls").json()["items"]}
    assert admin.post(f"/runs/{finished.id}/fork", {"call": calls["a"]}).status_code == 409
    forked = admin.post(f"/runs/{finished.id}/fork", {"call": calls["c"]}).json()
    assert (forked["origin"], forked["source_id"]) == ("fork", str(finished.id))
    ids = {"ids": [forked["id"], str(finished.id)]}
    assert api("oz", workspace="other").post("/bulk/cancel", ids).json()["done"] == []
    tally = admin.post("/bulk/cancel", ids).json()
    assert tally == {"done": [forked["id"]], "refused": {str(finished.id): "This run has already succeeded."}}
    failed = flows.start(as_flow(lambda: 1 / 0))
    assert admin.post("/bulk/retry", {"ids": [str(failed.id), forked["id"]]}).json()["done"] == [
        str(failed.id)
    ]


@pytest.fixture
def trip(done):
    @bide.effect
    def unbook(what: str, fee: Decimal) -> None:
        if what == "stubborn":
            raise bide.NotApplied("no refunds")
        done.append((what, fee))

    @bide.flow
    def trip(bookings: list[str]) -> None:
        for what in bookings:
            bide.compensate(unbook, what, fee=Decimal("1.50"))
        if ask() != "approved":
            raise ValueError("turned down")

    return trip


@pytest.mark.parametrize("ending", ["approve", "reject", "cancel"])
def test_compensations_run_last_first_when_a_run_fails_or_is_cancelled(flows, trip, done, ending):
    run = flows.start(trip, {"bookings": ["flight", "hotel"]})
    getattr(flows, ending)(run if ending == "cancel" else run.task)
    assert done == ([] if ending == "approve" else [("hotel", Decimal("1.50")), ("flight", Decimal("1.50"))])
    with pytest.raises(bide.Conflict):
        retry_run(run.id)


def test_one_failed_compensation_stops_no_other_and_shows_as_a_failed_run(flows, trip, done):
    run = flows.start(trip, {"bookings": ["flight", "stubborn"]})
    flows.cancel(run)
    flows.advance("1m")
    undoing = Run.objects.get(source_id=run.id)
    assert ([what for what, _ in done], undoing.status, undoing.retryable) == (["flight"], "failed", True)
    assert "unbook: NotApplied: no refunds" in undoing.stop_reason
    with pytest.raises(bide.Conflict, match="were undone"):
        fork(flows, run, "ask")


def test_compensation_waits_for_an_effect_that_is_still_under_way(flows, done):
    undo = bide.step(name="undo")(lambda: done.append("undo"))

    @bide.effect
    def book() -> None:
        bide.cancel(bide.run_id())
        flows.settle()
        done.append("book")

    flows.start(as_flow(lambda: bide.compensate(undo) or book()))
    flows.advance("1m")
    assert done == ["book", "undo"]


def test_nobody_can_start_the_compensation_flow_by_name(db):
    with pytest.raises(bide.Invalid, match="no flow named"):
        bide.start("bide.compensation", {"undos": []})


@pytest.fixture
def counter():
    @bide.flow
    def counter(total: int = 0) -> int:
        amount = bide.receive("add")
        if amount is None:
            return total
        bide.start_over({"total": total + amount})

    return counter


def test_a_run_starts_over_with_a_fresh_history_and_keeps_its_key_and_signals(flows, counter):
    first = flows.start(counter, key="k")
    for amount in (1, 2, 3):
        bide.signal("add", amount)
    flows.settle()
    latest = Started(bide.start(counter, key="k").id)
    assert (latest.status, latest.row.calls.count(), Run.objects.count()) == ("waiting", 1, 4)
    assert str(latest.id) in first.reason
    flows.signal("add", None)
    assert first.result == 6


def test_a_parent_and_a_cancel_follow_a_run_that_started_over(flows, counter):
    parent = flows.start(as_flow(lambda: bide.child(counter)))
    flows.signal("add", 5)
    flows.signal("add", None)
    assert parent.result == 5
    run = flows.start(counter)
    flows.signal("add", 1)
    flows.cancel(run)
    assert Started(run.row.latest_id).status == "cancelled"


def test_a_patch_marker_sends_old_and_new_runs_different_ways(flows, work):
    as_flow(lambda: [ask("first"), work(bide.effect, "old"), ask("last")])
    past, before = flows.start("f"), flows.start("f")
    flows.approve(past.task)
    as_flow(
        lambda: [
            ask("first"),
            work(bide.effect, "new" if bide.patched("v2") else "old"),
            ask("last"),
            bide.patched("v2"),
        ]
    )
    assert check_flows()[0]
    for run in (past, before, before):
        flows.approve(run.task)
    assert (past.result[-1], before.result[-1]) == (False, True)
    assert [run.row.calls.get(kind="effect").name for run in (past, before)] == ["old", "new"]


def check_flows():
    printed = io.StringIO()
    try:
        call_command("check-flows", stdout=printed)
    except CommandError:
        return False, printed.getvalue()
    return True, printed.getvalue()


@pytest.mark.parametrize(
    ("code", "passes", "said"),
    [
        (lambda work: [work(bide.effect, "pay"), ask(), work(bide.step, "later")], True, "1 fit"),
        (
            lambda work: [work(bide.effect, "send"), ask()],
            False,
            "without revisiting the recorded effect pay",
        ),
        (lambda work: [work(bide.step, "pay"), ask()], False, "recorded with the kind effect"),
        (
            lambda work: [work(bide.effect, "pay"), ask("renamed")],
            False,
            "no longer reaches the recorded approval",
        ),
        (
            lambda work: [work(bide.step, "new"), work(bide.effect, "pay"), ask()],
            True,
            "past the new step new",
        ),
        (lambda work: [work(bide.effect, "pay") / 0], False, "ZeroDivisionError"),
    ],
)
def test_check_flows_finds_what_would_block_and_runs_nothing(flows, work, done, code, passes, said):
    run = flows.start(as_flow(lambda: [work(bide.effect, "pay"), ask()]))
    as_flow(lambda: code(work))
    passed, printed = check_flows()
    assert (passed, done, Call.objects.count(), run.status) == (passes, ["pay"], 2, "waiting")
    assert said in printed


def test_runs_are_found_by_label(api, flows):
    ann = api("ann")
    as_flow(lambda: None)
    ids = [ann.post("/runs", {"flow": "f", "labels": {"team": team}}).json()["id"] for team in ("a", "b")]
    assert [run["id"] for run in ann.get("/runs", label="team=b").json()["items"]] == ids[1:]
    assert ann.post("/runs", {"flow": "f", "labels": {"team": "\x00"}}).status_code == 422
