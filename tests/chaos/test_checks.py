"""The checks that a short run cannot exercise, each on made-up evidence from both sides of its line."""

import json
from types import SimpleNamespace as Row

import pytest

from tests.chaos import checks
from tests.chaos.faults import Struck
from tests.chaos.fleet import Death
from tests.chaos.operator import Decision
from tests.chaos.plan import Job
from tests.chaos.timings import LEASE

_EMPTY = """calls segments receipts actions notes messages tasks answered provider struck cuts decisions died
    culprits deadlines doctor undrained cards mails webhooks files booked launched launches
    refused_by_teams streamed"""
WORKER, OTHER = 11, 12
SLOW, LOCKED = "a workspace's steps are slow", "a transaction stays open after a signal"


def breaches(check, checkpoint=False, **given):
    """The evidence has one innocent run, which began at 100 and succeeded."""
    run = Row(id="run", key="job", status="succeeded", result="{}", created_at=100, parent_call_id=None)
    run.input = json.dumps({"job": "job", "checkpoint": checkpoint})
    evidence = {name: [] for name in _EMPTY.split()} | {"skews": {}, "quiet": True, "max_delay": 5}
    evidence |= {"runs": [run], "jobs": {"job": Job("job", "timer", 1, 1, 0.5)}}
    return list(check(checks.Facts(Row(**evidence | given))))


def segment(began, ended, closure="completed"):
    return Row(run_id="run", started_at=began, ended_at=ended, closure=closure, worker=f"host:{WORKER}")


def call(kind, state, **more):
    return Row(id="call", run_id="run", kind=kind, name="pay", state=state, created_at=100, **more)


def action(kind, **more):
    return Row(id="action", kind=kind, subject="call", run_id="run", state="resolved", reason="", **more)


def timer(ended):
    return call("timer", "succeeded", due_at=101, settled_at=ended)


def request(seconds):
    return Row(job="job", what="start", asked_at=100, at=100 + seconds)


def mail(seconds):
    return Row(id="mail", channel="email", state="sent", attempts=1, created_at=100, ended_at=100 + seconds)


WAITS = {
    "the reply to its start": lambda seconds: {"answered": [request(seconds)]},
    "its start": lambda seconds: {"segments": [segment(100 + seconds, 100 + seconds)]},
    "a pass": lambda seconds: {"segments": [segment(100, 100 + seconds)]},
    "the end of its timer": lambda seconds: {"calls": [timer(101 + seconds)]},
    "going on after its timer": lambda seconds: {
        "calls": [timer(101)],
        "segments": [segment(99, 99.5), segment(101 + seconds, 101 + seconds)],
    },
    "its email": lambda seconds: {"messages": [mail(seconds)]},
}


@pytest.mark.parametrize("what", WAITS)
def test_an_innocent_may_wait_for_an_outage_but_not_for_a_neighbour(what):
    def found(seconds, fault):
        return breaches(checks.innocents_unharmed, struck=[Struck(fault, 100, 110)], **WAITS[what](seconds))

    assert found(4, SLOW) == found(9, "crash PostgreSQL") == []
    assert [f"{what} took 9.0 s" in breach for breach in found(9, SLOW)] == [True]
    assert found(60, "crash PostgreSQL")


def test_a_timer_gets_one_second_beside_an_open_transaction():
    def found(late, fault):
        return breaches(
            checks.innocents_unharmed, struck=[Struck(fault, 100, 130)], calls=[timer(101 + late)]
        )

    assert found(0.9, LOCKED) == found(1.5, SLOW) == []
    assert found(1.5, LOCKED)


def test_a_takeover_may_take_two_leases_and_the_usual_delay():
    def found(seconds):
        segments = [segment(100, 100, "worker-crash"), segment(100 + seconds, 100 + seconds)]
        kill = Struck("kill -9 a worker during a step", 100, 100, (WORKER,))
        return breaches(checks.innocents_unharmed, struck=[kill], segments=segments)

    assert not found(2 * LEASE + 4) and found(2 * LEASE + 6)


@pytest.mark.parametrize(
    ("fault", "pids", "rightly"),
    [
        ("kill -9 a worker during an effect", (WORKER,), True),
        ("a step segfaults", (WORKER,), True),
        ("a step segfaults", (OTHER,), False),
        ("a step holds the GIL", (WORKER,), False),
        ("a body spins", (WORKER,), False),
        ("SIGTERM a worker", (WORKER,), False),
        ("make PostgreSQL read-only", (), False),
        (LOCKED, (), False),
    ],
)
def test_only_a_stopped_worker_loses_a_lease_or_sends_an_effect_to_review(fault, pids, rightly):
    given = {"struck": [Struck(fault, 100, 110, pids)], "segments": [segment(100, 101, "worker-crash")]}
    assert bool(breaches(checks.innocents_unharmed, **given)) != rightly
    given |= {"calls": [call("effect", "succeeded")], "actions": [action("unknown_effect", created_at=108)]}
    assert bool(breaches(checks.ended_or_blocked_for_a_reason, **given)) != rightly


@pytest.mark.parametrize("kind", ["crash_loop", "stuck_flow"])
def test_an_innocent_is_never_blamed_even_if_it_was_freed(kind):
    crashes = [segment(at, at, "worker-crash") for at in (100, 110, 120)]
    given = {"struck": [Struck("a step segfaults", 100, 130, (WORKER,))], "segments": crashes}
    assert not breaches(checks.ended_or_blocked_for_a_reason, **given)
    assert breaches(checks.ended_or_blocked_for_a_reason, actions=[action(kind)], **given)


@pytest.mark.parametrize(
    ("flow", "right", "wrong"),
    [
        ("segfault", ("blocked", "crash_loop"), ("running", "")),
        ("swallow", ("blocked", "stuck_flow"), ("blocked", "crash_loop")),
        ("spin", ("blocked", "stuck_flow"), ("running", "")),
        ("raw_begin", ("failed", "Misuse"), ("succeeded", "")),
        ("timed_out", ("failed", "TimedOut"), ("failed", "OperationalError")),
        ("gil", ("succeeded", ""), ("blocked", "crash_loop")),
        ("limited", ("succeeded", ""), ("queued", "")),
    ],
)
def test_a_noisy_run_must_meet_its_own_end(flow, right, wrong):
    def found(status, cause):
        run = Row(key="noisy 1", flow=flow, status=status, stop_reason=cause, actions=[])
        return breaches(checks.faults_stayed_where_they_began, culprits=[run])

    assert not found(*right) and found(*wrong)


@pytest.mark.parametrize(
    ("seen", "most"),
    [
        ("connections kept", 0),
        ("webhooks unsent", 0),
        ("polls unanswered", 0),
        ("Redis clients added", 50),
        ("replies other than 503", 0),
    ],
)
def test_what_a_fault_saw_is_bounded(seen, most):
    def found(number):
        struck = [Struck(SLOW, 100, 110, seen={seen: number})]
        return breaches(checks.faults_stayed_where_they_began, struck=struck)

    assert not found(most) and found(most + 1)


@pytest.mark.parametrize(
    ("fault", "exits", "rightly"),
    [
        ("a step segfaults", {WORKER: -11}, True),
        ("a step segfaults", {WORKER: -11, OTHER: -11}, False),
        ("a body spins", {WORKER: 70}, True),
        ("a body spins", {WORKER: 1}, False),
        ("a body spins", {WORKER: None}, False),
        ("a step holds the GIL", {WORKER: None}, True),
        ("a step holds the GIL", {WORKER: None, OTHER: None}, False),
        ("a step holds the GIL", {WORKER: -9}, False),
    ],
)
def test_a_noisy_run_takes_at_most_its_own_worker_with_it(fault, exits, rightly):
    died = [Death("worker", pid, status) for pid, status in exits.items() if status]
    given = {"struck": [Struck(fault, 100, 110, tuple(exits))], "died": died}
    found = breaches(checks.faults_stayed_where_they_began, **given)
    assert bool(found + breaches(checks.doctor_clean_and_database_quiet, **given)) != rightly


@pytest.mark.parametrize(
    ("killed", "checkpoint", "resolution", "most"),
    [
        (False, True, None, 1),
        (True, False, None, 1),
        (True, True, None, 2),
        (True, False, "restart", 2),
        (True, False, "record_result", 1),
    ],
)
def test_a_command_starts_again_only_from_a_checkpoint_or_for_the_operator(
    killed, checkpoint, resolution, most
):
    def found(times):
        struck = [Struck("kill -9 a runner", 100, 101, seen={"runner of": "job"})] * killed
        given = {"struck": struck, "decisions": [Decision("action", "job", resolution, 200, {})]}
        return breaches(checks.nothing_happened_twice, checkpoint, launched=["job"] * times, **given)

    assert not found(most) and found(most + 1)


@pytest.mark.parametrize(("checkpoint", "rightly"), [(False, True), (True, False)])
def test_a_killed_runner_goes_to_review_only_without_a_checkpoint(checkpoint, rightly):
    struck = [Struck("kill -9 a runner", 100, 101, seen={"runner of": "job"})]
    given = {"struck": struck, "actions": [action("ambiguous_remote_recovery_evidence")]}
    assert bool(breaches(checks.ended_or_blocked_for_a_reason, checkpoint, **given)) != rightly


@pytest.mark.parametrize(("made", "rightly"), [(1, True), (2, False)])
def test_a_resume_goes_to_review_only_if_a_cut_hid_its_commit(made, rightly):
    killed = Struck("kill -9 a runner", 100, 101, seen={"runner of": "job"})
    given = {
        "struck": [killed, Struck("cut just after COMMIT", 101, 102)],
        "actions": [action("ambiguous_remote_recovery_evidence", created_at=110)],
        "launches": [Row(run_id="run", attempt=2)],
    }
    found = breaches(checks.ended_or_blocked_for_a_reason, True, launched=["job"] * made, **given)
    assert bool(found) != rightly


@pytest.mark.parametrize(("rows", "rightly"), [(["a"], True), (["a", "b"], False), ([], False)])
def test_a_transaction_leaves_exactly_the_row_that_it_recorded(rows, rightly):
    calls = [call("transaction", "succeeded", result='"a"')]
    assert bool(breaches(checks.nothing_happened_twice, calls=calls, booked=rows)) != rightly


@pytest.mark.parametrize(("items", "rightly"), [("ab", True), ("aab", False), ("b", False), ("ba", False)])
def test_a_stream_holds_each_item_once_and_in_order(items, rightly):
    run = Row(id="run", key="job", status="succeeded", parent_call_id=None, input='{"job": "job"}')
    run.result, streamed = '{"booked": ["a", "b"]}', [Row(run_id="run", data=f'"{item}"') for item in items]
    assert bool(breaches(checks.nothing_happened_twice, runs=[run], streamed=streamed)) != rightly
