"""Webhook receivers, each on a port of its own, that answer a byte at a time until they are released."""

import asyncio
import threading
from contextlib import suppress


class DrippingReceivers:
    def __init__(self, number):
        self.released, self.stalled = threading.Event(), 0
        self._loop = asyncio.new_event_loop()
        listen = self._loop.run_until_complete
        self._servers = [listen(asyncio.start_server(self._answer, "127.0.0.1", 0)) for _ in range(number)]
        self.urls = [f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/" for server in self._servers]
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.released.set()
        for server in self._servers:
            self._loop.call_soon_threadsafe(server.close)
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _answer(self, reader, writer):
        with suppress(OSError):
            await reader.read(1 << 16)
            self.stalled += not self.released.is_set()
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\nX-Slow: ")
            while not self.released.is_set():
                writer.write(b".")
                await writer.drain()
                await asyncio.sleep(1)
            writer.write(b"\r\n\r\n")
            await reader.read()
        writer.close()
