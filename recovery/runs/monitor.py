"""Noticing a flow's body as it reads outside a step.

A profile function sees each call that the body makes, of built-ins too, and under any imported name. So
nothing is patched, and steps and other threads run at full speed. It cannot see a call that C code makes.
"""

import datetime
import functools
import posix
import random
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, ParamSpec, TypeVar

from recovery.runs.context import BRANCH, INSIDE
from recovery.runs.mistakes import Mistake
from recovery.runs.origins import is_bides, is_library

P = ParamSpec("P")
T = TypeVar("T")

_SHARED_GENERATOR = random.random.__self__  # type: ignore[attr-defined]
_SOCKETS = sys.modules[socket.gethostbyname.__module__]

# Built-in functions by name: the module, class or object that owns each, and the mistake.
_BUILT_INS: dict[str, tuple[Any, Mistake]] = {
    name: (owner, mistake)
    for owner, mistake, names in [
        (object, Mistake.SQL, "execute executemany executescript"),
        (socket.socket, Mistake.SOCKET, "connect connect_ex send sendall sendto sendmsg recv recv_into"),
        (_SOCKETS, Mistake.SOCKET, "getaddrinfo gethostbyname"),
        (posix, Mistake.PROCESS, "system fork"),
        (object, Mistake.FILE, "open"),
        (posix, Mistake.FILE, "stat lstat access listdir scandir remove unlink rename replace mkdir rmdir"),
        (posix, Mistake.RANDOM, "urandom getrandom"),
        (_SHARED_GENERATOR, Mistake.RANDOM, "random getrandbits"),
        (datetime.date, Mistake.CLOCK, "now utcnow today"),
        (time, Mistake.CLOCK, "time time_ns"),
        (time, Mistake.CLOCK, "monotonic monotonic_ns perf_counter perf_counter_ns"),
        (time, Mistake.CLOCK, "localtime gmtime ctime asctime strftime"),
        (time, Mistake.SLEEP, "sleep"),
    ]
    for name in names.split()
}
# These read the clock unless they get more arguments than this. Libraries use them for their own ends.
_DIRECT_ONLY = dict.fromkeys(["monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns"], 0)
_DIRECT_ONLY |= {"localtime": 0, "gmtime": 0, "ctime": 0, "asctime": 0, "strftime": 1}

# Python functions by qualified name: the package that each is in, and the mistake.
_FUNCTIONS: dict[str, tuple[str, Mistake]] = {
    name: (package, mistake)
    for package, mistake, names in [
        ("django", Mistake.SQL, "CursorWrapper.execute CursorWrapper.executemany"),
        ("psycopg", Mistake.SQL, "Cursor.execute Cursor.executemany Cursor.stream Cursor.copy"),
        ("psycopg", Mistake.SQL, "ServerCursor.execute AsyncCursor.execute AsyncCursor.executemany"),
        ("ssl", Mistake.SOCKET, "SSLSocket.send SSLSocket.read"),
        ("subprocess", Mistake.PROCESS, "Popen.__init__"),
        ("concurrent", Mistake.PROCESS, "ProcessPoolExecutor.submit"),
        ("threading", Mistake.THREAD, "Thread.start"),
        ("concurrent", Mistake.THREAD, "ThreadPoolExecutor.submit"),
        ("multiprocessing", Mistake.THREAD, "Pool.map Pool.starmap Pool.imap Pool.apply_async"),
        ("uuid", Mistake.UUID, "uuid1 uuid4 uuid6 uuid7"),
        ("random", Mistake.RANDOM, "Random.seed"),
    ]
    for name in names.split()
}

# What these read is code, or never reaches the flow. Each stands for the modules below it too.
_HARMLESS = tuple(
    f"{module}."
    for group in (
        "importlib _frozen_importlib _frozen_importlib_external zipimport django.template.loaders",
        "zoneinfo pytz dateutil.tz gettext django.utils.translation mimetypes",
        "logging structlog loguru warnings traceback linecache inspect pdb bdb",
        "opentelemetry sentry_sdk ddtrace prometheus_client genai_prices",
    )
    for module in group.split()
)


@contextmanager
def monitored() -> Iterator[None]:
    """Report the mistakes of this thread to its replay. A profiler that is running keeps its place."""
    if sys.getprofile() is not None:
        yield
        return
    sys.setprofile(_observe)
    try:
        yield
    finally:
        sys.setprofile(None)


def unmonitored(function: Callable[P, T]) -> Callable[P, T]:
    """For the engine's own functions that a body calls, which would only be slowed down."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if sys.getprofile() is not _observe:
            return function(*args, **kwargs)
        sys.setprofile(None)
        try:
            return function(*args, **kwargs)
        finally:
            sys.setprofile(_observe)

    return call


def _observe(frame: FrameType, event: str, function: Any) -> None:
    if event == "c_call":
        if function.__name__ in _BUILT_INS and (mistake := _built_in_mistake(function, frame)):
            _report(mistake, frame)
    elif event == "call" and frame.f_code.co_qualname in _FUNCTIONS and (mistake := _python_mistake(frame)):
        _report(mistake, frame)


def _built_in_mistake(function: Any, caller: FrameType) -> Mistake | None:
    (owner, mistake), bound = _BUILT_INS[function.__name__], function.__self__
    if function.__name__ in _DIRECT_ONLY:
        arguments = caller.f_code.co_code[caller.f_lasti + 1]  # the operand of the call's instruction
        if arguments > _DIRECT_ONLY[function.__name__] or not _is_projects(caller):
            return None
    kind = bound if isinstance(bound, type) else type(bound)
    return mistake if bound is owner or (isinstance(owner, type) and issubclass(kind, owner)) else None


def _python_mistake(frame: FrameType) -> Mistake | None:
    package, mistake = _FUNCTIONS[frame.f_code.co_qualname]
    seeded = mistake is Mistake.RANDOM and frame.f_locals.get("a") is not None
    return mistake if _module(frame).partition(".")[0] == package and not seeded else None


def _report(mistake: Mistake, frame: FrameType | None) -> None:
    """Blame the innermost line of the project's, unless Bide or a harmless library made the call."""
    branch, place = BRANCH.get(), None
    while frame and not is_bides(frame.f_code.co_filename):
        if f"{_module(frame)}.".startswith(_HARMLESS):
            return
        place, frame = place or (frame if _is_projects(frame) else None), frame.f_back
    if place and branch and INSIDE.get() is None:
        branch.replay.notice(mistake, place.f_code.co_filename, place.f_lineno, place.f_lasti)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_projects(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    generated = file == "<string>" and frame.f_code.co_name == "__init__"  # a dataclass's
    return not (generated or is_library(_module(frame), file))
