"""The adapters through their frameworks' real HTTP clients, and the limits on model calls."""

import functools
import json

import pytest

import bide
from humantasks.agents.models import AgentState
from recovery.models import Call
from recovery.runs import queries
from tests.humantasks.agents import scripted
from tests.humantasks.agents.test_adapters import Summary, World, mail
from tests.support.flows import as_flow

LOOK_UP = ("look_up", {"name": "x"})
pytestmark = pytest.mark.slow  # importing the clients takes seconds
streaming = pytest.mark.parametrize("stream_tokens", [False, True])


@pytest.fixture(params=scripted.FRAMEWORKS)
def make(request, models):
    return getattr(models, request.param)


@streaming
def test_a_run_parks_replays_and_pays_for_each_model_call_once(flows, models, make, stream_tokens):
    world = World(make, [LOOK_UP], [mail("x"), LOOK_UP], stream_tokens=stream_tokens, max_turns=3)
    run = flows.start(world.flow)
    queries.wake_run(run.id)
    flows.settle()
    flows.approve(run.task)
    assert run.result == "x@example.com | sent to x | x@example.com"
    assert [bool(one.get("stream")) for one in models.requests] == [stream_tokens] * 3
    assert world.sent == ["x"]


@pytest.mark.parametrize("retries", [0, 1])
def test_a_retry_by_the_client_or_the_step_repeats_no_marked_call(flows, models, make, retries):
    world = World(functools.partial(make, retries=retries), [mail("x")], max_turns=2)
    run = flows.start(world.flow)
    models.failures = 1
    flows.approve(run.task)
    assert (run.status == "waiting") == (retries == 0)
    flows.advance("1m")
    assert (run.result, world.sent, len(models.requests)) == ("sent to x", ["x"], 3)


def test_max_turns_holds_across_approvals(flows, models, make):
    world = World(make, *[[mail("x")]] * 5, max_turns=3)
    run = flows.start(world.flow)
    for _ in range(2):
        flows.approve(run.task)
    assert (run.status, len(models.requests), world.sent) == ("failed", 3, ["x", "x"])


def handing_off(models, *moves, **options):
    world = World(models.openai_agents, *moves, **options)
    other = models.openai_agents(world.script, world.tools, name="other", handoffs=[world.agent])
    world.agent.handoffs.append(other)
    return world


THERE, BACK = [("transfer_to_other", {})], [("transfer_to_support", {})]


@streaming
@pytest.mark.parametrize(("first", "limit"), [([], 3), ([THERE, BACK, [mail("x")]], 5)])
def test_max_turns_holds_across_handoffs(flows, models, first, limit, stream_tokens):
    world = handing_off(models, *first, *[THERE, BACK] * 4, max_turns=limit, stream_tokens=stream_tokens)
    run = flows.start(world.flow)
    if first:
        flows.approve(run.task)
    flows.advance("1m")
    assert (run.status, len(models.requests)) == ("failed", limit)
    assert "max_turns" in run.reason


def test_a_run_parked_before_handoffs_were_counted_goes_on(flows, models):
    world = handing_off(models, THERE, [mail("x")], max_turns=3)
    run = flows.start(world.flow)
    turn, saved = Call.objects.get(name="agent turn"), AgentState.objects.get()
    old = {key: value for key, value in json.loads(turn.result).items() if "_calls" not in key}
    assert set(old) == {"state", "calls", "output", "asked_model"}
    Call.objects.filter(id=turn.id).update(result=json.dumps(old))
    AgentState.objects.update(state=json.dumps(json.loads(saved.state) | {"max_turns": None}))
    flows.approve(run.task)
    assert run.result.endswith("sent to x") and len(models.requests) == 3


def test_max_turns_holds_in_a_graph_with_no_model_node(flows, models):
    from langgraph.graph import START, MessagesState, StateGraph

    models.script, model = lambda heard: "Again.", models.chat_model()
    graph = StateGraph(MessagesState)
    graph.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_edge(START, "think").add_conditional_edges(
        "think", lambda state: "think" if len(state["messages"]) < 9 else "__end__"
    )
    run = flows.start(as_flow(lambda: bide.run_agent(graph.compile(), "Go.", max_turns=3)))
    assert (run.status, len(models.requests)) == ("failed", 3)
    assert "max_turns" in run.reason


def test_a_recursion_limit_holds_across_turns(flows, models):
    world = World(models.langchain, *[[LOOK_UP]] * 9, config={"recursion_limit": 5})
    run = flows.start(world.flow)
    flows.advance("1m")
    assert (run.status, len(models.requests)) == ("failed", 3)


@pytest.mark.parametrize("limit", [{"request_limit": 3}, {"tool_calls_limit": 2}, {"total_tokens_limit": 25}])
def test_usage_limits_hold_across_turns(flows, models, limit):
    from pydantic_ai.usage import UsageLimits

    world = World(models.pydantic_ai, *[[LOOK_UP]] * 9, usage_limits=UsageLimits(**limit))
    run = flows.start(world.flow)
    flows.advance("1m")
    assert (run.status, len(models.requests)) == ("failed", 3)
    assert next(iter(limit)) in run.reason


def test_max_turns_counts_the_retries_of_an_output_validator(flows, models):
    from pydantic_ai import DeferredToolRequests, ModelRetry

    agent = models.pydantic_ai(lambda heard: "No.", [], output_type=[str, DeferredToolRequests])

    @agent.output_validator
    def refuse(output):
        raise ModelRetry("Try again.")

    run = flows.start(as_flow(lambda: bide.run_agent(agent, "Go.", max_turns=1)))
    assert (run.status, len(models.requests)) == ("failed", 1)


def test_the_last_allowed_call_may_give_a_structured_output(flows, models):
    agent = models.pydantic_ai(lambda heard: [("final_result", {"sent": 1})], [], output_type=Summary)
    assert flows.start(as_flow(lambda: bide.run_agent(agent, "Go.", max_turns=1))).result == {"sent": 1}
