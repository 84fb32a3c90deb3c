"""A model server on loopback that speaks OpenAI's Chat Completions, and each framework's real client for it.

It follows a script, as the models in `scripted` do, and like OpenAI refuses a tool call left unanswered.
"""

import json

from tests.humantasks.agents import scripted
from tests.sync.origins import Loopback

_USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
_JSON = {"Content-Type": "application/json"}


class ModelServer(Loopback):
    def __init__(self):
        self.script, self.requests, self.failures = None, [], 0

    def answer(self, request):
        asked = json.loads(request.body)
        self.requests.append(asked)
        messages = asked["messages"]
        called = [call["id"] for one in messages for call in one.get("tool_calls") or ()]
        heard = [(one["tool_call_id"], one["content"]) for one in messages if one["role"] == "tool"]
        if self.failures:
            self.failures -= 1
            return request.reply(503, b'{"error": {"message": "Overloaded"}}', _JSON)
        if request.path != "/v1/chat/completions" or sorted(called) != sorted(id for id, _ in heard):
            return request.reply(400, b'{"error": {"message": "Each tool call needs one answer"}}', _JSON)
        move = self.script([_text(content) for _, content in sorted(heard)])
        if isinstance(move, str):
            message, reason = {"content": move}, "stop"
            deltas = [{"content": move[:2]}, {"content": move[2:]}]
        else:
            calls = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
                for id, name, given in scripted._numbered(move, heard)
            ]
            message, reason = {"content": None, "tool_calls": calls}, "tool_calls"
            deltas = [{"tool_calls": [{"index": index, **call}]} for index, call in enumerate(calls)]
        about = {"id": f"chatcmpl-{len(self.requests)}", "created": 1, "model": asked["model"]}
        if not asked.get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
            whole = {**about, "object": "chat.completion", "choices": [choice], "usage": _USAGE}
            return request.reply(200, json.dumps(whole).encode(), _JSON)
        parts = [({"role": "assistant"}, None), *((delta, None) for delta in deltas), ({}, reason)]
        chunks = [{"choices": [{"index": 0, "delta": one, "finish_reason": end}]} for one, end in parts]
        chunks.append({"choices": [], "usage": _USAGE})
        events = [json.dumps({**about, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
        body = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
        request.reply(200, body.encode(), {"Content-Type": "text/event-stream"})

    def _options(self, retries):
        return {"base_url": f"http://127.0.0.1:{self.port}/v1", "api_key": "test", "max_retries": retries}

    def chat_model(self, retries=0):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(model="scripted", **self._options(retries))

    def langchain(self, script, tools, retries=0):
        from langchain.agents import create_agent

        self.script = script
        return create_agent(self.chat_model(retries), tools)

    def openai_agents(self, script, tools, retries=0, name="support", **options):
        from agents import Agent, OpenAIChatCompletionsModel, function_tool, set_tracing_disabled
        from openai import AsyncOpenAI

        set_tracing_disabled(True)
        self.script = script
        model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(**self._options(retries)))
        return Agent(name=name, model=model, tools=[function_tool(one) for one in tools], **options)

    def pydantic_ai(self, script, tools, retries=0, **options):
        from openai import AsyncOpenAI
        from pydantic_ai import Agent
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        self.script = script
        provider = OpenAIProvider(openai_client=AsyncOpenAI(**self._options(retries)))
        return Agent(OpenAIChatModel("scripted", provider=provider), tools=tools, **options)


def _text(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)
