"""An answer counts only for what its task showed, and a replay does not pass over it."""

import importlib
import io
import json
import sys
import time

import pytest
from django.contrib.auth.models import Group
from django.core.management import CommandError, call_command
from pydantic import Field, create_model

import bide
from bide.testing import Started
from recovery.control.forks import fork_run
from recovery.models import Call
from recovery.runs.lifecycle import retry_run
from tests.support.flows import as_flow

pytestmark = pytest.mark.filterwarnings("ignore::recovery.runs.outside_reads.FlowWarning")


class InARow:
    def get(self):
        return int(Group.objects.get().name)

    def set(self, amount):
        Group.objects.all().delete()
        Group.objects.create(name=amount)


class InMemory:
    """No read of this can be noticed."""

    def get(self):
        return self.amount

    def set(self, amount):
        self.amount = amount


@pytest.fixture(params=[InARow, InMemory])
def amount(request, flows):
    return request.param()


@pytest.fixture
def done():
    return []


@pytest.fixture
def pay(done):
    return bide.effect(name="pay")(lambda due: done.append(due))


@pytest.fixture
def reserve(done):
    return bide.step(name="reserve")(lambda: done.append("reserved"))


def ask(**options):
    return bide.ask("Go on?", "group:finance", **options)


@pytest.fixture
def drifted(flows, amount, pay):
    """100 was approved, and the flow now comes to 99,999."""

    def invoice():
        due = amount.get()
        return pay(due) if ask(details=f"Amount: {due}") else "no"

    amount.set(100)
    run = flows.start(as_flow(invoice))
    amount.set(99_999)
    flows.approve(run.task)
    return run


def test_another_amount_than_was_shown_is_not_paid(drifted, done, api):
    assert (drifted.status, done) == ("blocked", [])
    assert "details" in drifted.reason and "99999" not in drifted.reason
    (action,) = api("root", role="admin").get("/recovery-actions").json()["items"]
    assert action["resolutions"] == ["ask_again", "go_on", "fail"]
    both = action["evidence"][0]["data"]
    assert both["the_task_showed"] == {"details": "Amount: 100"}
    assert both["the_flow_now_gives"] == {"details": "Amount: 99999"}
    assert api("vic", role="viewer").get("/recovery-actions").json()["items"][0]["evidence"] == []
    with pytest.raises(CommandError, match="1 would block"):
        call_command("check-flows", stdout=io.StringIO())


def test_asking_again_shows_the_new_amount(flows, drifted, done):
    flows.resolve(drifted, "ask_again")
    assert (drifted.task.details, done) == ("Amount: 99999", [])
    flows.approve(drifted.task)
    assert done == [99_999]
    assert "tester chose: Ask again" in drifted.row.tasks.earliest("id").events.last().comment


def test_going_on_holds_only_for_the_version_that_the_operator_read(flows, drifted, amount, done):
    amount.set(5)
    flows.resolve(drifted, "go_on")
    assert (drifted.status, done) == ("blocked", [])
    flows.resolve(drifted, "go_on")
    assert (drifted.status, done) == ("succeeded", [5])


@pytest.mark.parametrize("how", ["fail", "cancel"])
def test_the_run_can_be_ended_instead(flows, drifted, done, how):
    flows.cancel(drifted) if how == "cancel" else flows.resolve(drifted, "fail")
    assert drifted.status in ("failed", "cancelled") and not done
    assert not drifted.row.actions.filter(state="open").exists()


def test_details_that_change_at_each_replay_have_a_way_out(flows):
    run = flows.start(as_flow(lambda: ask(details=str(time.time())).outcome))
    flows.approve(run.task)
    flows.resolve(run, "go_on")
    flows.resolve(run, "ignore_changes")
    assert run.result == "approved"


@pytest.mark.parametrize(
    "form",
    [
        lambda most: create_model("Limit", n=(int, Field(0, le=most))),
        lambda most: {"properties": {"n": {"type": "integer", "maximum": most}}},
    ],
)
def test_a_form_that_comes_out_differently_blocks(flows, amount, form):
    amount.set(100)
    run = flows.start(as_flow(lambda: ask(form=form(amount.get())).outcome))
    amount.set(200)
    flows.approve(run.task, values={"n": 1})
    assert run.status == "blocked" and "the form of" in run.reason


@pytest.mark.parametrize(("default", "status"), [(None, "succeeded"), ("approved", "blocked")])
def test_at_a_timeout_only_a_default_counts_as_an_answer(flows, amount, default, status):
    amount.set(100)
    run = flows.start(as_flow(lambda: ask(details=str(amount.get()), timeout=5, default=default).outcome))
    amount.set(200)
    flows.advance(5)
    assert run.status == status


@pytest.fixture
def deploy_wording(tmp_path, monkeypatch):
    """Deploys a module that holds nothing but a text."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def deploy(text):
        (tmp_path / "shop_wording.py").write_text(f"TEXT = {text!r}")
        importlib.invalidate_caches()
        return importlib.reload(importlib.import_module("shop_wording"))

    yield deploy
    del sys.modules["shop_wording"]


def test_a_deploy_may_reword_in_any_module_and_both_are_recorded(flows, deploy_wording):
    wording = deploy_wording("Please aprove")
    run = flows.start(as_flow(lambda: [ask(details=wording.TEXT).outcome, bide.sleep(1), bide.sleep(1)]))
    task = run.task
    deploy_wording("Please approve")
    call_command("check-flows", stdout=io.StringIO())
    flows.approve(task)
    flows.advance(1)
    task.refresh_from_db()
    assert (task.details, task.events.get(action="reworded").comment) == ("Please aprove", "Please approve")
    assert ([warning.kind for warning in run.warnings], run.status) == (["reworded"], "waiting")

    wording.TEXT = "Changed with no deploy"
    flows.advance(1)
    assert run.status == "blocked"


def test_a_restart_with_the_same_code_or_more_modules_is_no_deploy(flows, deploy_wording):
    held = ["100"]
    deploy_wording("the same")
    run = flows.start(as_flow(lambda: ask(details=held[0]).outcome))
    deploy_wording("the same")
    importlib.import_module("tests.benchmarks")
    held[0] = "200"
    flows.approve(run.task)
    assert run.status == "blocked"


@pytest.mark.parametrize("reads", ["first", "second"])
def test_a_deploy_excuses_nothing_if_either_pass_read_outside(flows, reads):
    def deploy(which):
        return as_flow(lambda: ask(details=str(Group.objects.count() if which == reads else 1)).outcome)

    run = flows.start(deploy("first"))
    deploy("second")
    flows.approve(run.task)
    assert run.status == "blocked" and "outside a step" in run.reason


def test_a_task_of_the_first_release_is_compared_too(flows):
    amount = InARow()
    amount.set(100)
    body = as_flow(lambda: ask(details=str(amount.get())).outcome)
    same, other = flows.start(body), flows.start(body)
    Call.objects.update(shown="", code="", read_outside=False)
    flows.approve(same.task)
    amount.set(200)
    flows.approve(other.task)
    assert (same.status, other.status) == ("succeeded", "blocked")


def test_a_fork_does_not_carry_an_answer_to_another_amount(flows, amount, reserve):
    amount.set(100)
    run = flows.start(as_flow(lambda: [ask(details=str(amount.get())).outcome, reserve()]))
    flows.approve(run.task)
    amount.set(200)
    fork = Started(fork_run(run.id, run.row.calls.get(kind="step").id))
    flows.settle()
    assert json.loads(fork.row.actions.get().evidence.get().data)["changes"] == ["-100", "+200"]


@pytest.fixture(params=["step", "effect", "notify", "finish", "raise", "start_over", "in a branch"])
def passed_over(request, flows, amount, reserve, pay):
    """Somebody said no to 5,000, and the flow now comes to 5, for which it does not ask."""
    then = {
        "step": reserve,
        "effect": lambda: pay(5),
        "notify": lambda: bide.notify("ann@example.com", "Reserved"),
        "finish": lambda: None,
        "raise": lambda: 1 / 0,
        "start_over": lambda: amount.get() and bide.start_over({"again": True}),
        "in a branch": lambda: bide.gather(reserve),
    }[request.param]

    def body(again=False):
        return "rejected" if again or (amount.get() > 1000 and not ask()) else then()

    amount.set(5000)
    run = flows.start(as_flow(body))
    amount.set(5)
    flows.reject(run.task)
    return run


def test_a_rejection_is_not_passed_over(flows, passed_over, amount, done):
    assert (passed_over.status, done, passed_over.row.calls.count()) == ("blocked", [], 1)
    assert "passed over the recorded approval ask (rejected by tester)" in passed_over.reason
    amount.set(5000)
    flows.resolve(passed_over, "retry")
    assert (passed_over.result, done) == ("rejected", [])


@pytest.mark.parametrize("amount", [InARow], indirect=True)
def test_an_operator_may_let_it_go_on_without_the_answer(flows, passed_over):
    flows.resolve(passed_over, "go_on")
    assert passed_over.status in ("succeeded", "failed")


@pytest.mark.parametrize("kind", ["signal", "child", "open task"])
def test_no_other_answer_is_passed_over(flows, amount, reserve, done, kind):
    check = bide.flow(name="check")(lambda: bide.receive("verdict"))
    wait = {
        "signal": lambda: bide.receive("verdict"),
        "child": lambda: bide.child(check),
        "open task": lambda: bide.gather(ask, lambda: bide.sleep(1)),
    }[kind]
    amount.set(5000)
    run = flows.start(as_flow(lambda: [amount.get() > 1000 and wait(), reserve()]))
    amount.set(5)
    flows.signal("verdict", False)
    flows.advance(1)
    assert (run.status, done) == ("blocked", [])


def test_a_rejected_tool_call_is_not_passed_over(flows, amount, reserve, done):
    @bide.tool(approvers="group:finance")
    def raise_limit() -> None:
        """Raise the credit limit."""

    amount.set(5000)
    run = flows.start(as_flow(lambda: [amount.get() > 1000 and raise_limit(), reserve()]))
    amount.set(5)
    flows.reject(run.task)
    assert (run.status, done) == ("blocked", [])


def test_an_answer_that_one_pass_met_is_not_passed_over_by_the_next(flows, amount, pay, reserve, done):
    def check():
        if amount.get() > 1000 and not ask():
            return bide.step(name="correct")(lambda: amount.set(5))() or bide.receive("never")
        return reserve()

    amount.set(5000)
    run = flows.start(as_flow(lambda: bide.gather(lambda: bide.sleep(1) or pay(1), check)))
    flows.jump(1)
    flows.reject(run.task)
    flows.signal("never")
    assert (run.status, done) == ("blocked", [1])


def test_a_branch_does_not_wait_for_its_siblings_answers(flows, amount, reserve, done):
    amount.set(1)
    branches = [lambda: [ask().outcome, reserve()]] * 3
    run = flows.start(as_flow(lambda: [amount.get(), bide.gather(*branches)]))
    for task in run.tasks[::-1]:
        flows.approve(task)
    assert (run.status, len(done)) == ("succeeded", 3)


def test_a_deploy_may_add_a_step_before_an_answer_or_drop_the_question(flows, reserve, done):
    added, dropped = flows.start(as_flow(lambda: ask().outcome)), flows.start("f")
    as_flow(lambda: reserve() or ask().outcome)
    flows.approve(added.task)
    as_flow(lambda: reserve() or "not asked")
    flows.reject(dropped.task)
    assert (added.result, dropped.result, len(done)) == ("approved", "not asked", 2)
    assert not added.warnings
    assert [(one.kind, "(rejected by tester)" in one.message) for one in dropped.warnings] == [
        ("dropped", True)
    ]


@pytest.mark.parametrize("marked", [bide.step, bide.effect])
def test_an_amount_that_a_step_changed_in_its_argument_is_not_paid_unchanged(flows, pay, done, marked):
    discount = marked(name="discount")(lambda invoice: invoice.update(total=70))

    def body():
        invoice = {"total": 100}
        discount(invoice)
        return bide.ask("Pay?", to="group:finance", details=str(invoice["total"])) and pay(invoice["total"])

    run = flows.start(as_flow(body))
    assert [(one.kind, one.file) for one in run.warnings] == [("mutation", __file__)]
    flows.approve(run.task)
    assert (run.status, done) == ("blocked", [])
    strict = flows.start(bide.flow(name="strict", strict=True)(body))
    assert (strict.status, "changes an argument" in strict.reason) == ("failed", True)


def test_a_retried_step_need_not_lead_to_the_answers_that_its_failure_did(flows, reserve, done):
    divisors = [1, 0]
    divide = bide.step(name="divide")(lambda: 1 / divisors.pop())

    def body():
        try:
            divide()
        except ZeroDivisionError:
            if not ask():
                raise
        reserve()

    run = flows.start(as_flow(body))
    flows.reject(run.task)
    retry_run(run.id)
    flows.settle()
    assert (run.status, done) == ("succeeded", ["reserved"])


def test_a_fork_may_run_steps_again_before_a_child_that_it_reuses(flows, reserve, done):
    inner = bide.flow(name="inner")(lambda: 1)
    run = flows.start(as_flow(lambda: [reserve(), bide.child(inner)]))
    fork = Started(fork_run(run.id, run.row.calls.get(kind="step").id, effects="reuse"))
    flows.settle()
    assert (fork.result, len(done)) == ([None, 1], 2)
