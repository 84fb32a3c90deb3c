"""The part of a page that says why something has not come, and what to do about it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from django.http import HttpRequest

from recovery.runs.causes import Cause, Reader, first_causes


class DrawnCause(NamedTuple):
    sentence: str
    way_out: str
    links: list[tuple[str, str]]  # path and label


@dataclass
class Causes:
    causes: list[DrawnCause]
    template = "bide/admin/causes.html"


def why(request: HttpRequest, find: Callable[[Reader], Iterable[Cause]]) -> list[Causes]:
    """The section, if there is any cause. None links to the page that it is on."""
    reader, drawn = Reader(request.user), []
    for cause in first_causes(find(reader)):
        links = [(path, label) for path, label in reader.paths(cause).items() if path != request.path]
        drawn.append(DrawnCause(cause.sentence, cause.way_out, links))
    return [Causes(drawn)] if drawn else []
