"""The SDK's own client, against a real web process."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from humantasks.models import Task
from recovery.auth.feature_gates import Gate
from recovery.models import Receipt, Run
from tests.humantasks.agents.support import answer
from tests.support.api import Api, person
from tests.sync.factories import indexed_repository

READ = {"list_flows", "list_runs", "get_run", "list_tasks", "get_task", "get_proposal", "search"}
WRITE = {"start_run", "send_signal", "ask_human", "propose_call", "cancel_run"}


class Mcp:
    def __init__(self, url, user):
        self.url, self.user = url, user

    def _with_client(self, use):
        async def session():
            async with (
                httpx2.AsyncClient(headers={"Authorization": f"Bearer {self.user.key}"}, timeout=60) as http,
                Client(streamable_http_client(self.url, http_client=http)) as client,
            ):
                return await use(client)

        with ThreadPoolExecutor(1) as thread:  # Playwright may have a loop on this one
            return thread.submit(asyncio.run, session()).result()

    def tools(self):
        return {tool.name: tool for tool in self._with_client(lambda client: client.list_tools()).tools}

    def __call__(self, name, /, **arguments):
        """Its data, or the text of its error."""
        result = self._with_client(lambda client: client.call_tool(name, arguments))
        return result.content[0].text if result.is_error else result.structured_content


def test_the_server(cluster, ann):
    web = cluster.web("config.demo.agent", BIDE_LOG_LEVEL="DEBUG")
    url = f"{web.url}/mcp"
    bot = Mcp(url, person("bot", groups=["finance"]))
    start = {"flow": "goodwill", "input": {"customer": "MARKER"}, "idempotency_key": "start"}

    def post(**headers):
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        return httpx2.post(
            url,
            json=request,
            timeout=60,
            headers={"Accept": "application/json, text/event-stream", **headers},
        )

    assert post().status_code == post(Authorization="Bearer wrong").status_code == 401
    assert post(Authorization=f"Bearer {bot.user.key}", Origin="https://elsewhere.example").status_code == 403

    # Write tools are off at first.
    assert set(bot.tools()) == READ
    assert "switched off" in bot("start_run", **start) and not Run.objects.exists()
    Gate.MCP_WRITE_TOOLS.switch(True)
    tools = bot.tools()
    assert set(tools) == READ | WRITE
    assert {name for name, tool in tools.items() if not tool.annotations.read_only_hint} == WRITE
    assert all("idempotency_key" in tools[name].input_schema["required"] for name in WRITE)

    # Each is safe to repeat.
    def twice(name, /, **arguments):
        first, second = bot(name, **arguments), bot(name, **arguments)
        assert first["id"] == second["id"]
        return second

    run = twice("start_run", **start)
    twice("send_signal", correlation="paid", payload={"note": "MARKER"}, idempotency_key="signal")
    task = twice("ask_human", title="MARKER?", to="user:ann", idempotency_key="ask")
    call = {"tool": "refund", "arguments": {"order": "MARKER"}, "approvers": "group:finance"}
    proposal = twice("propose_call", **call, idempotency_key="propose")
    assert twice("cancel_run", id=run["id"], idempotency_key="cancel")["status"] == "cancelled"
    assert (Run.objects.count(), Receipt.objects.count(), Task.objects.count()) == (3, 1, 2)

    # Its own key cannot approve its proposal, by any route.
    assert answer(Api(bot.user), proposal["task_id"]).status_code == 403
    assert answer(ann, proposal["task_id"]).status_code == 200

    # The API's permissions hold.
    viewer = Mcp(url, person("vic", role="viewer"))
    far = Mcp(url, person("far", workspace="other"))
    assert "needs the member role" in viewer("start_run", **start)
    assert [one["id"] for one in viewer("list_runs", status="cancelled")["items"]] == [run["id"]]
    assert [one["id"] for one in viewer("list_tasks", filter="open")["items"]] == [task["id"]]
    assert viewer("get_task", id=task["id"])["title"] == "MARKER?"
    seen = viewer("get_proposal", id=proposal["id"])
    assert (seen["status"], seen["arguments"]) == ("approved", None)
    assert "goodwill" in [one["name"] for one in viewer("list_flows")["result"]]
    assert "not_found" in far("get_run", id=run["id"])
    assert "not_found" in far("cancel_run", id=task["run_id"], idempotency_key="x")

    indexed_repository({"refunds.py": "def refund_order(): ..."})
    assert [hit["path"] for hit in viewer("search", query="refund_order")["items"]] == ["refunds.py"]
    assert far("search", query="refund_order")["items"] == []

    assert "no argument 'quorum'" in bot("propose_call", **call, quorum=2, idempotency_key="two")
    assert "did you mean goodwill" in bot("start_run", flow="goodwil", idempotency_key="typo")
    assert "MARKER" in bot("ask_human", title="Hm?", to="MARKER", idempotency_key="bad")
    assert "MARKER" not in web.log.read_text() and bot.user.key not in web.log.read_text()
