"""The kinds of deadline, and the handler that is registered for each."""

from collections.abc import Callable
from dataclasses import dataclass

from recovery.models import Queue

# Runs after the handler's commit and outside any transaction: this is where an outside call belongs.
FollowUp = Callable[[], object]
Handle = Callable[[str], FollowUp | None]
FastPath = Callable[[str, str], bool]
Batch = Callable[[dict[str, str]], set[str]]


@dataclass(frozen=True)
class DeadlineKind:
    """A kind of deadline and its queue. The name is stored, so it must never change."""

    name: str
    queue: str = Queue.TIMERS

    def handle(self, key: str) -> FollowUp | None:
        return HANDLERS[self.name].handle(key)


@dataclass(frozen=True)
class Handler:
    """What happens when a deadline of one kind fires.

    `handle` gets the key, inside a transaction. It may be run twice at once, or again after it met a locked
    row, so it locks its own rows and rechecks their state and saved time. The deadline is deleted with its
    commit, unless `handle` armed it again.
    """

    kind: DeadlineKind
    handle: Handle
    # Given the key and the token, it does the whole fire in one statement, or returns False.
    fast_path: FastPath | None = None
    # The same for many at once: given their tokens by key, it returns the keys that it fired.
    batch: Batch | None = None
    # For a kind whose message only says that work exists. It picks the deadlines to serve, and answers
    # for their failures. `handle` is called only if it returns False, having found none.
    consumer: Callable[[], bool] | None = None


HANDLERS: dict[str, Handler] = {}


def register(handler: Handler) -> None:
    """Register a handler that is in a layer above its kind. Call it in the app's `ready()`."""
    HANDLERS[handler.kind.name] = handler


def deadline(
    name: str, queue: Queue = Queue.TIMERS, *, fast_path: FastPath | None = None, batch: Batch | None = None
) -> Callable[[Handle], DeadlineKind]:
    """Declare a kind of deadline, with the decorated function as its `Handler.handle`."""

    def declare(handle: Handle) -> DeadlineKind:
        kind = DeadlineKind(name, queue)
        register(Handler(kind, handle, fast_path, batch))
        return kind

    return declare
