"""Reading a run's state and streams, with no replay. Both follow a run that has started over."""

from collections.abc import Iterable
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Exists, Q

from recovery.errors import BideError, NotFound
from recovery.models import FINISHED, EventKind, PublishedValue, Run, StreamEvent
from recovery.runs.lifecycle import follow_continuations
from recovery.runs.stream_restart import StreamRestart
from recovery.values import shown

PAGE = 200
_STREAMS_PER_QUERY = 100


def latest_run(run_id: UUID) -> Run:
    runs = Run.objects.only("status", "source_id", "origin")
    try:
        return follow_continuations(run_id, lambda id: runs.get(id=id))
    except Run.DoesNotExist:
        raise NotFound("There is no such run.") from None


def state_of(run_id: UUID) -> dict[str, Any]:
    rows = PublishedValue.objects.filter(run_id=latest_run(run_id).id).order_by("key")
    return {key: shown(text) for key, text in rows.values_list("key", "value")}


class Position(NamedTuple):
    """Where a reader is in a stream, and the run that is writing it."""

    run_id: UUID
    chain: UUID
    name: str
    after: int

    def later_events(self) -> Q:
        return Q(chain=self.chain, name=self.name, id__gt=self.after)


class StreamPage(NamedTuple):
    events: list[StreamEvent]
    position: Position
    ended: str | None  # the run's status, once it has finished and no event is left


def read_stream(run_id: UUID, name: str, after: int) -> StreamPage:
    run = latest_run(run_id)  # first, since a run that had finished by then has written everything
    position = Position(run.id, run.first_id, name, after)
    events = list(StreamEvent.objects.filter(position.later_events()).order_by("id")[:PAGE])
    ended = run.status if run.status in FINISHED and len(events) < PAGE else None
    return StreamPage(events, position._replace(after=events[-1].id if events else after), ended)


def without_news(positions: list[Any]) -> Iterable[Any]:
    """Those of these `Position`s that have nothing to read yet. It is a `Pending`, for waiters to share."""
    for start in range(0, len(positions), _STREAMS_PER_QUERY):
        some = positions[start : start + _STREAMS_PER_QUERY]
        going = Run.objects.filter(id__in=[one.run_id for one in some]).exclude(status__in=FINISHED)
        ids = set(going.values_list("id", flat=True))
        news = [Exists(StreamEvent.objects.filter(one.later_events())) for one in some]
        named = {f"news_{index}": has for index, has in enumerate(news)}
        for row in going.annotate(**named).values_list(*named)[:1]:
            yield from (one for one, has in zip(some, row, strict=True) if one.run_id in ids and not has)


class StreamReader:
    """Turns one stream's events into items, and a `StreamRestart` wherever some of those become void."""

    def __init__(self, run_id: UUID, name: str) -> None:
        self._standing: list[int] = []
        self.position = Position(run_id, run_id, name, 0)
        self.has_ended = self.is_caught_up = False
        self._truncated: BideError | None = None

    def read(self) -> list[Any]:
        if self._truncated:
            raise self._truncated
        page, found = read_stream(self.position.run_id, self.position.name, self.position.after), list[Any]()
        for event in page.events:
            data = shown(event.data)
            if event.kind == EventKind.TRUNCATED:
                self._truncated, self.is_caught_up = BideError(data["detail"]), False
                return found
            if event.kind == EventKind.ITEM:
                self._standing.append(event.id)
                found.append(data)
            elif positions := self._places(set(data["discard"])):
                found.append(restart := StreamRestart(data["step"], positions))
                restart.discard_from(self._standing)
        self.position, self.has_ended = page.position, page.ended is not None
        self.is_caught_up = len(page.events) < PAGE
        return found

    def _places(self, ids: set[int]) -> tuple[int, ...]:
        return tuple(position for position, id in enumerate(self._standing) if id in ids)
