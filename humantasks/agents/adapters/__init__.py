"""One module for each agent framework, imported only when one of its agents runs.

Each has `advance(agent, input, state, replies, options, on_token, calls_left) -> AgentProgress`. It resumes
the saved state, and stops as soon as it can after a model call has finished or a marked tool has been called.
It raises `OutOfCalls` rather than make more than `calls_left` model calls. Only if `on_token` is given does
it ask the model to stream.
"""

import importlib
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from humantasks.agents.plans import Arguments
from humantasks.agents.tools import Tool
from recovery.errors import Invalid, Misuse

_MODULES = {"langgraph": "langchain", "agents": "openai_agents", "pydantic_ai": "pydantic_ai"}


class OutOfCalls(Exception):
    """The agent needs a model call beyond `max_turns`."""


@dataclass(frozen=True)
class AgentProgress:
    """The result of `advance`. `calls` maps call ids to `describe_call` data. No `state` means done."""

    state: str | None
    calls: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    output: Any = None
    model_calls: int = 1
    text: str = ""  # what the model wrote in this turn


@dataclass(frozen=True)
class Reply:
    """A marked call's result for the model. `result` is JSON text if `is_json`, and may hold an image."""

    result: str
    is_json: bool = False
    preface: str = ""

    @property
    def text(self) -> str:
        return self.preface + self.result

    def blocks(self, is_media: Callable[[dict[str, Any]], bool]) -> list[dict[str, Any]] | None:
        """The result as a list of content blocks, if it is one and some of them are images or files."""
        data = json.loads(self.result) if self.is_json else None
        items = [{"type": "text", "text": one} if isinstance(one, str) else one for one in _listed(data)]
        media = [one for one in items if not (isinstance(one, dict) and one.get("type") == "text")]
        if not media or not all(isinstance(one, dict) and is_media(one) for one in media):
            return None
        return [{"type": "text", "text": self.preface}, *items] if self.preface else items


def _listed(data: Any) -> list[Any]:
    return data if isinstance(data, list) else [data]


OnToken = Callable[[str], object] | None
Advance = Callable[
    [Any, Any, str | None, Mapping[str, Reply], Mapping[str, Any], OnToken, int], Awaitable[AgentProgress]
]


def adapter_for(agent: Any) -> Advance:
    for kind in type(agent).__mro__:
        if name := _MODULES.get(kind.__module__.partition(".")[0]):
            advance: Advance = importlib.import_module(f"{__name__}.{name}").advance
            return advance
    raise Invalid(
        "agent", f"give an agent of LangChain, OpenAI Agents or Pydantic AI, not {type(agent).__name__}"
    )


def describe_call(tool: Tool, given: Mapping[str, Any] | Arguments) -> dict[str, Any]:
    """A marked call as JSON data. Raises `Invalid` if the model's arguments do not fit."""
    arguments = tool.normalise(given)
    tool.plan(arguments)
    module, secret = tool.function.__module__, sorted(arguments.secret)
    return {"tool": tool.name, "module": module, "arguments": arguments.values, "secret": secret}


def invalid_arguments_reply(error: Invalid) -> str:
    return f"The call did not run, because its arguments do not fit. {error}"


def native_approval_error(what: str) -> Misuse:
    return Misuse(
        f"{what} asks for the framework's own approval. Take that off, and mark it with @bide.tool."
    )
