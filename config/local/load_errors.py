"""An error from importing the user's code, as the terminal shows it. Run alone, this tries the import."""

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


if __name__ == "__main__":
    try:
        django.setup()
    except BaseException as raised:
        sys.exit(describe(raised))
