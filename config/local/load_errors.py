"""An error from importing the user's code, as the terminal shows it. Run alone, this tries the import."""

import os
import sys
import traceback

import django
from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import SystemCheckError

from config.local.sources import is_users


def describe(error: BaseException) -> str:
    """The traceback from the user's first frame on, without the import system's."""
    report = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in report.stack if not frame.filename.startswith("<frozen ")]
    frames = [frame for frame in frames if not frame.filename.endswith("config/local/sources.py")]
    first = next((at for at, frame in enumerate(frames) if is_users(frame.filename)), None)
    if first is None and isinstance(error, ImproperlyConfigured | SystemCheckError):
        return str(error).strip()
    if first is not None or isinstance(error, SyntaxError):
        report.stack = traceback.StackSummary.from_list([] if first is None else frames[first:])
    return "".join(report.format()).rstrip()


def in_one_line(error: BaseException) -> str:
    """The error's type and the first line of its message, with the last place in the user's code."""
    said = f"{type(error).__name__}: {error}".splitlines()[0]
    frames = traceback.extract_tb(error.__traceback__)
    own = [one for one in frames if not one.filename.startswith("<") and is_users(one.filename)]
    if isinstance(error, SyntaxError) or not own:  # its message names the place
        return said
    return f"{said} ({os.path.basename(own[-1].filename)}, line {own[-1].lineno})"


if __name__ == "__main__":
    try:
        django.setup()
    except BaseException as raised:
        sys.exit(describe(raised))
