"""Pydantic AI. The state is the message history, and a marked call is one of its deferred calls."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import Agent, CallDeferred, DeferredToolRequests, DeferredToolResults, ToolReturn
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    is_multi_modal_content,
    tool_return_content_ta,
)
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.usage import RunUsage

from humantasks.agents.adapters import (
    AgentProgress,
    OnToken,
    OutOfCalls,
    Reply,
    describe_call,
    invalid_arguments_reply,
    native_approval_error,
)
from humantasks.agents.tools import DEFER, Tool
from recovery.errors import Invalid
from recovery.values.parts import walk


def _defer(tool: Tool, given: dict[str, Any]) -> str:
    try:
        call = describe_call(tool, given)
    except Invalid as error:
        return invalid_arguments_reply(error)
    raise CallDeferred({"bide": call})


_TOOL_RETURN: TypeAdapter[Any] = TypeAdapter(ToolReturn)


def _tool_result(reply: Reply) -> Any:
    """Convert a reply to Pydantic AI's content if it holds an image or a file, and otherwise to text."""
    if not reply.is_json:
        return reply.text
    content = tool_return_content_ta.validate_json(reply.result)
    if isinstance(content, dict) and content.get("kind") == "tool-return":
        with suppress(ValidationError):
            content = _TOOL_RETURN.validate_json(reply.result)
    if not any(map(is_multi_modal_content, walk(content))):
        return reply.text
    if not reply.preface:
        return content
    if isinstance(content, ToolReturn):
        return replace(content, return_value=_after(reply.preface, content.return_value))
    return _after(reply.preface, content)


def _after(preface: str, content: Any) -> list[Any]:
    return [preface, *(content if isinstance(content, list) else [content])]


def _can_stream(model: Model) -> bool:
    if isinstance(model, WrapperModel):
        return _can_stream(model.wrapped)
    if isinstance(model, FallbackModel):
        return all(map(_can_stream, model.models))
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return type(model).request_stream is not Model.request_stream


async def _stream(node: Any, context: Any, on_token: Callable[[str], object]) -> None:
    async with node.stream(context) as events:
        async for event in events:
            if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                on_token(event.part.content)
            elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                on_token(event.delta.content_delta)


def _usage(messages: Sequence[ModelMessage]) -> RunUsage:
    """What the earlier turns used, so that `usage_limits` bound the whole run."""
    usage = RunUsage()
    for message in messages:
        if isinstance(message, ModelResponse):
            usage.requests += 1
            usage.incr(message.usage)
        else:
            usage.tool_calls += sum(part.part_kind == "tool-return" for part in message.parts)
    return usage


def _is_output(run: Any, calls: Sequence[Any]) -> bool:
    """Whether the calls only hand over a structured output, which needs no further model call."""
    tools = [run.ctx.deps.tool_manager.get_tool_def(call.tool_name) for call in calls]
    return all(tool and tool.kind == "output" for tool in tools)


async def advance(
    agent: Any,
    input: Any,
    state: str | None,
    replies: Mapping[str, Reply],
    options: Mapping[str, Any],
    on_token: OnToken,
    calls_left: int,
) -> AgentProgress:
    DEFER.set(_defer)
    given = dict(options)
    outputs = given.get("output_type", agent.output_type)
    if DeferredToolRequests not in (outputs if isinstance(outputs, list | tuple) else [outputs]):
        given["output_type"] = [outputs, DeferredToolRequests]
    if state:
        given["message_history"] = ModelMessagesTypeAdapter.validate_json(state)
        if given.get("usage_limits") and not given.get("usage"):
            given["usage"] = _usage(given["message_history"][len(options.get("message_history") or ()) :])
    if replies:
        given["deferred_tool_results"] = DeferredToolResults(
            calls={id: _tool_result(one) for id, one in replies.items()}
        )

    asked, text = 0, ""
    async with agent.iter(None if state else input, **given) as run:
        async for node in run:
            asked += Agent.is_model_request_node(node)
            if asked > calls_left:
                raise OutOfCalls
            if on_token and Agent.is_model_request_node(node) and _can_stream(run.ctx.deps.model):
                await _stream(node, run.ctx, on_token)
            if asked and Agent.is_call_tools_node(node):
                text = node.model_response.text or ""
                wanted = node.model_response.tool_calls
                if wanted and not (asked == calls_left and _is_output(run, wanted)):
                    return AgentProgress(run.all_messages_json().decode(), model_calls=asked, text=text)
    output = run.result.output
    if not isinstance(output, DeferredToolRequests):
        return AgentProgress(None, output=output, model_calls=asked, text=text)
    calls = {id: about["bide"] for id, about in output.metadata.items() if "bide" in about}
    for call in [*output.approvals, *output.calls]:
        if call.tool_call_id not in calls:
            raise native_approval_error(f"The tool {call.tool_name}")
    in_order = {call.tool_call_id: calls[call.tool_call_id] for call in output.calls}
    return AgentProgress(run.result.all_messages_json().decode(), in_order, model_calls=asked)
