"""`map`, and `gather` with `concurrency`."""

import threading

import pytest
from django.db import transaction

import bide
from recovery.models import Call, Workspace
from recovery.runs.lifecycle import retry_run
from tests.support.flows import as_flow


class Crowd:
    """Lets calls through only `size` at a time, and notes the most that were in at once."""

    def __init__(self, size):
        self._barrier, self._inside, self.most = threading.Barrier(size, timeout=30), set(), 0

    def join(self, item):
        self._inside.add(item)
        self._barrier.wait()
        self.most = max(self.most, len(self._inside))
        self._barrier.wait()
        self._inside.remove(item)
        return item * 2


@pytest.mark.parametrize("kind", ["step", "effect"])
def test_calls_overlap_up_to_the_concurrency_and_results_keep_their_order(flows, kind):
    crowd = Crowd(4)
    double = getattr(bide, kind)(name="double")(lambda item: crowd.join(item))
    run = flows.start(as_flow(lambda: bide.map(double, range(12), concurrency=4)))
    assert (run.result, crowd.most) == (list(range(0, 24, 2)), 4)


def test_a_run_has_no_more_attempts_under_way_than_the_setting_allows(flows, settings):
    settings.BIDE_PARALLEL_STEPS, crowd = 3, Crowd(3)
    double = bide.step(name="double")(lambda item: crowd.join(item))
    calls = [lambda item=item: double(item) for item in range(9)]
    assert len(flows.start(as_flow(lambda: bide.gather(*calls, concurrency=9))).result) == 9
    assert crowd.most == 3


def test_an_item_that_waits_keeps_its_place(flows):
    run = flows.start(as_flow(lambda: bide.map(lambda n: bide.ask(n, "group:a").outcome, ["1", "2", "3"], 2)))
    assert [task.title for task in run.tasks] == ["1", "2"]
    flows.reject(run.tasks[1])
    assert [task.title for task in run.tasks] == ["1", "3"]
    for task in run.tasks:
        flows.approve(task)
    assert run.result == ["approved", "rejected", "approved"]


@pytest.mark.parametrize(("before", "after", "open_now"), [(2, 1, 2), (1, 3, 1), (None, 1, 3)])
def test_a_deploy_changes_the_concurrency_only_of_new_calls(flows, before, after, open_now):
    def define(concurrency):
        asks = [lambda: bide.ask("Go?", "group:a").outcome] * 4
        return bide.flow(name="f")(lambda: bide.gather(*asks, concurrency=concurrency))

    run = flows.start(define(before))
    define(after)
    flows.approve(run.tasks[0])
    assert len(run.tasks) == open_now


def test_the_others_finish_before_an_error_is_raised_and_a_retry_repeats_only_that(flows):
    ran, broken = [], {2}

    @bide.step
    def load(item: int) -> int:
        ran.append(item)
        return 1 // (item not in broken)

    run = flows.start(as_flow(lambda: bide.map(load, range(5), 2)))
    assert (run.status, sorted(ran)) == ("failed", [0, 1, 2, 3, 4])
    broken.clear()
    retry_run(run.id)
    flows.settle()
    assert (run.result, ran[5:]) == ([1] * 5, [2])


def test_an_unknown_effect_blocks_the_run_once_the_others_have_ended(flows):
    pay = bide.effect(name="pay")(lambda amount: 10 // amount)
    run = flows.start(as_flow(lambda: bide.map(pay, [1, 0, 2])))
    assert (run.status, Call.objects.filter(name="pay", state="succeeded").count()) == ("blocked", 2)
    flows.resolve(run, "happened", 7)
    assert run.result == [10, 7, 5]


def test_steps_that_use_the_database_share_the_tests_transaction(flows):
    @bide.step
    def create(number: int) -> None:
        with transaction.atomic():
            Workspace.objects.create(name=f"made-{number}")
            transaction.set_rollback(number % 2 == 1)

    assert flows.start(as_flow(lambda: bide.map(create, range(40), 20))).status == "succeeded"
    assert Workspace.objects.filter(name__startswith="made-").count() == 20


def test_a_step_in_a_race_is_left_behind_when_its_branch_loses(flows):
    release = threading.Event()
    slow = bide.step(name="slow")(lambda _: release.wait(60))
    run = flows.start(
        as_flow(lambda: bide.race(lambda: bide.map(slow, [1]), lambda: bide.sleep(0.1) or "late"))
    )
    release.set()
    assert run.result == "late"


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: bide.map([1], str), "a step or another function first"),
        (lambda: bide.map(str, {1, 2}), "fixed order"),
        (lambda: bide.map(str, "abc"), "give a list"),
        (lambda: bide.map(str, [1], 0), "1 or more"),
        (lambda: bide.map(str, [1], "5"), "whole number"),
        (lambda: bide.map(str, iter(int, 1)), "at most 20,000"),
    ],
)
def test_a_mistake_is_named(flows, call, said):
    assert said in flows.start(as_flow(call)).reason


def test_no_items_give_no_results(flows):
    assert flows.start(as_flow(lambda: [bide.map(str, []), bide.gather()])).result == [[], []]


def test_a_retry_reaches_an_effect_that_later_items_waited_for(flows):
    paid, closed = [], {"b"}

    @bide.effect(not_applied=KeyError)
    def pay(name: str) -> None:
        if name in closed:
            raise KeyError(name)
        paid.append(name)

    run = flows.start(as_flow(lambda: bide.map(pay, ["a", "b", "c"], concurrency=1)))
    closed.clear()
    retry_run(run.id)
    flows.settle()
    assert (run.status, paid) == ("succeeded", ["a", "c", "b"])
