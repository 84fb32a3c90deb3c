"""Joins the answers of many passes through a view into one response of server-sent events."""

from http import HTTPStatus
from typing import Any


class EventStream:
    """Stands in for ASGI's `send` during a pass. It keeps the answer, so a slow client holds no thread."""

    def __init__(self, send: Any) -> None:
        self._send = send
        self._kept: list[Any] = []
        self.has_begun = False

    async def keep(self, message: Any) -> None:
        self._kept.append(message)

    async def forward(self) -> bool:
        """Send what the last pass answered. False if that was a refusal, which ends the response."""
        kept, self._kept = self._kept, []
        if not kept or kept[0]["status"] != HTTPStatus.OK:
            for message in () if self.has_begun else kept:
                await self._send(message)
            return False
        start, *body = kept
        if not self.has_begun:
            self.has_begun = True
            headers = [pair for pair in start["headers"] if pair[0].lower() != b"content-length"]
            await self._send({**start, "headers": headers})
        for message in body:
            await self._send({**message, "more_body": True})
        return True

    async def close(self) -> None:
        if self.has_begun:
            await self._send({"type": "http.response.body"})
