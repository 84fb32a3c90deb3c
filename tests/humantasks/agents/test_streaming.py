"""`run_agent` streams its text. The models are each framework's stand-ins."""

import pytest
from pydantic import BaseModel, SecretStr

import bide
from recovery.runs.output_readers import StreamReader
from tests.humantasks.agents import scripted
from tests.support.flows import as_flow


def chatty_langchain(tool, can_stream):
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, AIMessageChunk
    from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

    def move(messages):
        if len(messages) > 1:
            return ["All ", "done."], []
        return ["One ", "moment."], [{"id": "1", "name": "pay", "args": {}}]

    class Whole(BaseChatModel):
        _llm_type = property(lambda self: "stand-in")

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, *_, **__):
            words, calls = move(messages)
            return ChatResult(
                generations=[ChatGeneration(message=AIMessage("".join(words), tool_calls=calls))]
            )

    class Streaming(Whole):
        def _stream(self, messages, *_, **__):
            words, calls = move(messages)
            for chunk in [*map(AIMessageChunk, words), AIMessageChunk("", tool_calls=calls)]:
                yield ChatGenerationChunk(message=chunk)

    return create_agent((Streaming if can_stream else Whole)(), [tool])


def chatty_openai_agents(tool, can_stream):
    from agents import Agent, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    class Whole(ScriptedModel):
        def stream_response(self, *_, **__):
            raise NotImplementedError

    first = [assistant_message("One "), assistant_message("moment."), function_call("pay", "{}", call_id="1")]
    model = (ScriptedModel if can_stream else Whole)([first, [assistant_message("All done.")]])
    return Agent(name="clerk", model=model, tools=[function_tool(tool)])


def chatty_pydantic_ai(tool, can_stream):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import DeltaToolCall, FunctionModel

    def whole(messages, info):
        first = [TextPart("One moment."), ToolCallPart("pay", {}, "1")]
        return ModelResponse([TextPart("All done.")] if len(messages) > 1 else first)

    async def streaming(messages, info):
        first = ["One ", "moment.", {1: DeltaToolCall("pay", "{}", tool_call_id="1")}]
        for piece in ["All ", "done."] if len(messages) > 1 else first:
            yield piece

    return Agent(FunctionModel(whole, stream_function=streaming if can_stream else None), tools=[tool])


@pytest.mark.slow
@pytest.mark.parametrize("make", [chatty_langchain, chatty_openai_agents, chatty_pydantic_ai])
@pytest.mark.parametrize(("asked", "can_stream"), [(False, True), (True, True), (True, False)])
def test_each_reply_is_streamed_once_and_by_token_only_if_asked_and_able(flows, make, asked, can_stream):
    paid = []

    @bide.tool(approvers="group:finance")
    def pay() -> str:
        """Pay."""
        paid.append(1)
        return "paid"

    agent = make(pay, can_stream)
    run = flows.start(as_flow(lambda: bide.run_agent(agent, "Pay.", stream_tokens=asked)))
    assert run.stream("text") == (["One ", "moment."] if asked and can_stream else ["One moment."])
    flows.approve(run.task)
    assert (run.result, paid, "".join(run.stream("text"))) == ("All done.", [1], "One moment.All done.")


@pytest.fixture(params=scripted.FRAMEWORKS)
def make(request):
    return scripted.FRAMEWORKS[request.param]


def test_a_reply_larger_than_an_item_is_split_and_the_stream_can_be_named_or_left_out(flows, make):
    agent = make(lambda heard: "é\n" * 40_000, [])
    run = flows.start(as_flow(lambda: [bide.run_agent(agent, "Hi", stream=name) for name in ("draft", None)]))
    assert ("".join(run.stream("draft")), run.row.stream_events.exclude(name="draft").count()) == (
        run.result[0],
        0,
    )


class Login(BaseModel):
    password: SecretStr


def test_a_structured_output_is_not_streamed(flows):
    agent = scripted.openai_agents(lambda heard: '{"password": "hunter2"}', [], output_type=Login)
    run = flows.start(as_flow(lambda: bide.run_agent(agent, "Hi", returns=Login)))
    assert (run.status, run.stream("text")) == ("succeeded", [])


def test_readers_are_told_when_a_turn_breaks_off_and_starts_over(flows):
    from pydantic_ai import Agent
    from pydantic_ai.models.function import FunctionModel

    replies = ["Hel", "Hello"]

    async def streaming(messages, info):
        yield replies.pop(0)
        if replies:
            raise ConnectionError

    agent = Agent(FunctionModel(stream_function=streaming))
    run = flows.start(as_flow(lambda: bide.run_agent(agent, "Hi", stream_tokens=True)))
    reader = StreamReader(run.id, "text")
    assert reader.read() == ["Hel"]
    flows.advance("1m")
    assert (reader.read(), run.result) == ([bide.StreamRestart("agent turn", (0,)), "Hello"], "Hello")
