"""A parked run meets changed code. Defining a flow again stands for the deploy."""

import pytest

import bide
from recovery.runs.definitions import FLOWS


@pytest.fixture
def calls():
    return []


@pytest.fixture
def work(calls):
    return lambda mark, name, *args: mark(name=name)(lambda *args: calls.append(name))(*args)


def deploy(body):
    return bide.flow(name="order")(body)


def approval():
    return bide.ask("Go on?", "group:finance").outcome


def test_steps_may_be_added_and_differently_named_calls_reordered(flows, work, calls):
    run = flows.start(deploy(lambda: work(bide.step, "a") or work(bide.effect, "pay") or approval()))
    deploy(lambda: work(bide.step, "new") or work(bide.effect, "pay") or work(bide.step, "a") or approval())
    flows.approve(run.task)
    assert (run.result, calls) == ("approved", ["a", "pay", "new"])


def test_a_renamed_effect_blocks_the_run_by_name_and_does_not_run_again(flows, work, calls):
    run = flows.start(deploy(lambda: work(bide.effect, "pay") or approval()))
    deploy(lambda: work(bide.effect, "transfer") or approval())
    flows.approve(run.task)
    assert run.status == "queued"
    assert "in case a deploy is under way" in run.reason
    flows.advance("61s")
    assert (run.status, calls) == ("blocked", ["pay"])
    assert "without revisiting the recorded effect pay" in run.reason

    deploy(lambda: work(bide.effect, "pay") or approval())
    flows.resolve(run, "retry")
    assert (run.result, calls) == ("approved", ["pay"])


@pytest.mark.parametrize(
    ("mark", "argument", "said"),
    [(bide.step, 2, "other arguments"), (bide.effect, 1, "recorded with the kind step, and is now effect")],
)
def test_a_call_that_no_longer_matches_never_gets_the_old_result(flows, work, calls, mark, argument, said):
    run = flows.start(deploy(lambda: work(bide.step, "a", 1) or approval()))
    deploy(lambda: work(mark, "a", argument) or approval())
    flows.approve(run.task)
    flows.advance("2m")
    assert (run.status, calls) == ("blocked", ["a"])
    assert said in run.reason


def test_an_approval_does_not_carry_over_to_another_question(flows):
    run = flows.start(deploy(lambda: bide.ask("Pay 10?", "user:a").outcome))
    deploy(lambda: bide.ask("Pay 10,000?", "user:a").outcome)
    flows.approve(run.task)
    flows.advance("2m")
    assert run.status == "blocked"


def test_an_unknown_flow_is_retried_through_a_rolling_deploy(flows):
    run = flows.start(flow := deploy(approval))
    del FLOWS["order"]
    flows.approve(run.task)
    flows.advance("20s")
    FLOWS["order"] = flow
    flows.advance("40s")
    assert run.result == "approved"
    assert not run.row.actions.exists()


def test_cancelling_a_blocked_run_closes_its_action(flows):
    run = flows.start(deploy(approval))
    del FLOWS["order"]
    flows.approve(run.task)
    flows.advance("2m")
    assert "No flow is named order" in run.reason
    flows.cancel(run)
    assert run.row.actions.values_list("state", "resolution").get() == ("resolved", "cancelled")


def test_a_branch_that_reaches_a_new_effect_waits_for_its_siblings_to_replay(flows, work, calls):
    def first():
        return bide.sleep("1h") or work(bide.effect, "late")

    run = flows.start(deploy(lambda: bide.gather(first, lambda: work(bide.effect, "early"))))
    flows.advance("1h")
    assert (run.status, calls) == ("succeeded", ["early", "late"])


def test_a_wait_that_a_deploy_removed_is_withdrawn_when_the_run_finishes(flows):
    run = flows.start(deploy(lambda: bide.gather(lambda: bide.sleep("1h"), approval)))
    task = run.task
    deploy(lambda: bide.gather(lambda: bide.sleep("1h")))
    with pytest.warns(match="After a deploy"):
        flows.advance("1h")
    task.refresh_from_db()
    assert (run.status, task.status) == ("succeeded", "cancelled")


def test_each_segment_names_the_versions_that_it_ran_under(flows, settings):
    settings.BIDE_CODE_VERSION = "v1"
    run = flows.start(deploy(approval))
    settings.BIDE_CODE_VERSION, settings.BIDE_LEASE = "v2", "20s"
    flows.approve(run.task)
    first, second = run.row.segments.order_by("id")
    assert (first.code_version, second.code_version) == ("v1", "v2")
    assert first.policy_version != second.policy_version
