"""ASGI middleware that holds long polls and event streams outside Django, where each would keep a thread."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import parse_qs

from recovery.api.asgi import App, api_route_name, empty_body
from recovery.api.event_streams import EventStream
from recovery.api.problems import send_problem
from recovery.api.turns import Turns
from recovery.api.waiting import SCOPE_KEY, Hold, LongPoll
from recovery.base import open_files
from recovery.base.conf import conf
from recovery.deadlines.waiters import Waiters
from recovery.observability.outages import Unavailable

_SHARE_OF_FILES = 0.75  # the rest is for other requests, PostgreSQL and Redis
_SHARE_OF_ONE_CALLER = 0.9
_RENEWAL_SECONDS = 5


class _Question(NamedTuple):
    caller: bytes  # a key or a session, not yet checked
    path: str
    query: bytes


class LongPolls:
    """Wraps Django's ASGI application, so that a waiting request holds no thread.

    A poll passes through Django to learn what to wait for, and again to be answered. Its key is checked each
    time. One that renews a poll which has just run out needs only the second pass, which halves the cost.
    """

    def __init__(self, application: App) -> None:
        self._application = application
        wanted = conf().long_polls
        files = open_files.raise_limit(math.ceil(wanted / _SHARE_OF_FILES))
        self._most = min(wanted, int(files * _SHARE_OF_FILES))
        self._bound = "BIDE_LONG_POLLS" if self._most == wanted else f"its limit of {files:,} open files"
        self._open = 0
        self._open_of: Counter[bytes] = Counter()
        self._turns, self._waiters = Turns(), Waiters()
        self._renewable: dict[_Question, Hold] = {}
        self._outage: tuple[float, Unavailable] | None = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        is_stream = _is_event_stream(scope)
        if not (is_stream or _is_long_poll(scope)):
            with self._turns.other_request():
                return await self._application(scope, receive, send)
        while (message := await receive()).get("more_body"):
            pass
        if message["type"] == "http.disconnect":
            return None
        gone = asyncio.ensure_future(receive())
        try:
            with self._admitted(_question(scope).caller):
                await (self._stream if is_stream else self._serve)(scope, send, gone)
        except Unavailable as refusal:
            await send_problem(send, refusal)
        finally:
            gone.cancel()

    @contextmanager
    def _admitted(self, caller: bytes) -> Iterator[None]:
        if self._open >= self._most or self._open_of[caller] >= self._most * _SHARE_OF_ONE_CALLER:
            raise Unavailable.because(
                f"Too many requests are waiting. By {self._bound}, this process holds {self._most:,}, "
                f"and {_SHARE_OF_ONE_CALLER:.0%} of those for one caller."
            )
        self._open += 1
        self._open_of[caller] += 1
        try:
            yield
        finally:
            self._open -= 1
            self._open_of[caller] -= 1
            if not self._open_of[caller]:
                del self._open_of[caller]

    async def _serve(self, scope: Any, send: Any, gone: asyncio.Future[Any]) -> None:
        question, over = _question(scope), asyncio.Event()
        poll = LongPoll(can_be_held=True, hold=self._renewable.pop(question, None))
        gone.add_done_callback(lambda _: over.set())

        async def one_pass(joined_at: float, ran_out: Hold | None) -> None:
            if gone.done():
                return
            if self._outage and self._outage[0] > joined_at:  # or each would wait its turn to find out
                raise Unavailable(str(self._outage[1]), **self._outage[1].extra)
            await self._application(
                {**scope, SCOPE_KEY: poll}, empty_body(), partial(send_unless_held, ran_out)
            )
            poll.is_counted = True
            if poll.outage:
                self._outage = time.monotonic(), poll.outage

        async def send_unless_held(ran_out: Hold | None, message: Any) -> None:
            if poll.hold:
                return
            if ran_out and message.get("status") == HTTPStatus.OK:
                self._renewable[question] = ran_out
                asyncio.get_running_loop().call_later(_RENEWAL_SECONDS, self._renewable.pop, question, None)
            await send(message)

        while not gone.done():
            if hold := poll.hold:
                await self._waiters.wait(hold.awaited, poll.seconds_left(hold.seconds), over)
            poll.hold, news = None, over.is_set()
            over.clear()
            work = partial(one_pass, time.monotonic(), None if news else hold)
            await self._turns.take(question.caller, work, news=news)
            if poll.hold is None:
                return

    async def _stream(self, scope: Any, send: Any, gone: asyncio.Future[Any]) -> None:
        """Each pass checks the key again, and answers with the events that are new."""
        poll, stream, over = LongPoll(can_be_held=True), EventStream(send), asyncio.Event()
        gone.add_done_callback(lambda _: over.set())

        async def one_pass() -> None:
            if not gone.done():
                await self._application({**scope, SCOPE_KEY: poll}, empty_body(), stream.keep)

        while not gone.done():
            poll.more, news = None, over.is_set()
            over.clear()
            await self._turns.take(_question(scope).caller, one_pass, news=news)
            poll.is_counted = True
            if not (await stream.forward() and poll.more):
                break
            await self._waiters.wait(poll.more.awaited, poll.more.seconds, over)
        await stream.close()


def _question(scope: Any) -> _Question:
    headers = dict(scope["headers"])
    caller = headers.get(b"authorization") or headers.get(b"cookie", b"")
    return _Question(caller, scope["path"], scope["query_string"])


def _is_event_stream(scope: Any) -> bool:
    if scope["type"] != "http" or scope["method"] != "GET" or "/streams/" not in scope["path"]:
        return False
    return api_route_name(scope) == "stream"


def _is_long_poll(scope: Any) -> bool:
    if scope["type"] != "http" or scope["method"] != "GET" or not scope["query_string"]:
        return False
    try:
        seconds = float(parse_qs(scope["query_string"].decode("latin-1"))["wait"][-1])
    except (KeyError, ValueError):
        return False
    return seconds > 0 and api_route_name(scope) is not None
