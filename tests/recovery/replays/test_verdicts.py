"""What `bide replay` says of each kind of run, from the database and from its export alike."""

import asyncio
import inspect
import json
from contextlib import suppress
from pathlib import Path

import pytest
from django.core.management import CommandError
from pydantic import BaseModel

import bide
from recovery.control.erasure import erase_run
from recovery.models import Workspace
from recovery.runs.definitions import FLOWS
from tests.recovery.engine import programs
from tests.recovery.replays.support import command, deploy, exported, replayed


@bide.step
def double(number: int) -> int:
    return number * 2


@bide.step
def broken(number: int) -> int:
    raise KeyError(f"no {number}")


@bide.effect
def pay(amount: int) -> str:
    return "paid"


@pytest.fixture
def both(tmp_path):
    def replay(run):
        live, from_file = replayed(run), replayed(exported(run, tmp_path))
        # An export spells the saved traceback's paths from the working folder.
        assert json.dumps(from_file).replace(f"{Path.cwd()}/", "") == json.dumps(live).replace(
            f"{Path.cwd()}/", ""
        )
        return live

    return replay


def test_a_finished_run_gives_the_same_result_or_shows_both(flows, both):
    run = flows.start(deploy(lambda: double(2)))
    assert both(run).items() >= {"verdict": "same_result", "result": 4, "exit": 0}.items()
    deploy(lambda: double(2) + 0.0)
    assert (
        both(run).items() >= {"verdict": "different_result", "recorded": "4", "now": "4.0", "exit": 4}.items()
    )


def test_a_result_in_another_order_is_different(flows, both):
    run = flows.start(deploy(lambda: [1, 2]))
    deploy(lambda: [2, 1])
    assert both(run)["verdict"] == "different_result"


def test_a_divergence_shows_both_calls_and_the_line(flows, both):
    run = flows.start(deploy(lambda: pay(5)))
    deploy(lambda: pay(6))
    line = inspect.currentframe().f_lineno - 1
    found = both(run)
    assert (found["verdict"], found["exit"], found["file"], found["line"]) == ("diverged", 5, __file__, line)
    assert (found["recorded"], found["now"]) == ('effect pay: {"amount": 5}', 'effect pay: {"amount":6}')
    assert "amount differs" in found["message"]


@pytest.mark.parametrize(
    "code", [lambda: "paid", lambda: (double(1), pay(5))[1], lambda: (pay(5), bide.sleep("1h"))[0]]
)
def test_a_finished_run_diverges_if_an_effect_is_dropped_or_a_call_is_added(flows, both, code):
    run = flows.start(deploy(lambda: pay(5)))
    deploy(code)
    assert both(run)["verdict"] == "diverged"


def test_a_failed_step_is_not_run_and_both_tracebacks_are_shown(flows, both):
    run = flows.start(deploy(lambda: broken(double(1))))
    found = both(run)
    assert (found["verdict"], found["exit"], found["calls"]) == ("same_failure", 3, ["broken"])
    assert (
        "broken(double(1))" in found["traceback"] and 'raise KeyError(f"no {number}")' in found["traceback"]
    )
    assert "A retry would make broken again." in found["notes"]
    assert replayed(run, "--run-step")["step"] == {"error": "KeyError: 'no 2'"}


def test_a_mended_body_says_where_a_retry_goes_on_and_the_retry_does(flows, both):
    run = flows.start(deploy(lambda: pay(double(1) // 0)))
    assert both(run)["verdict"] == "same_failure"
    deploy(lambda: pay({}[double(1)]))
    assert both(run)["verdict"] == "new_failure"
    deploy(lambda: pay(double(1)))
    found = both(run)
    assert (found["verdict"], found["exit"]) == ("mended", 0)
    assert "A retry would go on from the effect pay." in found["message"]
    command("runs", "retry", run.id)
    flows.settle()
    assert run.result == "paid"


def test_a_caught_failure_is_still_what_a_retry_makes_again(flows, both):
    def careful():
        with suppress(KeyError):
            broken(1)
        return pay(1)

    run = flows.start(deploy(lambda: broken(1)))
    deploy(careful)
    assert both(run).items() >= {"verdict": "mended", "calls": ["broken"]}.items()


def test_a_blocked_run_is_replayed_and_retried(flows, both):
    run = flows.start(deploy(lambda: (double(1), bide.receive("go"))))
    deploy(lambda: (double(2), bide.receive("go")))
    flows.signal("go", 1)
    flows.advance("1h")
    assert (run.status, both(run)["verdict"]) == ("blocked", "diverged")
    deploy(lambda: (double(1), bide.receive("go")))
    assert both(run)["verdict"] == "goes_on"
    command("runs", "retry", run.id)
    flows.settle()
    assert run.status == "succeeded"


def test_an_unknown_outcome_is_neither_retried_nor_run_again(flows, both):
    @bide.effect
    def wire() -> None:
        raise OSError

    run = flows.start(deploy(lambda: wire()))
    assert both(run).items() >= {"status": "blocked", "verdict": "waits", "calls": ["wire"]}.items()
    with pytest.raises(CommandError, match="Resolve its recovery action"):
        command("runs", "retry", run.id)


def test_run_step_never_runs_an_effect(flows):
    calls = []

    @bide.effect
    def wire() -> None:
        calls.append(1)
        raise bide.NotApplied(retry=False)

    run = flows.start(deploy(lambda: wire()))
    with pytest.raises(CommandError, match="never the effect wire"):
        command("replay", run.id, "--run-step")
    assert calls == [1]


def test_a_waiting_and_then_cancelled_run_stops_at_its_waits_and_its_compensation_replays(flows, both):
    def body():
        bide.compensate(pay, -1)
        bide.gather(lambda: bide.ask("Pay?", "group:finance"), lambda: bide.sleep("1d"))

    run = flows.start(deploy(body))
    waits = {
        "verdict": "waits",
        "calls": [str(call) for call in run.row.calls.filter(state="waiting").order_by("number")],
        "exit": 0,
    }
    assert both(run).items() >= waits.items()
    flows.cancel(run)
    assert both(run).items() >= (waits | {"status": "cancelled"}).items()
    assert replayed(f"bide:compensation:{run.id}")["verdict"] == "same_result"


def test_a_failed_task_group_fails_the_same_way(flows, both):
    async def body():
        async with asyncio.TaskGroup() as group:
            group.create_task(bide.sleep.aio("1d"))
            group.create_task(broken.aio(1))

    found = both(flows.start(deploy(body)))
    assert (found["verdict"], found["file"]) == ("same_failure", __file__)


def test_children_files_streams_typed_signals_and_starting_over(flows, both):
    class Paid(BaseModel):
        amount: int

    @bide.step
    def save() -> bide.File:
        return bide.File.save("a.txt", "the content")

    @bide.flow
    def inner() -> set[str]:
        return {"a", "b"}

    def body(again: bool = True):
        bide.stream("log", save().name)
        if again:
            bide.start_over({"again": not (bide.child(inner) and bide.receive("paid", returns=Paid).amount)})

    run = flows.start(deploy(body))
    flows.signal("paid", {"amount": 3})
    assert both(run)["message"] == 'It gives the same result: it starts over with {"again":false}'


@pytest.mark.parametrize("is_async", [False, True], ids=["plain", "async"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_generated_flow_fits_at_every_wait_and_at_its_end(flows, both, monkeypatch, seed, is_async):
    monkeypatch.setattr(programs, "world", programs.World())
    generator = programs.Generator(seed, is_async=is_async, shares_state=True)
    input = {"program": generator.node(3), "shares_state": True}
    run, cancelled = (flows.start(programs.define()[is_async], input) for _ in range(2))
    flows.cancel(cancelled)
    assert both(cancelled)["verdict"] in ("waits", "same_result")
    for kind, number in generator.events():
        if kind == "receive":
            flows.signal(f"{run.id} {number}", number)
    for _ in range(6):
        assert both(run)["verdict"] == ("waits" if run.status == "waiting" else "same_result")
        if run.status != "waiting":
            break
        flows.approve(run.tasks[0]) if run.tasks else flows.advance("400 days")


def test_runs_that_cannot_be_replayed_get_the_reason(flows):
    Workspace.objects.create(name="other")
    run, other = (flows.start(deploy(lambda: 1), key="k", workspace=name) for name in ("default", "other"))
    assert replayed("k", "--workspace", "other")["run"] == str(other.id)
    erase_run(run.id, by="ana")
    del FLOWS["subject"]
    said = {"k": "several runs", run.id: "erased", other.id: "BIDE_FLOWS", "x": "pruned", "x.json": "No such"}
    for name, why in said.items():
        with pytest.raises(CommandError, match=why):
            command("replay", name)
