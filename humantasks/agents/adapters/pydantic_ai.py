"""Pydantic AI. The state is the message history, and a marked call is one of its deferred calls."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import Agent, CallDeferred, DeferredToolRequests, DeferredToolResults, ToolReturn
from pydantic_ai.messages import ModelMessagesTypeAdapter, is_multi_modal_content, tool_return_content_ta

from humantasks.agents.adapters import (
    AgentProgress,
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


async def advance(
    agent: Any, input: Any, state: str | None, replies: Mapping[str, Reply], options: Mapping[str, Any]
) -> AgentProgress:
    DEFER.set(_defer)
    given = dict(options)
    outputs = given.get("output_type", agent.output_type)
    if DeferredToolRequests not in (outputs if isinstance(outputs, list | tuple) else [outputs]):
        given["output_type"] = [outputs, DeferredToolRequests]
    if state:
        given["message_history"] = ModelMessagesTypeAdapter.validate_json(state)
    if replies:
        given["deferred_tool_results"] = DeferredToolResults(
            calls={id: _tool_result(one) for id, one in replies.items()}
        )

    asked = False
    async with agent.iter(None if state else input, **given) as run:
        async for node in run:
            asked = asked or Agent.is_model_request_node(node)
            if asked and Agent.is_call_tools_node(node) and node.model_response.tool_calls:
                return AgentProgress(run.all_messages_json().decode())
    output = run.result.output
    if not isinstance(output, DeferredToolRequests):
        return AgentProgress(None, output=output, asked_model=asked)
    calls = {id: about["bide"] for id, about in output.metadata.items() if "bide" in about}
    for call in [*output.approvals, *output.calls]:
        if call.tool_call_id not in calls:
            raise native_approval_error(f"The tool {call.tool_name}")
    in_order = {call.tool_call_id: calls[call.tool_call_id] for call in output.calls}
    return AgentProgress(run.result.all_messages_json().decode(), in_order, asked_model=asked)
