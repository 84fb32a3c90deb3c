"""`bide runs resolve`, and the commands that lead to it."""

import shlex

import pytest
from django.core.management import CommandError

import bide
from recovery.claims.recovery_actions import add_evidence
from recovery.runs.unknown_effects import CONTRADICTION
from tests.observe.helpers import command
from tests.recovery.replays import support
from tests.support.flows import as_flow


@pytest.fixture
def faults():
    return ["a bug"]


@pytest.fixture
def run(flows, faults):
    @bide.effect
    def pay() -> int:
        if faults:
            raise KeyError(faults.pop())
        return 7

    return flows.start(as_flow(lambda: pay()))


def offered(text):
    lines = [shlex.split(line)[2:] for line in text.splitlines() if line.startswith("    bide runs resolve")]
    return {words[2]: words for words in lines}


@pytest.mark.parametrize(
    ("choice", "status", "result"),
    [("happened", "succeeded", "5"), ("not_happened", "succeeded", "7"), ("fail", "failed", "null")],
)
def test_each_command_that_show_gives_works_once(flows, run, choice, status, result):
    words = ["5" if word == "JSON" else word for word in offered(command("show", run.id))[choice]]
    assert "You chose" in command(*words, "--note", "asked the bank")
    flows.advance(0)
    action = run.row.actions.get()
    assert (run.status, run.row.result) == (status, result)
    assert (action.resolved_by, action.note) == ("the command line", "asked the bank")
    assert not offered(command("show", run.id))
    with pytest.raises(CommandError, match="already resolved"):
        command(*words)
    with pytest.raises(CommandError, match="no open recovery action"):
        command("resolve", run.id, choice)


def test_replay_and_retry_point_to_the_action(run):
    out = support.command("replay", run.id)[1]
    assert "runs retry" not in out and list(offered(out)) == ["happened", "not_happened", "fail"]
    with pytest.raises(CommandError, match=f"bide runs resolve {run.id}") as refusal:
        command("retry", run.id)
    assert "Only a run that failed" not in str(refusal.value)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["maybe"], "choose one of happened"),
        (["happened"], "result"),
        (["happened", "--result", '"five"'], "result"),
        (["happened", "--result", "{"], "not JSON"),
        (["not_happened", "--result", "5"], "would not use a result"),
        (["fail", "--action", "x"], "recovery action"),
        (["fail", "--at-version", "9" * 30], "at version 1"),
        (["fail", "--wait", "soon"], "wait"),
    ],
)
def test_bad_input_changes_nothing(run, words, said):
    with pytest.raises(CommandError, match=said):
        command("resolve", run.id, *words)
    assert (run.status, run.row.actions.get().state) == ("blocked", "open")


def test_a_command_from_before_new_evidence_is_refused(run):
    words = offered(command("show", run.id))["not_happened"]
    add_evidence(run.row.actions.get().subject, "late_result", {"result": "paid"}, workspace="default")
    with pytest.raises(CommandError, match="Read its evidence again"):
        command(*words)
    assert "paid" in command("show", run.id)


def test_one_of_several_actions_must_be_named(run):
    CONTRADICTION.open("other", "It came late.", workspace="default", run_id=run.id)
    with pytest.raises(CommandError, match="add --action"):
        command("resolve", run.id, "fail")
    command(*offered(command("show", run.id))["acknowledge"])
    assert run.row.actions.get(state="open").kind == "unknown_effect"
