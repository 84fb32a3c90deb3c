"""The web server of `bide up --reload`, which hands its socket over without dropping a request."""

import asyncio
import socket
from contextlib import suppress

import uvicorn

_FIRST_REQUEST = 3  # seconds that a stopping server waits for a connection that has sent nothing yet


class WebServer(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn closes a connection that it has accepted but not yet read, and no client sends again."""
        for server in self.servers:
            server.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_REQUEST):
                await asyncio.sleep(0.05)  # a connection is listed only a few turns after it is accepted
                while self._close_used_connections():
                    await asyncio.sleep(0.05)
        await super().shutdown(sockets)

    def _close_used_connections(self) -> bool:
        """Their next requests belong to the new code. Returns whether an unused one is left."""
        is_any_unused = False
        for connection in list(self.server_state.connections):
            if getattr(connection, "cycle", None):
                connection.shutdown()
            else:
                is_any_unused = True
        return is_any_unused
