"""Running an agent in a flow. Each turn is a step that ends at the first pause after a model call."""

import asyncio
import copy
import functools
import json
import queue
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from pydantic_core import to_jsonable_python

from humantasks.agents.adapters import AgentProgress, OutOfCalls, Reply, adapter_for
from humantasks.agents.calls import run_tool
from humantasks.agents.models import AgentState, Proposal
from humantasks.agents.plans import Arguments
from humantasks.agents.text_stream import TextStream
from humantasks.agents.tools import ToolRefused, find_tool
from recovery.base.per_process import per_process
from recovery.encryption import decrypt, encrypt
from recovery.errors import BideError, Invalid, Misuse, NotApplied
from recovery.runs.extension import FlowPass, Policy, Step, awaitable, gather, require_flow, run_id, run_step
from recovery.values import Codec, canonical, shown_text
from recovery.values.parts import is_plain
from recovery.values.sets import with_sorted_sets


@dataclass(frozen=True)
class Turn:
    """What the history keeps of a turn. `calls` is encrypted, since some arguments are secret."""

    state: UUID | None
    calls: str = ""
    output: Any = None
    asked_model: bool = True
    further_calls: int = 0  # model calls after the first, where the framework cannot pause, as at a handoff
    out_of_calls: bool = False


@dataclass(frozen=True)
class _Reply:
    """A marked call's reply. `revised` is its effect's id, if it was proposed more than once."""

    reply: Reply
    revised: UUID | None = None

    def told(self) -> Reply:
        proposal = Proposal.objects.filter(execution=self.revised).first() if self.revised else None
        if proposal is None or not proposal.edited_by:
            return self.reply
        arguments = proposal.plan.arguments.masked_text
        preface = f"A reviewer edited this call. It ran with {arguments} instead, and returned: "
        return replace(self.reply, preface=preface)


@per_process
def _loop() -> asyncio.AbstractEventLoop:
    """The process's one event loop. A model client's connections belong to the loop that made them."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="agents", daemon=True).start()
    return loop


def _turn(
    agent: Any,
    input: Any,
    state: UUID | None,
    replies: Mapping[str, _Reply],
    options: Mapping[str, Any],
    returns: Any,
    text: TextStream,
    calls_left: int,
) -> Turn:
    saved = AgentState.objects.filter(id=state).first() if state else None
    if state and saved is None:
        raise Misuse("Only an agent's latest state is kept, so a run cannot be forked from an earlier turn.")
    if saved and saved.follows:  # this turn could start only once the one before was recorded
        AgentState.objects.filter(id=saved.follows, run_id=run_id()).delete()
    told = {id: reply.told() for id, reply in replies.items()}

    tokens = queue.SimpleQueue[str | None]()  # the loop is shared, so it must not wait for the database
    on_token = tokens.put if text.by_token else None

    async def advance() -> AgentProgress:
        return await adapter(
            agent, input, saved.state if saved else None, told, options, on_token, calls_left
        )

    adapter = adapter_for(agent)
    advancing = asyncio.run_coroutine_threadsafe(advance(), _loop())
    advancing.add_done_callback(lambda _: tokens.put(None))
    streamed = sum(map(text.write, iter(tokens.get, None)))
    try:
        progress = advancing.result()
    except OutOfCalls:  # a result, since a step that raised would be tried again and repeat the calls
        return Turn(None, out_of_calls=True)
    # The text of a structured output is its JSON, in which no secret is masked.
    is_prose = progress.state is not None or (isinstance(progress.output, str) and returns in (Any, str))
    if is_prose and not streamed:
        text.write(progress.text)
    if progress.state is None:
        return Turn(None, output=_output(progress.output, returns))
    row = AgentState.objects.create(run_id=run_id(), follows=state, state=progress.state)
    calls = encrypt(json.dumps(progress.calls)) if progress.calls else ""
    return Turn(
        row.id, calls, asked_model=progress.model_calls > 0, further_calls=max(progress.model_calls - 1, 0)
    )


def _output(output: Any, returns: Any) -> Any:
    """The agent's output as JSON data, or unchanged if it is a `returns` that JSON would not restore."""
    if returns is not Any and not is_plain(output):
        with suppress(Invalid):  # it is of another type, to which its JSON may convert
            if Codec(returns).prepare(output, "output").corrections:
                return output
    return to_jsonable_python(output)


class _TurnStep(Step):
    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """Identify a turn by its saved state or input. The agent itself may change with a deploy."""
        return canonical(kwargs["state"] or kwargs["input"], "the agent's input")

    def copy(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return args, kwargs | {"input": copy.deepcopy(kwargs["input"])}


class _TurnPolicy(Policy):
    def may_retry(self, error: BaseException) -> bool:
        """A retry would only spend more beyond a framework's limit. By name, since each is an extra."""
        is_limit = type(error).__name__ in ("UsageLimitExceeded", "GraphRecursionError")
        return not is_limit and super().may_retry(error)


_TURN = _TurnStep(_turn, "agent turn", _TurnPolicy.of(3, "2s", None))


def _run_call(call: Mapping[str, Any]) -> _Reply:
    tool = find_tool(call["tool"], call["module"])
    if tool is None:
        FlowPass("An agent").mismatch(f"No marked tool is named {call['tool']} any more.")
    try:
        made = run_tool(tool, Arguments(call["arguments"], frozenset(call.get("secret", ()))))
    except (ToolRefused, NotApplied) as error:
        return _Reply(Reply(f"The call did not run. {error}"))
    is_text = isinstance(made.value, str)
    reply = Reply(made.value) if is_text else Reply(shown_text(made.effect.result), is_json=True)
    return _Reply(reply, made.effect.id if made.rounds > 1 else None)


def _typed(output: Any, returns: Any) -> Any:
    codec = Codec(returns)
    text = json.dumps(output) if is_plain(output) else codec.encode(output, "output")
    return with_sorted_sets(codec.decode(text, "output"))


@awaitable
def run_agent(
    agent: Any,
    input: Any,
    *,
    returns: Any = Any,
    max_turns: int = 100,
    stream: str | None = "text",
    stream_tokens: bool = False,
    **options: Any,
) -> Any:
    """Run an agent of LangChain, OpenAI Agents or Pydantic AI to its end, parking on each marked call.

    Its final output comes back as JSON data, or as the type `returns`. `options` go to the framework at each
    turn and are not saved. The model's text goes to the run's `stream`: a reply at a time, or token by token.
    """
    require_flow("bide.run_agent()")
    adapter_for(agent)
    text = TextStream.of(stream, stream_tokens)
    state: UUID | None = None
    replies: dict[str, _Reply] = {}
    while max_turns > 0:
        given = {"agent": agent, "input": input, "state": state, "replies": replies, "options": options}
        turn: Turn = run_step(_TURN, (), given | {"returns": returns, "text": text, "calls_left": max_turns})
        if turn.out_of_calls:
            break
        if turn.state is None:
            return _typed(turn.output, returns)
        max_turns -= turn.asked_model + turn.further_calls
        if max_turns <= 0:
            break
        calls = json.loads(decrypt(turn.calls)) if turn.calls else {}
        makers: list[Callable[[], _Reply]] = [functools.partial(_run_call, call) for call in calls.values()]
        results = gather(*makers, name="tools") if calls else []
        state, replies = turn.state, dict(zip(calls, results, strict=True))
    raise BideError("The agent used up its model calls without finishing. Raise max_turns if it needs more.")
