"""Serves /mcp beside Django. The SDK is slow to import, so that waits for the first MCP request."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from typing import Any

App = Callable[[Any, Any, Any], Awaitable[None]]

PATH = "/mcp"


def _build() -> Any:
    from bide.mcp.server import make_app

    return make_app()


class WithMcp:
    def __init__(self, site: App) -> None:
        self.site = site
        self._mcp: App | None = None
        self._starting = asyncio.Lock()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if (
            scope["type"] == "http"
            and scope["path"].removeprefix(scope.get("root_path", "")).rstrip("/") == PATH
        ):
            mcp = self._mcp or await self._start()
            await mcp({**scope, "path": PATH, "root_path": ""}, receive, send)
        else:
            await self.site(scope, receive, send)

    async def _start(self) -> App:
        async with self._starting:
            if self._mcp is None:
                app, ready = await asyncio.to_thread(_build), asyncio.Event()

                async def live() -> None:
                    async with app.router.lifespan_context(app):
                        ready.set()
                        await asyncio.Future()  # until the server's loop ends

                self._lifespan = asyncio.create_task(live(), context=contextvars.Context())
                await ready.wait()
                self._mcp = app
            return self._mcp
