"""Detecting non-determinism: a flow's body that reads the clock, a file or the database outside a step.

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

from recovery.runs.branch import BRANCH
from recovery.runs.context import CURRENT_CALL
from recovery.runs.module_origins import is_bides, is_library
from recovery.runs.outside_reads import OutsideRead

P = ParamSpec("P")
T = TypeVar("T")

_SHARED_GENERATOR = random.random.__self__  # type: ignore[attr-defined]
_SOCKETS = sys.modules[socket.gethostbyname.__module__]

# Built-in functions by name: the module, class or object that owns each, and the read.
_BUILT_INS: dict[str, tuple[Any, OutsideRead]] = {
    name: (owner, read)
    for owner, read, names in [
        (object, OutsideRead.SQL, "execute executemany executescript"),
        (socket.socket, OutsideRead.SOCKET, "connect connect_ex send sendall sendto sendmsg recv recv_into"),
        (_SOCKETS, OutsideRead.SOCKET, "getaddrinfo gethostbyname"),
        (posix, OutsideRead.PROCESS, "system fork"),
        (object, OutsideRead.FILE, "open"),
        (
            posix,
            OutsideRead.FILE,
            "stat lstat access listdir scandir remove unlink rename replace mkdir rmdir",
        ),
        (posix, OutsideRead.RANDOM, "urandom getrandom"),
        (_SHARED_GENERATOR, OutsideRead.RANDOM, "random getrandbits"),
        (datetime.date, OutsideRead.CLOCK, "now utcnow today"),
        (time, OutsideRead.CLOCK, "time time_ns"),
        (time, OutsideRead.CLOCK, "monotonic monotonic_ns perf_counter perf_counter_ns"),
        (time, OutsideRead.CLOCK, "localtime gmtime ctime asctime strftime"),
        (time, OutsideRead.SLEEP, "sleep"),
    ]
    for name in names.split()
}
# These read the clock unless they get more arguments than this. Libraries use them for their own ends.
_DIRECT_ONLY = dict.fromkeys(["monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns"], 0)
_DIRECT_ONLY |= {"localtime": 0, "gmtime": 0, "ctime": 0, "asctime": 0, "strftime": 1}

# Python functions by qualified name: the package that each is in, and the read.
_FUNCTIONS: dict[str, tuple[str, OutsideRead]] = {
    name: (package, read)
    for package, read, names in [
        ("django", OutsideRead.SQL, "CursorWrapper.execute CursorWrapper.executemany"),
        ("psycopg", OutsideRead.SQL, "Cursor.execute Cursor.executemany Cursor.stream Cursor.copy"),
        ("psycopg", OutsideRead.SQL, "ServerCursor.execute AsyncCursor.execute AsyncCursor.executemany"),
        ("ssl", OutsideRead.SOCKET, "SSLSocket.send SSLSocket.read"),
        ("subprocess", OutsideRead.PROCESS, "Popen.__init__"),
        ("concurrent", OutsideRead.PROCESS, "ProcessPoolExecutor.submit"),
        ("threading", OutsideRead.THREAD, "Thread.start"),
        ("concurrent", OutsideRead.THREAD, "ThreadPoolExecutor.submit"),
        ("multiprocessing", OutsideRead.THREAD, "Pool.map Pool.starmap Pool.imap Pool.apply_async"),
        ("uuid", OutsideRead.UUID, "uuid1 uuid4 uuid6 uuid7"),
        ("random", OutsideRead.RANDOM, "Random.seed"),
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
    """Report this thread's outside reads to its replay. A profiler that is running keeps its place."""
    if sys.getprofile() is not None:
        yield
        return
    sys.setprofile(_observe)
    try:
        yield
    finally:
        sys.setprofile(None)


def unmonitored(function: Callable[P, T]) -> Callable[P, T]:
    """Suspend monitoring in an engine function that a flow's body calls, which it would only slow down."""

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
        if function.__name__ in _BUILT_INS and (read := _built_in_read(function, frame)):
            _report(read, frame)
    elif event == "call" and frame.f_code.co_qualname in _FUNCTIONS and (read := _python_read(frame)):
        _report(read, frame)


def _built_in_read(function: Any, caller: FrameType) -> OutsideRead | None:
    (owner, read), bound = _BUILT_INS[function.__name__], function.__self__
    if function.__name__ in _DIRECT_ONLY:
        arguments = caller.f_code.co_code[caller.f_lasti + 1]  # the operand of the call's instruction
        if arguments > _DIRECT_ONLY[function.__name__] or not _is_projects(caller):
            return None
    kind = bound if isinstance(bound, type) else type(bound)
    return read if bound is owner or (isinstance(owner, type) and issubclass(kind, owner)) else None


def _python_read(frame: FrameType) -> OutsideRead | None:
    package, read = _FUNCTIONS[frame.f_code.co_qualname]
    seeded = read is OutsideRead.RANDOM and frame.f_locals.get("a") is not None
    return read if _module(frame).partition(".")[0] == package and not seeded else None


def _report(read: OutsideRead, frame: FrameType | None) -> None:
    """Report a read at the project's innermost line, unless Bide or a harmless library made the call."""
    branch, place = BRANCH.get(), None
    while frame and not is_bides(frame.f_code.co_filename):
        if f"{_module(frame)}.".startswith(_HARMLESS):
            return
        place, frame = place or (frame if _is_projects(frame) else None), frame.f_back
    if place and branch and CURRENT_CALL.get() is None:
        branch.replay.report_outside_read(read, place.f_code.co_filename, place.f_lineno, place.f_lasti)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_projects(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    generated = file == "<string>" and frame.f_code.co_name == "__init__"  # a dataclass's
    return not (generated or is_library(_module(frame), file))
