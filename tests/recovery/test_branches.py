import pytest

import bide
from recovery.models import Deadline, Receipt, Run
from tests.support.flows import as_flow


def ask(title="Go on?", **options):
    return bide.ask(title, "group:finance", **options).outcome


def test_gather_opens_every_wait_before_it_parks_and_answers_never_cross(flows):
    run = flows.start(as_flow(lambda: bide.gather(lambda: ask("A"), lambda: ask("B"), lambda: 3)))
    first, second = run.tasks
    flows.reject(second)
    assert run.status == "waiting"
    flows.approve(first)
    assert run.result == ["approved", "rejected", 3]


def test_gather_lets_the_others_finish_before_it_raises(flows):
    run = flows.start(as_flow(lambda: bide.gather(lambda: 1 / 0, ask)))
    flows.approve(run.task)
    assert run.reason == "ZeroDivisionError: division by zero"


def test_a_timer_that_wins_a_race_withdraws_the_approval(flows):
    run = flows.start(as_flow(lambda: bide.race(lambda: ask(timeout="4h"), lambda: bide.sleep(1) or "slept")))
    task = run.task
    flows.advance(1)
    assert run.result == "slept"
    assert not Deadline.objects.exists()
    with pytest.raises(bide.Gone, match="cancelled"):
        flows.approve(task)


def test_an_answer_in_a_losing_branch_holds_up_no_effect(flows):
    entered, pay = [], bide.effect(name="pay")(lambda: "paid")

    def branch(name, wait):
        return lambda: entered.append(name) or wait()

    @bide.flow
    def racing() -> list[str]:
        won = bide.race(branch("loser", lambda: ask() + ask()), branch("winner", lambda: bide.receive("c")))
        bide.sleep("1h")
        return [won, pay()]

    run = flows.start(racing)
    flows.approve(run.task)
    flows.signal("c", "signal")
    entered.clear()
    flows.advance("1h")
    assert (run.result, entered) == (["signal", "paid"], ["loser", "winner"])


def test_when_both_are_ready_the_earlier_wins_and_the_other_signal_is_not_lost(flows):
    @bide.flow
    def either() -> list[str]:
        return [bide.race(lambda: bide.receive("a"), lambda: bide.receive("b")) for _ in range(2)]

    run = flows.start(either)
    bide.signal("b", "first")
    bide.signal("a", "second")
    flows.settle()
    assert run.result == ["first", "second"]
    assert set(Receipt.objects.values_list("state", flat=True)) == {"consumed"}


def test_an_effect_in_a_race_is_refused_at_any_depth(flows):
    paid = []
    pay = bide.effect(name="pay")(lambda: paid.append(1))
    run = flows.start(as_flow(lambda: bide.race(lambda: bide.gather(pay))))
    assert "cannot be called in a race" in run.reason
    assert not paid


def test_a_result_given_in_place_of_a_callable_is_explained(flows):
    assert "give it callables" in flows.start(as_flow(lambda: bide.gather(bide.now()))).reason


def test_parking_cannot_be_caught_and_finally_runs_no_step_early(flows):
    ran = []
    work = bide.step(name="work")(lambda what: ran.append(what))

    @bide.flow
    def stubborn() -> str:
        try:
            ask()
        except:  # noqa: E722
            try:  # noqa: SIM105
                work("walked past")
            except BaseException:
                pass
            return "swallowed"
        finally:
            work("finally")
        return "answered"

    run = flows.start(stubborn)
    assert (run.status, ran) == ("waiting", [])
    flows.approve(run.task)
    assert (run.result, ran) == ("answered", ["finally"])


@pytest.fixture
def review():
    @bide.flow
    def review(pages: int) -> int:
        if ask() != "approved":
            raise ValueError("turned down")
        return pages * 2

    return review


def child_of(run):
    return bide.testing.Started(Run.objects.exclude(id=run.id).get().id)


def test_a_child_gives_its_result_to_its_parent(flows, review):
    run = flows.start(as_flow(lambda: bide.child(review, {"pages": "4"})))
    assert child_of(run).row.parent.id == run.id
    flows.approve(child_of(run).task)
    assert run.result == 8


def test_a_failed_child_raises_in_its_parent(flows, review):
    @bide.flow
    def parent() -> str:
        try:
            return bide.child(review, {"pages": 1})
        except bide.RunFailed as error:
            return str(error)

    run = flows.start(parent)
    flows.reject(child_of(run).task)
    assert run.result.endswith("failed. ValueError: turned down")


def test_retrying_a_parent_retries_its_failed_child(flows):
    from recovery.runs.lifecycle import retry_run

    divisors = [1, 0]
    divide = bide.step(name="divide")(lambda: 6 // divisors.pop())
    inner = bide.flow(name="inner")(lambda: divide())
    run = flows.start(as_flow(lambda: bide.child(inner)))
    assert run.status == "failed"
    retry_run(run.id)
    flows.settle()
    assert run.result == 6


@pytest.mark.parametrize("how", ["cancel", "timeout"])
def test_a_child_that_nobody_waits_for_is_cancelled(flows, review, how):
    run = flows.start(as_flow(lambda: bide.child(review, {"pages": 1}, timeout="1d")))
    flows.cancel(run) if how == "cancel" else flows.advance("1d")
    assert (child_of(run).status, child_of(run).tasks) == ("cancelled", [])
    assert not Deadline.objects.exists()
