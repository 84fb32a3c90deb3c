"""Delivery channels. Every module in this package is imported when a channel is first looked up.

A channel elsewhere is added by calling `register` from its app's `ready()`.
"""

import importlib
import pkgutil
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from typing import Any, ClassVar, TypeVar

from engagement.models import Message
from recovery.errors import Invalid


@dataclass(frozen=True)
class Sent:
    """The receiver has the message. `receipt` is saved on its outbox row."""

    receipt: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class NotSent:
    """The message did not arrive, and may be retried. `reason` is shown, so it must quote no content."""

    reason: str
    retry_after: timedelta = timedelta(0)


@dataclass(frozen=True)
class Refused:
    """The message did not arrive, and a retry would not help. `hard_bounce` suppresses the address."""

    reason: str
    hard_bounce: bool = False


@dataclass(frozen=True)
class Unknown:
    """The message may or may not have arrived."""

    reason: str


Result = Sent | NotSent | Refused | Unknown


class Channel:
    name: ClassVar[str]  # stored, and the prefix of its recipients, as in slack:#ops
    label: ClassVar[str]

    def send(self, message: Message) -> Result:
        """Make one attempt, under a claim and outside any transaction. An exception counts as unknown.

        Make the call through `recovery.base.http`, or inside `call_limits.limited`. Those limit its time, and
        give back the database connection that the thread may have borrowed.
        """
        raise NotImplementedError

    def recipient(self, text: str, workspace: str) -> str:
        """Normalise a recipient. Raises `Invalid` for one that could never be reached."""
        return text

    def sealed(self, recipient: str) -> str:
        """The recipient as the outbox stores it, and so as `send` finds it on the message."""
        return recipient

    def server(self, recipient: str, workspace: str) -> str:
        """The concurrency key: messages with the same server share one limit on sends in flight."""
        return ""

    def mask(self, recipient: str) -> str:
        """The recipient as the send log shows it."""
        return recipient

    def can_repeat(self, message: Message) -> bool:
        """Whether a second copy is harmless, because the receiver can tell that it is one."""
        return False

    def close_connection(self) -> None:
        """Close any connection that this thread kept open. Called after its last message for now."""


C = TypeVar("C", bound=Channel)
_CHANNELS: dict[str, Channel] = {}


def register(channel: type[C]) -> type[C]:
    _CHANNELS[channel.name] = channel()
    return channel


@cache
def channels() -> dict[str, Channel]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return _CHANNELS


def find_channel(name: str) -> Channel:
    if name not in channels():
        raise Invalid("channel", f"choose one of {', '.join(sorted(channels()))}")
    return channels()[name]
