"""The transport adapter that holds a `requests` session to the limits of `call_limits`."""

import http.client
import io
from functools import cache, partial
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection
from urllib3.exceptions import ConnectTimeoutError, ProtocolError, ReadTimeoutError

from recovery.base import call_limits
from recovery.base.call_limits import AnswerTooLarge

MOST_HEADER_BYTES = 256 * 1024
_CONNECT_SECONDS = 10


class ResponseTooLarge(requests.RequestException):
    """The request was sent, and may have been carried out."""


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp.close()
        self.fp = call_limits.reader(sock)


class _Connection(HTTPConnection):
    response_class = _Response

    def connect(self) -> None:
        """Look the name up, try its addresses, pass any proxy and shake hands. No request is sent."""
        try:
            call_limits.wait_for(super().connect, late=lambda _: self.close())
        except TimeoutError as error:
            raise ConnectTimeoutError(self, "No connection was made in time.") from error

    def send(self, data: Any) -> None:
        if self.sock is None:
            self.connect()
        assert self.sock
        call_limits.write(self.sock, super().send, data)


@cache
def _limited(connection: type[HTTPConnection]) -> type[HTTPConnection]:
    if issubclass(connection, _Connection):
        return connection
    return type(connection.__name__, (_Connection, connection), {})


class LimitedAdapter(HTTPAdapter):
    """Each request has `seconds` in all, in place of any `timeout`, and its response comes back read.

    `most_bytes` is for the body, before and after it is decompressed. With 0, the body is left unread.
    """

    seconds: float
    most_bytes: int

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        try:  # the filter of private addresses looks the name up here
            pool: Any = call_limits.wait_for(
                partial(super().get_connection_with_tls_context, *args, **kwargs)
            )
        except TimeoutError:
            raise requests.ConnectTimeout("The host's name was not resolved in time.") from None
        pool.ConnectionCls = _limited(pool.ConnectionCls)
        return pool

    def send(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> requests.Response:
        kwargs["timeout"] = (min(self.seconds, _CONNECT_SECONDS), self.seconds)
        try:
            with (
                call_limits.limited(self.seconds, self.most_bytes + MOST_HEADER_BYTES),
                super().send(request, *args, **kwargs) as response,
            ):
                body = self._read(response) if self.most_bytes else b""
        except AnswerTooLarge:
            raise ResponseTooLarge("The response is over the limit on its size.") from None
        except requests.ConnectionError as error:
            if not _timed_out(error):
                raise
            raise requests.ReadTimeout("The request or its response took too long.") from None
        return _with_body(response, body)

    def _read(self, response: requests.Response) -> bytes:
        body = io.BytesIO()
        for part in response.iter_content(64 * 1024):
            if body.tell() + len(part) > self.most_bytes:
                raise AnswerTooLarge
            body.write(part)
        return body.getvalue()


def _timed_out(error: requests.ConnectionError) -> bool:
    """requests reports a timeout as a lost connection, if it comes while a body is written or read."""
    cause = error.args[0] if error.args else None
    return isinstance(cause, ReadTimeoutError) or (
        isinstance(cause, ProtocolError) and isinstance(cause.args[-1], TimeoutError)
    )


def _with_body(response: requests.Response, body: bytes) -> requests.Response:
    """A copy that needs no socket. A session reads the body of any redirect, followed or not."""
    read = requests.Response()
    for name in ("status_code", "reason", "headers", "encoding", "url", "cookies", "request", "connection"):
        setattr(read, name, getattr(response, name))
    read.raw = io.BytesIO(body)
    return read
