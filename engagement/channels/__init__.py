"""The ways a message can leave. Every module here is imported when a channel is first asked for.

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
    """The receiver has it. `receipt` is kept on the row."""

    receipt: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class NotSent:
    """It provably did not arrive, and a later attempt may. Reasons are shown, so they quote no content."""

    reason: str
    retry_after: timedelta = timedelta(0)


@dataclass(frozen=True)
class Refused:
    """It did not arrive, and trying again would not help. A `hard_bounce` suppresses the address."""

    reason: str
    hard_bounce: bool = False


@dataclass(frozen=True)
class Unknown:
    """It may have arrived."""

    reason: str


Result = Sent | NotSent | Refused | Unknown


class Channel:
    name: ClassVar[str]  # stored, and the prefix of its recipients, as in slack:#ops
    label: ClassVar[str]

    def send(self, message: Message) -> Result:
        """Make one attempt, under a claim and outside any transaction. An exception counts as unknown."""
        raise NotImplementedError

    def recipient(self, text: str, workspace: str) -> str:
        """The recipient in its one spelling. Raises `Invalid` for one that could never be reached."""
        return text

    def sealed(self, recipient: str) -> str:
        """What the outbox keeps of the recipient, and so what `send` finds on the message."""
        return recipient

    def server(self, recipient: str, workspace: str) -> str:
        """Messages with the same server share one limit on sends in flight."""
        return ""

    def mask(self, recipient: str) -> str:
        """What the send log may say of the recipient."""
        return recipient

    def can_repeat(self, message: Message) -> bool:
        """Whether a second copy is harmless, because the receiver can tell that it is one."""
        return False

    def close_connection(self) -> None:
        """This thread has sent its last message for now, so close whatever it kept open."""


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
