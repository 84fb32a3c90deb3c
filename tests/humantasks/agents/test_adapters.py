import logging

import pytest
from pydantic import BaseModel

import bide
from humantasks.agents.models import AgentState, Proposal
from humantasks.agents.plans import Arguments
from recovery.base.metrics import MetricsCollector
from recovery.models import Call
from recovery.runs import queries
from recovery.values import canonical, digest
from tests.humantasks.agents import scripted
from tests.humantasks.agents.support import profile
from tests.support.flows import as_flow


@pytest.fixture(params=scripted.FRAMEWORKS)
def make(request):
    return scripted.FRAMEWORKS[request.param]


class World:
    """Two tools, and a model that makes its moves in order and ends by repeating what it heard."""

    def __init__(self, make, *moves, **options):
        self.sent, self.looked_up, self.model_calls, self.heard = [], [], 0, []

        @bide.tool(risk="high", target="to", approvers="group:finance", secret=["token"], retries=0)
        def mail(to: str, text: str = "Hello", token: str = "") -> str:
            """Send a mail."""
            if to == "nobody":
                raise bide.NotApplied("there is no such mailbox")
            self.sent.append(to)
            return f"sent to {to}"

        def look_up(name: str) -> str:
            """Find an address."""
            self.looked_up.append(name)
            return f"{name}@example.com"

        def script(heard):
            self.model_calls, self.heard = self.model_calls + 1, heard
            left = len(heard)
            for move in moves:
                if left == 0:
                    return move
                left -= len(move)
            return " | ".join(heard)

        self.script, self.tools = script, [mail, look_up]
        self.agent = make(script, self.tools)
        self.flow = as_flow(lambda prompt="Write to them.": bide.run_agent(self.agent, prompt, **options))


def mail(to, **more):
    return ("mail", {"to": to, **more})


def proposal_of(task):
    return task.wait.round.proposal


@pytest.mark.slow
def test_no_model_call_or_tool_is_repeated_however_often_the_run_replays(flows, make):
    world = World(make, [("look_up", {"name": "x"})], [mail("x"), ("look_up", {"name": "y"})], [mail("y")])
    run = flows.start(world.flow)
    for _ in range(2):
        queries.wake_run(run.id)
        flows.settle()
        flows.approve(run.task)
    assert run.result == "x@example.com | sent to x | y@example.com | sent to y"
    assert (world.model_calls, world.sent, world.looked_up) == (4, ["x", "y"], ["x", "y"])
    assert AgentState.objects.count() == 1


def test_a_turn_that_fails_is_tried_again_without_the_model_calls_before_it(flows, make):
    world = World(make, [("look_up", {"name": "x"})], [mail("x")])
    outages = [1, 2]

    def flaky(heard):
        if outages and len(heard) == outages[0]:
            raise ConnectionError(outages.pop(0))
        return world.script(heard)

    world.agent = make(flaky, world.tools)
    run = flows.start(world.flow)
    flows.advance("1m")
    flows.approve(run.task)
    flows.advance("1m")
    assert run.result == "x@example.com | sent to x"
    assert (world.model_calls, world.sent, outages) == (3, ["x"], [])


@pytest.mark.parametrize("first", ["a", "b"])
def test_answers_to_parallel_calls_never_cross(flows, make, first):
    world = World(make, [mail("a"), mail("b")])
    run = flows.start(world.flow)
    tasks = {proposal_of(task).target: task for task in run.tasks}
    answers = {
        "a": lambda: flows.approve(tasks["a"]),
        "b": lambda: flows.reject(tasks["b"], comment="Not b."),
    }
    answers.pop(first)()
    assert (run.status, world.model_calls) == ("waiting", 1)
    answers.popitem()[1]()
    assert run.result == "sent to a | The call did not run. tester rejected the call: Not b."
    assert world.sent == ["a"]


def test_the_model_hears_of_an_edit_and_its_old_call_needs_a_new_approval(flows, make, ann):
    world = World(make, [mail("x")], [mail("x")])
    run = flows.start(world.flow)
    first = proposal_of(run.task)
    edit = {"plan_hash": first.plan_hash, "arguments": {"to": "y"}}
    assert ann.post(f"/proposals/{first.id}/edit", edit).status_code == 201
    flows.approve(run.task)
    assert world.sent == ["y"]
    assert "A reviewer edited this call" in world.heard[0] and '"to": "y"' in world.heard[0]
    assert (run.status, proposal_of(run.task).target) == ("waiting", "x")


def test_the_same_call_after_a_rejection_is_a_new_proposal_and_does_not_run(flows, make):
    world = World(make, [mail("x")], [mail("x")])
    run = flows.start(world.flow)
    first = proposal_of(run.task)
    flows.reject(run.task, by="ann", comment="Wrong person.")
    second = proposal_of(run.task)
    assert world.heard == ["The call did not run. ann rejected the call: Wrong person."]
    assert second.replaces == first and second.plan_hash != first.plan_hash
    assert world.sent == []


def test_the_model_is_told_of_denials_failures_and_arguments_that_do_not_fit(flows, make):
    profile({"targets": ["boss"], "decision": "deny"}, {"decision": "allow"})
    world = World(make, [mail("boss"), mail("nobody"), mail(["x"]), mail("x")])
    denied, failed, unfit, sent = flows.start(world.flow).result.split(" | ")
    assert denied == "The call did not run. The guardrails denied the call. Rule 1 denies it."
    assert failed == "The call did not run. there is no such mailbox"
    assert "valid string" in unfit
    assert (sent, world.sent, Proposal.objects.count()) == ("sent to x", ["x"], 3)


def test_an_agent_that_never_finishes_is_stopped(flows, make):
    world = World(make, *[[("look_up", {"name": "x"})]] * 10, max_turns=3)
    run = flows.start(world.flow)
    assert (run.status, world.model_calls) == ("failed", 3)
    assert "max_turns" in run.reason


def test_prompts_and_arguments_reach_no_log_or_metric_and_secrets_no_history(flows, make, caplog):
    caplog.set_level(logging.DEBUG)
    world = World(make, [mail("MARKER-to", text="MARKER-text", token="HIDDEN")])
    run = flows.start(world.flow, {"prompt": "MARKER-prompt"})
    flows.approve(run.task, comment="MARKER-comment")
    assert run.result == "sent to MARKER-to"
    assert "MARKER" not in caplog.text + repr(list(MetricsCollector().collect()))
    assert "HIDDEN" not in repr(list(Call.objects.values()))
    guess = Proposal.objects.get().plan.arguments
    unkeyed = [digest(canonical(one, "guess")) for one in (guess, Arguments(guess.values))]
    assert not Call.objects.filter(digest__in=unkeyed).exists()


def test_a_tool_that_asks_for_the_frameworks_own_approval_is_refused(flows, make):
    ran = []

    def wipe() -> str:
        """Wipe everything."""
        ran.append("wipe")
        return "wiped"

    def script(heard):
        return "done" if heard else [("wipe", {})]

    if make is scripted.langchain:
        from langchain.agents.middleware import HumanInTheLoopMiddleware

        agent = make(script, [wipe], middleware=[HumanInTheLoopMiddleware(interrupt_on={"wipe": True})])
    elif make is scripted.openai_agents:
        from agents import function_tool

        agent = make(script, [function_tool(wipe, needs_approval=True)])
    else:
        from pydantic_ai import Tool

        agent = make(script, [Tool(wipe, requires_approval=True)])
    run = flows.start(as_flow(lambda: bide.run_agent(agent, "Go.")))
    assert (run.status, ran) == ("failed", [])
    assert "mark it with @bide.tool" in run.reason


def test_an_async_tool_runs_after_approval(flows, make):
    @bide.tool
    async def restart(service: str) -> dict[str, bool]:
        """Restart a service."""
        return {service: True}

    agent = make(lambda heard: heard[0] if heard else [("restart", {"service": "web"})], [restart])
    run = flows.start(as_flow(lambda: bide.run_agent(agent, "Go.")))
    flows.approve(run.task)
    assert run.result == '{"web":true}'


@pytest.mark.parametrize("explicit", [False, True])
def test_an_openai_agent_parks_after_a_handoff(flows, explicit):
    from agents import handoff

    world = World(scripted.openai_agents, [("transfer_to_support", {})], [mail("x")])
    onward = handoff(world.agent) if explicit else world.agent
    world.agent = scripted.openai_agents(world.script, [], name="triage", handoffs=[onward])
    run = flows.start(world.flow)
    flows.approve(run.task)
    assert run.result.endswith("sent to x")
    assert (world.model_calls, world.sent) == (3, ["x"])


class Summary(BaseModel):
    sent: int


def test_structured_output_comes_back_typed(flows):
    world = World(scripted.pydantic_ai, [mail("x")], [("final_result", {"sent": 1})])
    agent = scripted.pydantic_ai(world.script, world.tools, output_type=Summary)
    run = flows.start(as_flow(lambda: bide.run_agent(agent, "Go.", returns=Summary).sent))
    flows.approve(run.task)
    assert (run.result, world.model_calls) == (1, 2)


def test_what_is_no_agent_is_refused(flows):
    assert "give an agent of LangChain" in flows.start(as_flow(lambda: bide.run_agent("gpt", "Go."))).reason
