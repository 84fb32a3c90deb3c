"""Forks, compensation, starting over, patch markers and check-flows."""

import io
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command

import bide
from bide.testing import Started
from recovery.control.forks import fork_run
from recovery.models import Call, Run, Workspace
from recovery.runs import lifecycle
from recovery.runs.lifecycle import retry_run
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


def test_a_forked_run_is_not_retried_or_forked_into_a_second_payment(flows, work, done):
    divisors = [1, 1, 0]
    quote = bide.step(name="quote")(lambda: 1 / divisors.pop())
    run = flows.start(as_flow(lambda: [quote(), work(bide.effect, "pay")]))
    fork(flows, run, "quote")
    with pytest.raises(bide.Conflict, match="forked"):
        retry_run(run.id)
    with pytest.raises(bide.Conflict, match="already forked"):
        fork(flows, run, "quote")
    assert done == ["pay"]


@pytest.mark.parametrize(
    ("name", "act"),
    [
        ("notify", lambda: bide.notify("ann@example.com", "Hello")),
        ("signal", lambda: bide.signal("paid").id),
        ("start", lambda: bide.start("other").id),
    ],
)
def test_a_fork_sends_and_starts_nothing_again_without_a_choice(flows, work, name, act):
    bide.flow(name="other")(lambda: None)
    run = flows.start(as_flow(lambda: [work(bide.step, "a"), act()][1]))
    with pytest.raises(bide.Conflict, match=f"would do these again: {name}"):
        fork(flows, run, "a")
    assert fork(flows, run, "a", effects="reuse").result == run.result


def test_a_fork_keeps_nothing_that_is_about_to_be_undone(flows, trip):
    run = flows.start(trip, {"bookings": ["flight"]})
    bide.cancel(run.id)
    with pytest.raises(bide.Conflict, match="were undone"):
        fork(flows, run, "ask")


def test_a_run_that_goes_on_under_another_id_cannot_be_forked(flows, counter):
    run = flows.start(counter)
    flows.signal("add", 1)
    with pytest.raises(bide.Conflict, match="Only a finished run"):
        fork(flows, run, "receive")


def test_retrying_a_fork_does_not_wait_for_a_child_that_it_never_had(flows):
    inner = bide.flow(name="inner")(lambda: 1 / 0)
    run = flows.start(as_flow(lambda: bide.child(inner)))
    forked = fork(flows, run, "inner", effects="reuse")
    retry_run(forked.id)
    flows.settle()
    assert (forked.status, "forked from" in forked.reason) == ("failed", True)


def test_a_retry_reopens_what_a_broken_deploy_withdrew(flows):
    divisors = [1, 0]
    flaky = bide.step(name="flaky", retries=1, backoff="1h")(lambda: 1 // divisors.pop())

    def body():
        return bide.gather(flaky, ask, lambda: bide.receive("go"), lambda: bide.sleep("3h"))

    run = flows.start(as_flow(body))
    as_flow(lambda: 1 / 0)
    with pytest.warns(match="After a deploy"):
        flows.advance("2h")
    assert run.status == "failed"
    as_flow(body)
    retry_run(run.id)
    flows.signal("go", "sent")
    flows.approve(run.task)
    flows.advance("1h")
    assert run.result == [1, "approved", "sent", None]


def test_a_retried_compensation_does_all_that_failed_and_nothing_else(flows, done):
    down = {"car", "hotel"}

    @bide.effect(retries=0)
    def unbook(what: str, **extra: str) -> None:
        if what in down:
            raise bide.NotApplied
        done.append((what, extra))

    def body():
        for what in ("flight", "hotel", "car"):
            bide.compensate(unbook, what, why="ill")
        raise ValueError

    run = flows.start(as_flow(body))
    down.clear()
    retry_run(Run.objects.get(source_id=run.id).id)
    flows.settle()
    assert done == [(what, {"why": "ill"}) for what in ("flight", "car", "hotel")]


def test_nobody_can_take_the_key_of_a_compensation(flows, trip):
    run = flows.start(trip, {"bookings": ["flight"]})
    with pytest.raises(bide.Invalid, match="Bide's own"):
        bide.start(trip, {"bookings": []}, key=f"bide:compensation:{run.id}")


def test_a_child_that_starts_over_as_it_is_cancelled_is_still_cancelled(flows, counter, monkeypatch):
    parent = flows.start(as_flow(lambda: bide.child(counter)))
    bide.signal("add", 1)
    lock_run = lifecycle.queries.lock_run

    def start_over_first(run_id):
        monkeypatch.setattr(lifecycle.queries, "lock_run", lock_run)
        flows.settle()
        return lock_run(run_id)

    monkeypatch.setattr(lifecycle.queries, "lock_run", start_over_first)
    lifecycle.CANCEL_CHILD.handle(str(parent.row.calls.get().id))
    assert Run.objects.get(origin="continuation").status == "cancelled"


def test_a_flow_cancels_only_in_its_own_workspace(flows, counter):
    Workspace.objects.create(name="other")
    victim = flows.start(counter)
    run = flows.start(as_flow(lambda id: bide.cancel(id)), {"id": str(victim.id)}, workspace="other")
    flows.advance("1m")
    assert (victim.status, "no such run" in run.reason) == ("waiting", True)


def test_a_marker_in_a_branch_is_false_once_the_run_is_past_that_gather(flows):
    def deploy(marker):
        return as_flow(lambda: [bide.gather(marker, lambda: ask("first"))[0], ask("last")][0])

    past, within = flows.start(deploy(lambda: None)), flows.start("f")
    flows.approve(past.task)
    deploy(lambda: bide.patched("v2"))
    for run in (past, within, within):
        flows.approve(run.task)
    assert (past.result, within.result) == (False, True)


def test_check_flows_calls_no_check(flows, done):
    pay = bide.effect(name="pay", check=lambda: done.append("asked") or 1 / 0)(lambda: 1 / 0)
    run = flows.start(as_flow(lambda: pay()))
    run.row.calls.update(state="checking")
    assert (check_flows()[0], done) == (True, ["asked"])
