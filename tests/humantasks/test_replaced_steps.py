"""Details that differ because a step was renamed or replaced are no rewording."""

import pytest

import bide
from recovery.models import Call
from tests.recovery.replays.support import command, replayed
from tests.support.flows import as_flow

pytestmark = pytest.mark.filterwarnings("ignore::recovery.runs.outside_reads.FlowWarning")
HINT = 'pin its old name with name="price"'


def step(name, value=0):
    return bide.step(name=name)(lambda: value)


def ask(details):
    return bide.ask("Pay?", "group:finance", details=details)


@pytest.fixture
def paid():
    return []


@pytest.fixture(params=["plain", "gathered", "in a branch", "async"])
def deploy(request, paid):
    send = bide.effect(name="send")(lambda amount: paid.append(amount))

    def deploy(*steps, label="Amount"):
        """The last step gives the amount."""
        words = f"{label}: {{}}"

        def plain():
            gathered = request.param == "gathered"
            amount = (bide.gather(*steps) if gathered else [one() for one in steps])[-1]
            ask(words.format(amount))
            send(amount)

        async def asynchronous():
            amount = [await one.aio() for one in steps][-1]
            await bide.ask.aio("Pay?", "group:finance", details=words.format(amount))
            await send.aio(amount)

        bodies = {"async": asynchronous, "in a branch": lambda: bide.gather(step("other"), plain)}
        flow = as_flow(bodies.get(request.param, plain))
        flow.definition = f"{label} {steps}"  # as an edit of its source would
        return flow

    deploy.shape = request.param
    return deploy


@pytest.fixture
def renamed(flows, deploy):
    run = flows.start(deploy(step("price", 100)))
    deploy(step("quote", 9000))
    flows.approve(run.task)
    return run


def test_a_renamed_step_does_not_change_what_was_approved(flows, renamed, deploy, paid):
    for _ in range(2):  # the second pass finds the new step recorded
        assert (renamed.status, paid) == ("blocked", [])
        assert renamed.row.actions.get(state="open").kind == "changed_question"
        assert "new step" in renamed.reason and "quote" in renamed.reason and HINT in renamed.reason
        flows.resolve(renamed, "retry")
    deploy(step("price", 9000))
    flows.resolve(renamed, "retry")
    assert (renamed.status, paid) == ("succeeded", [100])


@pytest.mark.parametrize("choice", ["go_on", "ask_again"])
def test_the_new_amount_can_be_accepted(flows, renamed, paid, choice):
    flows.resolve(renamed, choice)
    if choice == "ask_again":
        assert (renamed.task.details, paid) == ("Amount: 9000", [])
        flows.approve(renamed.task)
    assert paid == [9000]


@pytest.mark.parametrize(
    ("before", "after", "label"),
    [
        (["price"], ["price"], "Sum"),
        (["price"], ["price", "added"], "Sum"),
        (["price", "removed"], ["price"], "Sum"),
        (["price"], ["quote"], "Amount"),
    ],
)
def test_other_deploys_pass(flows, deploy, paid, before, after, label):
    run = flows.start(deploy(*(step(name, 100) for name in before)))
    deploy(*(step(name, 100) for name in after), label=label)
    flows.approve(run.task)
    assert (run.status, paid) == ("succeeded", [100]), run.reason


def test_a_step_that_another_branch_has_yet_to_reach_was_not_passed_over(flows):
    def other():
        return bide.sleep(1), step("later")()

    def asks():
        return step("added")(), ask("Reworded")

    run = flows.start(as_flow(lambda: bool(bide.gather(lambda: ask("Worded"), other))))
    flows.advance(1)
    first = Call.objects.get(kind="approval").number
    Call.objects.filter(name="later").update(number=first - 1)  # as if that branch had been the quicker
    as_flow(lambda: bool(bide.gather(asks, other)))
    flows.approve(run.task)
    assert run.status == "succeeded", run.reason


def test_a_replay_names_the_step_that_was_passed_over(flows, deploy):
    run = flows.start(deploy(step("price", 100)))
    deploy(step("quote", 9000))
    outcome = replayed(run)
    assert (outcome["verdict"], HINT in outcome["message"]) == ("unsure", True), outcome
    deploy(step("price", 100), step("added"))
    assert "name=" not in command("replay", run.id)[1]
