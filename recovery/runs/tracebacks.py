"""Tracebacks for those who may read a run: with messages, causes and groups, and without Bide's frames.

They quote payloads, so they are never logged. They show no variables, and no error's attributes.
"""

import re
import sys
import sysconfig
import textwrap
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple

import asgiref

from recovery.base.conf import conf
from recovery.base.text import printable
from recovery.errors import describe, type_name
from recovery.runs.module_origins import OWN_PACKAGES, is_bides

MAX_LENGTH = 20_000
_MOST_FRAMES, _FIRST_FRAMES = 50, 10
_MOST_ERRORS, _MOST_CHAINED, _MOST_MEMBERS, _MOST_NESTED = 50, 10, 15, 5

_HEADER = "Traceback (most recent call last):\n"
_CAUSE = "\n\nThe above exception was the direct cause of the following exception:\n\n"
_CONTEXT = "\n\nDuring handling of the above exception, another exception occurred:\n\n"
_STDLIB = sysconfig.get_path("stdlib")
# What the engine calls users' code through.
_PLUMBING = (
    f"{Path(asgiref.__file__).parent}/",
    *(f"{_STDLIB}/{name}" for name in ("asyncio/", "concurrent/", "contextlib.py", "threading.py")),
)
_OLD_FRAME = re.compile(r'^  File "(.*)", line .*\n(?:(?!  File ").*\n)*', re.MULTILINE)


class CallTraceback(NamedTuple):
    """What was saved where a call raised the error that its flow got."""

    call: object
    type_name: str
    text: str


Lookup = Callable[[BaseException], CallTraceback | None]


def format_error(error: BaseException, saved: Lookup = lambda error: None) -> str:
    """Never raises. If `saved` knows an error as a call's, its frames go on into those of that call."""
    try:
        text = _Formatter(saved).chain(error, 0)
    except BaseException:  # reading an error may run its own code
        text = _summary(describe(error))
    if len(text := printable(text)) > MAX_LENGTH:
        half = MAX_LENGTH // 2
        return f"{text[:half]}\n  [{len(text) - 2 * half:,} characters were cut here]\n{text[-half:]}"
    return text


def upgraded(stored: str, summary: str) -> str:
    """A stored traceback as `format_error` writes it. Earlier releases kept frames alone, Bide's included."""
    if stored and not stored.startswith("  "):
        return stored
    frames = [(found[1], found[0]) for found in _OLD_FRAME.finditer(f"{stored.rstrip()}\n")]
    # Bide may have been installed elsewhere then.
    roots = {file.rpartition("/recovery/runs/")[0] for file, _ in frames if "/recovery/runs/" in file}
    own = tuple(f"{root}/{name}/" for root in roots for name in OWN_PACKAGES)
    kept = "".join(text for file, text in frames if not (is_bides(file) or file.startswith(own)))
    return printable(_with_frames(kept, _summary(summary)))


def place_of(error: BaseException) -> str | None:
    """The file and line of the last frame that is not a library's. It holds no payload, so may be logged."""
    frames = _users_frames(error)
    own = [one for one in frames if not ("-packages/" in one.filename or one.filename.startswith(_STDLIB))]
    return next((f"{one.filename}:{one.lineno}" for one in reversed(own or frames)), None)


def coroutine_traceback(coroutine: object) -> TracebackType | None:
    """Where a coroutine stands now, if it has not ended."""
    frames, found = [], None
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append(frame)
        coroutine = getattr(coroutine, "cr_await", None)
    for frame in reversed(frames):
        found = TracebackType(found, frame, frame.f_lasti, frame.f_lineno or 0)
    return found


def print_traceback(heading: str, text: str) -> None:
    """Write to standard error if `BIDE_PRINT_TRACEBACKS` is on, in one piece, since threads share it."""
    if conf().print_tracebacks:
        with suppress(Exception):  # a closed terminal must not fail a run
            sys.stderr.write(printable(f"\n{heading}\n{textwrap.indent(text, '  ')}\n\n"))
            sys.stderr.flush()


def _native(name: str, error: BaseException, owner: type = BaseException) -> Any:
    """Read a built-in field past whatever the error's class overrides."""
    return vars(owner)[name].__get__(error)


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    kept: list[traceback.FrameSummary] = []
    with suppress(Exception):  # a module's loader is asked for its source
        frames = traceback.extract_tb(_native("__traceback__", error))
        for _, run in groupby(
            frames, lambda one: is_bides(one.filename) or one.filename.startswith(_PLUMBING)
        ):
            stretch = list(run)
            kept += [] if any(is_bides(one.filename) for one in stretch) else stretch
    return kept


def _frames(error: BaseException) -> str:
    lines = traceback.StackSummary.from_list(_users_frames(error)).format()
    if (extra := len(lines) - _MOST_FRAMES) > 0:
        lines[_FIRST_FRAMES : _FIRST_FRAMES + extra] = [f"  [{extra:,} frames were cut here]\n"]
    return "".join(lines)


def _summary(text: str) -> str:
    """A message's further lines are indented, so none can pass for a part of the traceback."""
    return text.rstrip().replace("\n", "\n    ")


def _with_frames(frames: str, text: str) -> str:
    """Put outer frames before those of the last error in a traceback."""
    start = max((text.rfind(link) + len(link) for link in (_CAUSE, _CONTEXT) if link in text), default=0)
    return f"{text[:start]}{_HEADER}{frames}{text[start:].removeprefix(_HEADER)}" if frames else text


class _Formatter:
    def __init__(self, saved: Lookup) -> None:
        self._saved = saved
        self._seen: set[int] = set()

    def chain(self, error: BaseException, depth: int) -> str:
        text = self._one(error, depth)
        for _ in range(_MOST_CHAINED):
            if (earlier := self._earlier(error)) is None:
                return text
            link, error = earlier
            text = self._one(error, depth) + link + text
        return f"[Earlier errors were cut here]\n\n{text}" if self._earlier(error) else text

    def _earlier(self, error: BaseException) -> tuple[str, BaseException] | None:
        link, earlier = _CAUSE, _native("__cause__", error)
        if earlier is None and not _native("__suppress_context__", error):
            link, earlier = _CONTEXT, _native("__context__", error)
        if earlier is None or id(earlier) in self._seen:
            return None
        ours, theirs = self._saved(error), self._saved(earlier)
        return None if ours and theirs and ours.call == theirs.call else (link, earlier)

    def _one(self, error: BaseException, depth: int) -> str:
        self._seen.add(id(error))
        text, saved = _summary(describe(error)), self._saved(error)
        if saved and saved.type_name == type_name(error):
            text = saved.text
        elif saved:  # the flow has raised a part of the call's error
            text = saved.text + _CONTEXT + text
        elif issubclass(type(error), BaseExceptionGroup):
            text += "".join(self._members(_native("exceptions", error, BaseExceptionGroup), depth + 1))
        return _with_frames(_frames(error), text)

    def _members(self, members: tuple[BaseException, ...], depth: int) -> Iterable[str]:
        for done, member in enumerate(members):
            if done >= _MOST_MEMBERS or depth > _MOST_NESTED or len(self._seen) >= _MOST_ERRORS:
                yield f"\n  +-- {len(members) - done:,} more were cut here"
                return
            lines = textwrap.indent(self.chain(member, depth), "  | ", lambda line: True)
            yield f"\n  +-- {done + 1} of {len(members)}\n{lines}"
