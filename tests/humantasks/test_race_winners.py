"""A task in a race: whoever is told that they have decided has, however far behind the workers are."""

from datetime import timedelta

import pytest
from django.db.models import F

import bide
from bide.testing import Started
from humantasks.models import Task
from humantasks.tasks import completion, drafts
from humantasks.tasks.completion import BeingDecided, answer
from recovery.deadlines.dispatcher import fire
from recovery.models import Call, Deadline
from recovery.runs.waits import expire_wait
from tests.humantasks.helpers import YES, route
from tests.recovery.worker_flows import ask_both
from tests.support.api import person, signed_in
from tests.support.flows import as_flow
from tests.support.ledger import eventually
from tests.support.races import at_once


def ask(title):
    return f"{title} {bide.ask(title, 'group:finance').outcome}"


def task(title):
    return Task.objects.get(title=title)


def say(title, outcome="approved", by="ann"):
    """With no worker to play it."""
    answer(task(title), by, outcome, None, "")


def nap(seconds):
    return lambda: bide.sleep(seconds) or f"slept {seconds}"


def fire_timers():
    for wait in Call.objects.filter(kind="timer", state="waiting").order_by("-due_at"):
        expire_wait(wait.id)


@pytest.mark.parametrize("recorded_by", ["this release", "the first release"])
def test_the_second_answer_is_refused_and_told_who_won(flows, api, recorded_by):
    bob = api("bob", groups=["finance"])
    run = flows.start(ask_both)
    if recorded_by == "the first release":
        Call.objects.update(races=None, number=None)
    say("B", "rejected")
    early = bob.post(route(task("A"), "complete"), YES)
    assert (early.status_code, early.json()["code"], task("A").status) == (409, "being_decided", "open")
    flows.settle()
    late = bob.post(route(task("A"), "complete"), YES)
    assert (run.result, late.status_code, late.json()["winner"]["by"]) == ("B rejected", 410, "ann")
    assert late.json()["detail"] == "This task was cancelled: another task was rejected by ann first."


@pytest.mark.parametrize("fired", [True, False])
def test_an_approval_after_the_timer_is_refused(flows, fired):
    run = flows.start(as_flow(lambda: bide.race(lambda: ask("A"), nap(5))))
    flows.jump(8)
    if fired:
        fire_timers()
    with pytest.raises(bide.Gone, match="a timer ran out first"):
        flows.approve(task("A"))
    assert run.result == "slept 5"


@pytest.mark.parametrize(
    "race",
    [
        lambda: bide.race(nap(5), lambda: ask("A")),
        lambda: bide.race(nap(5), lambda: bide.race(lambda: ask("A"), nap(7))),
    ],
)
def test_an_answer_that_was_confirmed_wins_whatever_settles_before_it_is_played(flows, race):
    run = flows.start(as_flow(race))
    flows.jump(2)
    say("A")
    flows._clock.shift(-10)  # the clock of the worker that fires the timers is behind
    Call.objects.filter(kind="timer").update(due_at=F("due_at") - timedelta(seconds=20))
    fire_timers()
    assert not Call.objects.filter(state="waiting").exists()
    flows.jump(10)
    flows.settle()
    assert run.result == "A approved"


def test_a_branch_with_two_waits_has_not_won_after_the_first(flows):
    run = flows.start(as_flow(lambda: bide.race(lambda: ask("A1") + ask("A2"), lambda: ask("B"))))
    say("A1")
    with pytest.raises(BeingDecided):
        say("B")
    flows.settle()
    say("B")
    with pytest.raises(BeingDecided):
        say("A2")
    flows.settle()
    assert run.result == "B approved"


def test_answers_that_are_not_rivals_never_wait_for_each_other(flows):
    def both(one, other):
        return lambda: bide.gather(lambda: ask(one), lambda: ask(other), name="panel")

    run = flows.start(as_flow(lambda: bide.gather(lambda: bide.race(both("A", "B"), nap(5)), both("C", "D"))))
    for title in "CADB":
        say(title)
    flows.settle()
    assert run.status == "succeeded"


def test_an_answer_given_while_a_rival_runs_its_step_wins(flows):
    slow = bide.step(name="slow")(lambda: say("A") or "computed")
    assert flows.start(as_flow(lambda: bide.race(lambda: ask("A"), slow))).result == "A approved"


def test_overdue_timers_settle_in_the_order_that_they_were_due(flows):
    timers = flows.start(as_flow(lambda: bide.race(nap(10), nap(5))))
    flows.jump(20)
    fire_timers()
    flows.settle()
    listening = flows.start(as_flow(lambda: bide.race(lambda: bide.receive("c"), nap(5))))
    flows.jump(20)
    flows.signal("c", "late")
    assert (timers.result, listening.result) == ("slept 5", "slept 5")


def test_the_page_keeps_what_was_typed(flows):
    bob = person("bob", groups=["finance"])
    flows.start(ask_both)
    say("B")
    page = signed_in(bob).post(f"/inbox/{task('A').id}/", YES | {"comment": "after much thought"})
    assert page.status_code == 409 and "being decided" in page.text and "after much thought" in page.text
    assert drafts.read_draft(task("A"), bob)["comment"] == "after much thought"


@pytest.mark.smoke
def test_of_two_who_click_together_one_is_told_that_the_other_won(cluster, monkeypatch):
    monkeypatch.setattr(completion, "DECISION_SECONDS", 120)
    cluster.worker(ask_both.__module__)
    for _ in range(10):
        run = Started(bide.start(ask_both).id)
        eventually(lambda run=run: run.status == "waiting")
        ends = at_once(*(lambda one=one: answer(one, one.title, "approved", None, "") for one in run.tasks))
        (won,) = (end for end in ends if isinstance(end, Task))
        (lost,) = (end for end in ends if isinstance(end, bide.Gone))
        eventually(lambda run=run: run.status == "succeeded")
        assert (run.result, lost.extra["winner"]["by"]) == (f"{won.title} approved", won.title)


@bide.flow
def asked_below(title: str, depth: int) -> str:
    return bide.child(asked_below, {"title": title, "depth": depth - 1}) if depth else ask(title)


def at_depth(title, depth):
    return lambda: bide.child(asked_below, {"title": title, "depth": depth - 1}) if depth else ask(title)


def play_one_transition(flows):
    """Fire the earliest deadline that is due. False if there is none."""
    due = Deadline.objects.filter(due_at__lte=flows.now).order_by("due_at").first()
    return bool(due) and (fire(due.kind, due.key, str(due.token)) or True)


@pytest.mark.parametrize(("a", "b"), [(1, 1), (0, 1), (1, 0), (2, 2)])
def test_an_answer_in_a_child_run_holds_back_its_rival_until_it_has_won(flows, a, b):
    run = flows.start(as_flow(lambda: bide.race(at_depth("A", a), at_depth("B", b))))
    say("B", "rejected")
    while task("A").is_open:
        with pytest.raises(BeingDecided):
            say("A", by="bob")
        assert play_one_transition(flows)
    flows.settle()
    assert run.result == "B rejected"
    assert task("A").ending == "This task was cancelled: another task was rejected by ann first."


def test_an_answer_in_a_child_run_is_refused_after_its_parents_timer(flows):
    run = flows.start(as_flow(lambda: bide.race(at_depth("A", 1), nap(60))))
    Call.objects.filter(kind="timer").update(due_at=F("due_at") - timedelta(minutes=2))
    with pytest.raises(BeingDecided):
        say("A")
    flows.advance(60)
    assert (run.result, task("A").lost_to["kind"]) == ("slept 60", "timer")


def test_a_task_whose_branch_loses_after_its_answer_says_so(flows, api):
    flows.start(as_flow(lambda: bide.race(lambda: ask("A") and nap(60)(), lambda: ask("B"))))
    flows.reject(task("A"), by="ann")
    flows.approve(task("B"), by="bob")
    reader, lost = api("cy", groups=["finance"]), "then lost a race, because another task was approved by bob"
    assert lost in reader.get(route(task("A"))).json()["ending"]
    assert lost in signed_in(reader.user).get(f"/inbox/{task('A').id}/").text
    assert "lost" not in reader.get(route(task("B"))).json()["ending"]


def test_the_loser_keeps_their_comment(flows, api):
    browser = signed_in(api("bob", groups=["finance"]).user)
    flows.start(ask_both)
    flows.approve(task("B"))
    assert "a long reason" in browser.post(f"/inbox/{task('A').id}/", YES | {"comment": "a long reason"}).text
