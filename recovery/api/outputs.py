"""A run's published state, and its streams as server-sent events."""

import json
import re
from typing import Any

from django.http import HttpRequest, HttpResponse
from ninja import Router

from recovery.api.base import caller
from recovery.api.openapi import gives
from recovery.api.waiting import Hold, LongPoll
from recovery.auth.visibility import readable_run
from recovery.deadlines import pubsub
from recovery.deadlines.waiters import Awaited
from recovery.errors import Invalid
from recovery.models import EventKind, StreamEvent
from recovery.runs.output_readers import StreamPage, read_stream, state_of, without_news
from recovery.values import checked_text, shown

router = Router(tags=["Runs"])

QUIET_SECONDS = 15.0  # after which a comment is sent, so that no proxy takes the stream for dead


@router.get("/runs/{id}/state", response=dict[str, Any], operation_id="get_run_state")
def get_state(request: HttpRequest, id: str) -> dict[str, Any]:
    """What the run, or its latest successor, has published, by key."""
    return state_of(readable_run(caller(request), id).id)


@router.get(
    "/runs/{id}/streams/{path:name}",
    url_name="stream",
    openapi_extra=gives("Server-sent events.", {"text/event-stream": {"type": "string"}}),
)
def get_stream(request: HttpRequest, id: str, name: str, after: str = "0") -> HttpResponse:
    """Server-sent events: each item, then `end`. A `restart` lists the ids of items that have become void.

    It begins after the id in the header `Last-Event-ID`, or else in `after`.
    """
    run_id, poll = readable_run(caller(request), id).id, LongPoll.of(request)
    last = _event_id(request, after) if poll.last_event is None else poll.last_event
    page = read_stream(run_id, checked_text(name, "name"), last)
    position = page.position
    if not (poll.can_be_held or page.events or page.ended):  # the client will connect again for more
        pubsub.wait_until(lambda: not list(without_news([position])), position.run_id, QUIET_SECONDS)
        page = read_stream(run_id, name, last)
    poll.last_event = page.position.after
    if not page.ended:
        poll.more = Hold(Awaited(without_news, position, position.run_id), QUIET_SECONDS)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return HttpResponse(_text_of(page), content_type="text/event-stream", headers=headers)


def _event_id(request: HttpRequest, after: str) -> int:
    header = request.headers.get("Last-Event-ID")
    if not re.fullmatch(r"[0-9]{1,18}", header or after):
        raise Invalid("Last-Event-ID" if header else "after", "give the id of an event of this stream")
    return int(header or after)


def _text_of(page: StreamPage) -> str:
    end = f"event: end\ndata: {json.dumps({'status': page.ended})}\n\n" if page.ended else ""
    return "".join(map(_event, page.events)) + end or ": waiting\n\n"


def _event(event: StreamEvent) -> str:
    """Its data is one line of ASCII, so nothing in an item can pass for a line break or a field."""
    kind = "" if event.kind == EventKind.ITEM else f"event: {event.kind}\n"
    return f"id: {event.id}\n{kind}data: {json.dumps(shown(event.data))}\n\n"
