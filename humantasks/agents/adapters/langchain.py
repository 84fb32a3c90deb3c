"""LangChain and LangGraph. The state is the graph's last checkpoint, and a marked call is an interrupt."""

import base64
import json
import threading
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.runnables.config import merge_configs
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.types import Command, interrupt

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
from recovery.runs.extension import run_id

_MODEL_NODE = "model"  # as `create_agent` names it


def _defer(tool: Tool, given: dict[str, Any]) -> Any:
    try:
        call = describe_call(tool, given)
    except Invalid as error:
        return invalid_arguments_reply(error)
    # As text, since a checkpoint cannot hold every JSON number.
    return interrupt({"bide": json.dumps(call)})


def _is_media(block: dict[str, Any]) -> bool:
    """Whether a block is an image or file, with content, that LangChain allows in a tool message."""
    has_content = any(
        key in block for key in ("base64", "url", "file_id", "data", "source", "image_url", "file")
    )
    return has_content and block.get("type") in ("image", "image_url", "file", "document")


class _CallCounter(BaseCallbackHandler):
    """Counts and limits the model calls of a graph that has no model node to pause after."""

    raise_error = run_inline = True

    def __init__(self, limit: int) -> None:
        self.calls, self._limit = 0, limit
        self._lock = threading.Lock()  # parallel nodes run on threads

    def on_llm_start(self, *args: Any, **kwargs: Any) -> None:
        with self._lock:
            if self.calls >= self._limit:
                raise OutOfCalls
            self.calls += 1

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        self.on_llm_start()


def _steps_left(limit: int, last_step: int) -> int:
    """What remains of a `recursion_limit`, which LangGraph counts afresh at each resume."""
    if last_step >= limit:
        raise GraphRecursionError(f"The agent reached its recursion_limit of {limit} without finishing.")
    return max(limit - last_step - 2, 1)  # a resumed graph takes two steps more than it is given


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
    saver = _restore(state) if state else InMemorySaver()
    graph = agent.copy({"checkpointer": saver})
    config: Any = dict(options.get("config") or {})
    config["configurable"] = {**config.get("configurable", {}), "thread_id": str(run_id())}
    if state:
        told = {id: reply.blocks(_is_media) or reply.text for id, reply in replies.items()}
        input = Command(resume=told) if told else None
    elif not isinstance(input, Mapping):
        input = {"messages": [{"role": "user", "content": input}] if isinstance(input, str) else input}
    pause = [_MODEL_NODE] if _MODEL_NODE in graph.nodes else None
    resumed = await graph.aget_state(config) if state else None
    before = _last_reply(resumed.values) if resumed else None
    if resumed and config.get("recursion_limit"):
        config["recursion_limit"] = _steps_left(config["recursion_limit"], resumed.metadata["step"])
    counter = _CallCounter(calls_left)
    counted = config if pause else config | merge_configs(config, {"callbacks": [counter]})
    given = {**options, "config": counted, "interrupt_after": pause, "durability": "exit"}
    if on_token:
        async for message, about in graph.astream(
            input, **{**given, "stream_mode": "messages", "version": "v1"}
        ):
            if isinstance(message, AIMessage) and (not pause or about["langgraph_node"] == _MODEL_NODE):
                on_token(str(message.text))
    else:
        await graph.ainvoke(input, **given)

    snapshot = await graph.aget_state(config)
    reply = _last_reply(snapshot.values)
    text = str(reply.text) if reply and reply != before else ""
    calls = {}
    for task in snapshot.tasks:
        for asked in task.interrupts if task.result is None else ():
            if not (isinstance(asked.value, dict) and "bide" in asked.value):
                raise native_approval_error(f"The node {task.name}")
            calls[asked.id] = json.loads(asked.value["bide"])
    if snapshot.next or calls:
        return AgentProgress(_save(saver), calls, model_calls=counter.calls or int(not calls), text=text)
    return AgentProgress(None, output=_output(snapshot.values), text=text)


def _last_reply(values: Any) -> AIMessage | None:
    messages = values.get("messages") if isinstance(values, dict) else None
    last = messages[-1] if isinstance(messages, list) and messages else None
    return last if isinstance(last, AIMessage) else None


def _output(values: Any) -> Any:
    if isinstance(values, dict) and values.get("structured_response") is not None:
        return values["structured_response"]
    if isinstance(values, dict) and values.get("messages"):
        return str(values["messages"][-1].text)
    return values


def _save(saver: InMemorySaver) -> str:
    latest: dict[str, Any] = {}  # of the graph, and of each subgraph
    for saved in saver.list(None):  # newest first
        where = saved.config["configurable"]
        latest.setdefault(
            where["checkpoint_ns"], [where, saved.checkpoint, saved.metadata, saved.pending_writes]
        )
    kind, data = saver.serde.dumps_typed(list(latest.values()))
    return f"{kind}:{base64.b64encode(data).decode()}"


def _restore(state: str) -> InMemorySaver:
    saver = InMemorySaver()
    kind, _, data = state.partition(":")
    for where, checkpoint, metadata, writes in saver.serde.loads_typed((kind, base64.b64decode(data))):
        del where["checkpoint_id"]  # or it would be taken for its own parent
        config = saver.put({"configurable": where}, checkpoint, metadata, checkpoint["channel_versions"])
        by_task = defaultdict(list)
        for task, channel, value in writes:
            by_task[task].append((channel, value))
        for task, its_writes in by_task.items():
            saver.put_writes(config, its_writes, task)
    return saver
