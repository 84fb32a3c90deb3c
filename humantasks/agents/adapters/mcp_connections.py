"""Keeping an MCP server of OpenAI Agents connected while any turn in this process uses it."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any


def _not_connected(server: Any, error: BaseException) -> ConnectionError:
    """An error that names the server and the cause, which the client's own exception group may not."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    text = f"The MCP server {server.name} could not be connected: {type(error).__name__}: {error}"
    return ConnectionError(re.sub(r"(?<=://)[^/\s]*@|\?\S*", "", text))  # a URL may hold a credential


class _Connection:
    """One task opens and closes the connection, as the client's cancel scopes require."""

    def __init__(self, server: Any) -> None:
        self.users, self.unused = 0, asyncio.Event()
        self.opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._hold(server))

    async def _hold(self, server: Any) -> None:
        try:
            await server.connect()
            self.opened.set_result(None)
            await self.unused.wait()
            await server.cleanup()
        except Exception as error:
            if not self.opened.done():  # a failure to close must not repeat a turn that has ended
                self.opened.set_exception(_not_connected(server, error))
        finally:
            del _OPEN[id(server)]
            if not self.opened.done():
                self.opened.set_exception(ConnectionError("The MCP server closed the connection."))


_OPEN: dict[int, _Connection] = {}  # all turns run on one event loop, so this needs no lock


@asynccontextmanager
async def connected(server: Any) -> AsyncIterator[None]:
    while (connection := _OPEN.get(id(server))) and connection.unused.is_set():
        await asyncio.wait([connection.task])
    if connection is None:
        if getattr(server, "session", None):  # the program keeps it connected itself
            yield
            return
        connection = _OPEN[id(server)] = _Connection(server)
    connection.users += 1
    try:
        await asyncio.shield(connection.opened)
        yield
    finally:
        connection.users -= 1
        if not connection.users:
            connection.unused.set()
            await asyncio.wait([connection.task])
