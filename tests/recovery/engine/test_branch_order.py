"""Branches that share state meet it in the order of events, on every pass."""

from contextvars import ContextVar

import pytest

import bide
from bide.testing import Started
from humantasks.models import Task
from humantasks.tasks.completion import answer
from recovery.control.forks import fork_run
from recovery.models import Call, Receipt
from tests.support.flows import as_flow


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(("order", "paid"), [(["approve", "pay"], ["A-17"]), (["pay", "approve"], [])])
def test_a_replay_takes_the_path_that_the_first_pass_took(flows, swapped, order, paid):
    payments = []
    pay = bide.effect(name="pay")(lambda order: payments.append(order))

    @bide.flow
    def handlers() -> None:
        approved = []
        branches = [
            lambda: approved.append(bide.receive("approve")),
            lambda: bide.receive("pay") and approved and pay("A-17"),
        ]
        bide.gather(*(branches[::-1] if swapped else branches))
        bide.sleep("1h")

    run = flows.start(handlers)
    for name in order:
        flows.signal(name, True)
    flows.advance("1h")
    assert (run.status, payments) == ("succeeded", paid)


def test_events_that_all_come_before_one_resume_keep_their_order(flows):
    @bide.flow
    def collect() -> list[str]:
        heard = []
        bide.gather(*(lambda name=name: heard.append(bide.receive(name)) for name in "abc"))
        return heard

    run = flows.start(collect)
    for name in "cab":
        bide.signal(name, name)
    flows.settle()
    assert run.result == list("cab")


def test_a_timer_that_is_overdue_comes_before_a_later_signal(flows):
    @bide.flow
    def collect() -> list[str]:
        heard = []
        bide.gather(
            lambda: heard.append(bide.receive("s")), lambda: heard.append(bide.sleep("1h") or "timer")
        )
        return heard

    run = flows.start(collect)
    flows.jump("2h")
    flows.signal("s", "signal")
    assert run.result == ["timer", "signal"]


def test_the_steps_of_a_plain_gather_run_branch_by_branch(flows):
    ran = []
    work = bide.step(name="work")(lambda name: ran.append(name))
    inner = lambda: bide.gather(lambda: work("a"), lambda: work("b"))  # noqa: E731
    flows.start(as_flow(lambda: bide.gather(lambda: [inner(), work("c")], lambda: work("d"))))
    assert ran == list("abcd")


def test_what_a_loser_did_to_shared_state_is_replayed(flows):
    @bide.flow
    def tally() -> list[int]:
        votes = []

        def count():
            while True:
                votes.append(bide.receive("vote"))

        bide.race(count, lambda: bide.sleep("1h"))
        bide.sleep("1h")
        return votes

    run = flows.start(tally)
    flows.signal("vote", 1), flows.signal("vote", 2)
    flows.advance("1h")
    flows.signal("vote", 3)
    flows.advance("1h")
    assert run.result == [1, 2]
    fork = Started(fork_run(run.id, Call.objects.get(name="sleep", branch="").id))
    flows.advance("1h")
    assert fork.result == [1, 2]


def test_a_deploy_may_change_a_race_s_loser(flows):
    def define(loser):
        return bide.flow(name="f")(lambda: [bide.race(loser, lambda: bide.receive("win")), bide.sleep("1h")])

    run = flows.start(define(lambda: bide.receive("old")))
    flows.signal("win", "won")
    define(lambda: bide.step(name="new")(pytest.fail)("it ran") or bide.receive("new"))
    flows.advance("1h")
    assert run.result == ["won", None]


def test_a_signal_that_a_loser_saw_last_is_kept_and_still_replayed(flows):
    @bide.flow
    def both_or_timeout() -> list[str]:
        seen = []
        both = lambda: bide.gather(lambda: seen.append(bide.receive("a")), lambda: bide.receive("b"))  # noqa: E731
        bide.race(both, lambda: bide.sleep("1h"))
        bide.sleep("1h")
        return seen

    run = flows.start(both_or_timeout)
    flows.signal("a", "first")
    flows.advance("2h")
    assert (run.result, Receipt.objects.get().state) == (["first"], "accepted")


def test_an_effect_gets_the_arguments_that_it_was_called_with(flows):
    charged = []

    @bide.effect(backoff="1h")
    def charge(items: list[str]) -> None:
        charged.append(list(items))
        if len(charged) == 1:
            raise bide.NotApplied

    @bide.flow
    def shop() -> None:
        cart = ["book"]
        bide.gather(lambda: charge(cart), lambda: cart.append(bide.receive("add")))

    run = flows.start(shop)
    flows.signal("add", "yacht")
    flows.advance("1h")
    assert (run.status, charged) == ("succeeded", [["book"], ["book"]])


def test_each_branch_has_its_own_context(flows):
    tenant = ContextVar("tenant", default="")

    def as_tenant(name):
        tenant.set(tenant.get() + name)
        bide.sleep(1)
        return tenant.get()

    run = flows.start(
        as_flow(
            lambda: [
                tenant.set("-") and bide.gather(lambda: as_tenant("a"), lambda: as_tenant("b")),
                tenant.get(),
            ]
        )
    )
    flows.advance(2)
    assert run.result == [["-a", "-b"], "-"]


@pytest.mark.parametrize(("asks_again", "result"), [(False, "approved"), (True, "worked")])
def test_an_answer_that_comes_while_a_rival_works_is_heard_first(flows, asks_again, result):
    @bide.step
    def work() -> str:
        answer(Task.objects.get(), "ann", "approved", None, "", {})
        return "worked"

    @bide.flow
    def racing() -> list:
        heard = []

        def ask():
            heard.append(bide.ask("Go on?", "group:finance").outcome)
            return bide.receive("more") if asks_again else heard[0]

        return [bide.race(ask, work), list(heard), bide.sleep(1)]

    run = flows.start(racing)
    flows.advance(1)
    assert run.result == [result, ["approved"], None]
