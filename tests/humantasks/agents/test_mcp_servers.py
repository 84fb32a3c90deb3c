"""An agent that uses the tools of a real MCP server on loopback."""

import asyncio
import socket
import threading

import pytest
import uvicorn
from mcp.server import MCPServer

import bide
from humantasks.agents.adapters.mcp_connections import connected
from recovery.runs import queries
from tests.humantasks.agents.support import profile
from tests.humantasks.agents.test_adapters import World, mail
from tests.support.flows import as_flow

pytestmark = pytest.mark.slow  # importing the clients takes seconds
STOCK = ("stock", {"item": "tea"})


class Shop:
    def __init__(self):
        self.calls, server = [], MCPServer("shop")

        @server.tool()
        def stock(item: str) -> str:
            self.calls.append(item)
            return f"3 of {item}"

        self.socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}/mcp"
        self.http = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_config=None, ws="none"))

    def client(self, **options):
        from agents.mcp import MCPServerStreamableHttp

        return MCPServerStreamableHttp({"url": self.url}, client_session_timeout_seconds=60, **options)


@pytest.fixture
def shop():
    shop = Shop()
    thread = threading.Thread(target=shop.http.run, args=[[shop.socket]], daemon=True)
    thread.start()
    yield shop
    shop.http.should_exit = True
    thread.join()


@pytest.mark.parametrize("stream_tokens", [False, True])
def test_a_servers_tool_runs_once_across_an_approval_and_replays(flows, models, shop, stream_tokens):
    moves = [("transfer_to_support", {})], [STOCK], [mail("x"), STOCK]
    world, server = World(models.openai_agents, *moves, stream_tokens=stream_tokens), shop.client()
    world.agent.mcp_servers = [server]
    world.agent = models.openai_agents(world.script, [], name="triage", handoffs=[world.agent])
    run = flows.start(world.flow)
    queries.wake_run(run.id)
    flows.settle()
    assert (shop.calls, server.session) == (["tea"], None)
    flows.approve(run.task)
    assert run.result.endswith("3 of tea | sent to x | 3 of tea")
    assert (shop.calls, len(models.requests), server.session) == (["tea", "tea"], 4, None)


def test_a_servers_own_approval_is_refused(flows, models, shop):
    servers = [shop.client(require_approval="always")]
    agent = models.openai_agents(lambda heard: "done" if heard else [STOCK], [], mcp_servers=servers)
    run = flows.start(as_flow(lambda: bide.run_agent(agent, "Go.")))
    assert (run.status, shop.calls) == ("failed", [])
    assert "The MCP tool stock" in run.reason


@pytest.mark.parametrize("denied", [False, True])
def test_a_marked_tool_takes_the_place_of_the_servers(flows, models, shop, denied):
    @bide.tool
    async def stock(item: str) -> str:
        """Count an item."""
        async with shop.client() as server:
            return (await server.call_tool("stock", {"item": item})).content[0].text

    if denied:
        profile({"decision": "deny"})
    servers = [shop.client()]
    agent = models.openai_agents(lambda heard: heard[0] if heard else [STOCK], [stock], mcp_servers=servers)
    run = flows.start(as_flow(lambda: bide.run_agent(agent, "Go.")))
    assert shop.calls == []
    assert [one["function"]["description"] for one in models.requests[0]["tools"]] == ["Count an item."]
    if denied:
        assert "The guardrails denied the call" in run.result
    else:
        flows.approve(run.task)
        assert (run.result, shop.calls) == ("3 of tea", ["tea"])


def test_turns_at_once_share_a_connection_until_the_last_ends(shop):
    server = shop.client()

    async def turn(calls):
        async with connected(server):
            for _ in range(calls):
                await server.call_tool(*STOCK)

    async def turns():
        await asyncio.gather(turn(1), turn(3))

    asyncio.run(turns())
    assert (len(shop.calls), server.session) == (4, None)


def test_a_handoff_leads_round_no_marked_tool(flows, models, shop):
    @bide.tool(risk="high")
    def stock(item: str) -> str:
        """Count an item."""

    def script(heard):
        return [[("transfer_to_shop", {})], [STOCK], "done"][min(len(heard), 2)]

    second = models.openai_agents(script, [], name="shop", mcp_servers=[shop.client()])
    first = models.openai_agents(script, [stock], name="triage", handoffs=[second])
    flows.start(as_flow(lambda: bide.run_agent(first, "Go.")))
    assert (shop.calls, models.requests[1].get("tools") or []) == ([], [])


def test_a_server_that_cannot_be_connected_is_named_without_its_credential(shop):
    shop.url = url = shop.url.replace("/mcp", "/wrong")
    shop.url += "?key=hunter2"

    async def turn():
        async with connected(shop.client()):
            pass

    with pytest.raises(ConnectionError, match="The MCP server") as raised:
        asyncio.run(turn())
    assert url in str(raised.value) and "hunter2" not in str(raised.value)
    assert "TaskGroup" not in str(raised.value)
