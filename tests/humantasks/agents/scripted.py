"""A real agent of each framework, around its own scripted model. Nothing is sent anywhere.

A script is a function from what the tools have answered so far to the model's next move: a list of
`(tool, arguments)` calls, or its final text. So it keeps no state, and outlives a restart.
"""

import json
import os

os.environ.update(
    LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", OPENAI_AGENTS_DISABLE_TRACING="true"
)


def _numbered(move, heard):
    return [(f"call-{len(heard) + index}", name, arguments) for index, (name, arguments) in enumerate(move)]


def langchain(script, tools, **options):
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, *_, **__):
            heard = {one.tool_call_id: one.text for one in messages if isinstance(one, ToolMessage)}
            move = script(_in_order(heard))
            if isinstance(move, str):
                return ChatResult(generations=[ChatGeneration(message=AIMessage(move))])
            calls = [{"id": id, "name": name, "args": args} for id, name, args in _numbered(move, heard)]
            return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])

    return create_agent(Scripted(messages=iter([])), tools, **options)


def openai_agents(script, tools, name="support", **options):
    from agents import Agent, FunctionTool, function_tool, set_tracing_disabled
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    set_tracing_disabled(True)

    def respond(call):
        model.enqueue(ModelStep.respond(respond))
        outputs = [item for item in call.input if item.get("type") == "function_call_output"]
        heard = {item["call_id"]: item["output"] for item in outputs}
        move = script(_in_order(heard))
        if isinstance(move, str):
            return [assistant_message(move)]
        return [
            function_call(name, json.dumps(args), call_id=id) for id, name, args in _numbered(move, heard)
        ]

    model = ScriptedModel([ModelStep.respond(respond)])
    wrapped = [tool if isinstance(tool, FunctionTool) else function_tool(tool) for tool in tools]
    return Agent(name=name, model=model, tools=wrapped, **options)


def pydantic_ai(script, tools, **options):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def respond(messages, info):
        parts = [part for message in messages for part in message.parts]
        answers = [part for part in parts if part.part_kind in ("tool-return", "retry-prompt")]
        heard = {part.tool_call_id: str(part.content) for part in answers}
        move = script(_in_order(heard))
        if isinstance(move, str):
            return ModelResponse([TextPart(move)])
        return ModelResponse([ToolCallPart(name, args, id) for id, name, args in _numbered(move, heard)])

    return Agent(FunctionModel(respond), tools=tools, **options)


def _in_order(heard):
    return [heard[id] for id in sorted(heard, key=lambda id: int(id.removeprefix("call-")))]


FRAMEWORKS = {make.__name__: make for make in (langchain, openai_agents, pydantic_ai)}
