"""The kinds of deadline, each with its queue and its handler."""

from collections.abc import Callable
from dataclasses import dataclass

from recovery.models import Queue

# Runs after the handler's commit and outside any transaction: this is where an outside call belongs.
FollowUp = Callable[[], object]
Handler = Callable[[str], FollowUp | None]


@dataclass
class Kind:
    name: str
    queue: Queue
    handler: Handler
    # Given the key and the token, it does the whole fire in one statement or says that it did not.
    shortcut: Callable[[str, str], bool] | None = None
    # The same for many at once: given their tokens by key, it returns the keys that it fired.
    batch: Callable[[dict[str, str]], set[str]] | None = None


KINDS: dict[str, Kind] = {}


def deadline(name: str, queue: Queue = Queue.TIMERS) -> Callable[[Handler], Kind]:
    """Declare a kind of deadline. The name is stored, so it is kept for good.

    The handler gets the key, inside a transaction. It may be run twice at once or again after a lock
    timeout, so it locks its own rows and rechecks their state and saved time. The deadline is deleted
    with its commit, unless the handler armed it again.
    """

    def register(handler: Handler) -> Kind:
        KINDS[name] = Kind(name, queue, handler)
        return KINDS[name]

    return register
