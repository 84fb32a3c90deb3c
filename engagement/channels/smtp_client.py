"""Holding smtplib, as Django's SMTP backend uses it, to the limits of `call_limits`."""

import smtplib
from contextlib import suppress
from functools import cache, partial
from typing import Any

from recovery.base import call_limits


class _Client(smtplib.SMTP):
    def connect(self, *args: Any, **kwargs: Any) -> tuple[int, bytes]:
        return call_limits.wait_for(partial(super().connect, *args, **kwargs), late=lambda _: self.close())

    def send(self, s: Any) -> None:
        if self.sock is None:
            raise smtplib.SMTPServerDisconnected
        data = s.encode(self.command_encoding) if isinstance(s, str) else s
        try:
            call_limits.write(self.sock, super().send, data)
        except TimeoutError:
            self.close()  # as smtplib does, so that nothing is added to half a message
            raise

    def getreply(self) -> tuple[int, bytes]:
        if self.file is None and self.sock:
            self.file = call_limits.reader(self.sock)
        try:
            reply = super().getreply()
        except call_limits.AnswerTooLarge:
            self.close()
            raise ReplyTooLarge from None
        if self.sock:
            with suppress(TimeoutError):  # for the handshake, if this was the reply to STARTTLS
                call_limits.set_timeout(self.sock)
        return reply


class ReplyTooLarge(smtplib.SMTPException):
    """The server's replies are over the limit on their size."""


@cache
def _limited_client(client: type[smtplib.SMTP]) -> type[smtplib.SMTP]:
    return type(client.__name__, (_Client, client), {})


@cache
def _limited_backend(backend: Any) -> Any:
    def connection_class(self: Any) -> type[smtplib.SMTP]:
        return _limited_client(super(limited, self).connection_class)

    limited: Any = type(backend.__name__, (backend,), {"connection_class": property(connection_class)})
    return limited


def limit(backend: Any) -> None:
    """Change a backend, which may be a project's subclass, for use inside `call_limits.limited` alone."""
    backend.__class__ = _limited_backend(backend.__class__)
