"""OpenAI Agents. The state is its `RunState`.

It pauses only for approvals. So a copy of the agent runs, in which every function tool asks for one, and a
marked tool does nothing but return what the flow has already got for that call.
"""

import copy
import inspect
import json
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    ItemHelpers,
    MaxTurnsExceeded,
    Model,
    Runner,
    RunState,
    ToolOutputFileContent,
    ToolOutputImage,
)
from openai.types.responses import Response, ResponseCompletedEvent
from pydantic import TypeAdapter, ValidationError

from humantasks.agents.adapters import (
    AgentProgress,
    OnToken,
    OutOfCalls,
    Reply,
    describe_call,
    invalid_arguments_reply,
    native_approval_error,
)
from humantasks.agents.adapters.mcp_connections import connected
from humantasks.agents.plans import Arguments
from humantasks.agents.tools import Tool, marked
from recovery.errors import Invalid, Misuse


class _Copies:
    def __init__(self, replies: Mapping[str, Reply], connections: AsyncExitStack, *, streams: bool) -> None:
        self.replies, self._connections, self._streams = replies, connections, streams
        self.served: set[tuple[str, str]] = set()  # the tools of MCP servers, named as in `marked`
        self.agents: dict[int, Agent[Any]] = {}
        self.marked: dict[tuple[str, str], Tool] = {}  # by the names of the agent and of its tool

    def agent(self, original: Agent[Any]) -> Agent[Any]:
        if id(original) not in self.agents:
            made = self.agents[id(original)] = original.clone()
            made.tools = [
                self._tool(made, one) if isinstance(one, FunctionTool) else one for one in made.tools
            ]
            if self._streams and isinstance(made.model, Model):
                made.model = _streaming_if_it_can(made.model)
            made.handoffs = [self._handoff(one) for one in made.handoffs]
            if made.mcp_servers:
                vars(made)["get_mcp_tools"] = self._mcp_tools(made)
        return self.agents[id(original)]

    def _mcp_tools(self, agent: Agent[Any]) -> Callable[[Any], Awaitable[list[Any]]]:
        """Connect an agent's servers once it needs them, and pause at their tools as at any other."""
        listed = agent.get_mcp_tools

        async def tools(context: Any) -> list[Any]:
            for server in agent.mcp_servers:
                await self._connections.enter_async_context(connected(server))
            # A marked tool hides the server's from every agent, or a handoff would lead round its approval.
            guarded = {name for _, name in self.marked}
            found: list[Any] = [copy.copy(one) for one in await listed(context) if one.name not in guarded]
            for one in found:
                if one.needs_approval:
                    raise native_approval_error(f"The MCP tool {one.name}")
                one.needs_approval = True
                self.served.add((agent.name, one.name))
            return found

        return tools

    def _handoff(self, original: Agent[Any] | Handoff[Any, Any]) -> Any:
        if isinstance(original, Agent):
            return self.agent(original)

        async def hand_off(context: Any, arguments: str) -> Agent[Any]:
            return self.agent(await original.on_invoke_handoff(context, arguments))

        made = copy.copy(original)
        made.on_invoke_handoff = hand_off
        target = original._agent_ref() if original._agent_ref else None
        if isinstance(target, Agent):  # how a saved state finds its agent
            made._agent_ref = weakref.ref(self.agent(target))
        return made

    def _tool(self, agent: Agent[Any], original: FunctionTool) -> FunctionTool:
        tool = marked(getattr(original, "__wrapped__", None))
        if tool is None and original.needs_approval:
            raise native_approval_error(f"The tool {original.name}")
        if tool is None:
            return replace(original, needs_approval=True)
        if original.tool_input_guardrails:
            raise Misuse(
                f"The input guardrails of {original.name} would run too late. Use a guardrail profile."
            )
        self.marked[agent.name, original.name] = tool

        async def reply(context: Any, arguments: str) -> Any:
            try:
                _call(tool, arguments)
            except Invalid as error:
                return invalid_arguments_reply(error)
            told = self.replies[context.tool_call_id]
            return told.blocks(_is_media) or told.text

        return replace(original, needs_approval=True, on_invoke_tool=reply)


_MEDIA: TypeAdapter[Any] = TypeAdapter(ToolOutputImage | ToolOutputFileContent)


def _is_media(block: dict[str, Any]) -> bool:
    try:
        return "type" in block and bool(_MEDIA.validate_python(block))
    except ValidationError:
        return False


def _call(tool: Tool, arguments: str | None) -> dict[str, Any]:
    return describe_call(tool, Arguments.of(arguments or "{}"))


def _streaming_if_it_can(model: Model) -> Model:
    """A model that gives its whole response as one event, if it turns out that the original cannot stream."""

    class Fallback(Model):
        async def get_response(self, *args: Any, **kwargs: Any) -> Any:
            return await model.get_response(*args, **kwargs)

        def get_retry_advice(self, request: Any) -> Any:
            return model.get_retry_advice(request)

        async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            try:
                events: Any = model.stream_response(*args, **kwargs)
                async for event in await events if inspect.isawaitable(events) else events:
                    yield event
            except NotImplementedError:
                whole = await model.get_response(*args, **kwargs)
                known: dict[str, Any] = {"id": whole.response_id, "output": whole.output}
                response = Response.model_construct(**known)
                yield ResponseCompletedEvent(type="response.completed", response=response, sequence_number=0)

    return Fallback()


async def _streamed(agent: Any, input: Any, given: dict[str, Any], on_token: Callable[[str], object]) -> Any:
    result = Runner.run_streamed(agent, input, **given)
    async for event in result.stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            on_token(event.data.delta)
    return result


async def advance(
    agent: Any,
    input: Any,
    state: str | None,
    replies: Mapping[str, Reply],
    options: Mapping[str, Any],
    on_token: OnToken,
    calls_left: int,
) -> AgentProgress:
    saved: Any = json.loads(state) if state else {"current_turn": 0, "model_responses": []}
    earlier = len(saved["model_responses"])
    # A handoff is no pause, so the framework must count too. On a resume it reads the limit from the state.
    saved["max_turns"] = saved["current_turn"] + calls_left
    given: dict[str, Any] = {**options, "max_turns": saved["max_turns"]}
    async with AsyncExitStack() as connections:
        copies = _Copies(replies, connections, streams=on_token is not None)
        agent = copies.agent(agent)
        if state:
            context = {"context_override": given.pop("context")} if "context" in given else {}
            input = await RunState.from_json(agent, saved, **context)
            for item in input.get_interruptions():
                input.approve(item)
        try:
            result = await (
                _streamed(agent, input, given, on_token) if on_token else Runner.run(agent, input, **given)
            )
        except MaxTurnsExceeded:
            raise OutOfCalls from None
    written = [item for response in result.raw_responses[earlier:] for item in response.output]
    text = "".join(ItemHelpers.extract_text(item) or "" for item in written)
    if not result.interruptions:
        return AgentProgress(None, output=result.final_output, text=text)

    calls = {}
    for item in result.interruptions:
        is_own = any(isinstance(one, FunctionTool) and one.name == item.name for one in item.agent.tools)
        if not is_own and (item.agent.name, item.name) not in copies.served:
            raise native_approval_error(f"The tool {item.name}")
        if tool := copies.marked.get((item.agent.name, str(item.name))):
            try:
                calls[str(item.call_id)] = _call(tool, item.arguments)
            except Invalid:
                continue  # `reply` tells the model
    # The context is the flow's to give again, so it is not saved.
    saved = result.to_state().to_json(context_serializer=lambda context: {})
    return AgentProgress(
        json.dumps(saved), calls, model_calls=max(len(result.raw_responses) - earlier, 1), text=text
    )
