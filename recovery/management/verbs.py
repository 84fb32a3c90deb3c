"""The base of commands with subcommands, which print text or, with --json, JSON."""

import json
import sys
from argparse import ArgumentParser
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from django.core.management.base import CommandParser
from ninja.responses import NinjaJSONEncoder
from pydantic import ValidationError

from recovery.base.durations import format_moment
from recovery.base.text import printable
from recovery.errors import BideError, Invalid, problems
from recovery.management.base import BideCommand, explain_database_errors
from recovery.models import Workspace
from recovery.values import checked_text, parse_json


class VerbCommand(BideCommand):
    """The verb `show` calls `do_show`, which returns the answer as data and as text."""

    requires_system_checks = []  # they import every route, which would double the time to start
    exit_code = 0

    def add_arguments(self, parser: CommandParser) -> None:
        self._verbs = parser.add_subparsers(dest="verb", required=True)
        self.add_verbs()

    def add_verbs(self) -> None:
        raise NotImplementedError

    def verb(self, name: str, help: str) -> ArgumentParser:
        parser: ArgumentParser = self._verbs.add_parser(name, help=help, description=help)
        parser.add_argument("--json", action="store_true", help="answer as the HTTP API does")
        return parser

    def handle(self, verb: str, **options: Any) -> None:
        try:
            data, text = self._answer(verb, options)
        except BideError as error:
            if options["json"]:
                self.stdout.write(refusal_json(error))
            raise
        self.stdout.write(json.dumps(data, cls=NinjaJSONEncoder) if options["json"] else text)
        if self.exit_code:
            sys.exit(self.exit_code)

    @explain_database_errors()
    def _answer(self, verb: str, options: dict[str, Any]) -> tuple[Any, str]:
        try:
            name = options.get("workspace")
            if name is not None and not Workspace.objects.filter(name=checked_text(name, "workspace")):
                raise Invalid("workspace", f"there is no workspace named {name!r}")
            answer: tuple[Any, str] = getattr(self, f"do_{verb}")(**options)
        except ValidationError as error:
            first, *rest = problems(error)
            raise Invalid(*first, *rest) from None
        return answer


def refusal_json(error: BideError) -> str:
    """What a command prints for a refusal under --json."""
    problem = {**error.extra, "code": error.code, "detail": str(error), "status": error.status}
    return json.dumps(problem, cls=NinjaJSONEncoder)


def add_paging(parser: ArgumentParser) -> None:
    parser.add_argument("--limit", type=int, default=50, help="at most 500")
    parser.add_argument("--cursor", help="the `next` of the page before")


def read_json(given: str | None, field: str) -> Any:
    """Parse a JSON argument, or standard input if the argument is `-`."""
    if given is None:
        return None
    try:
        return parse_json(sys.stdin.buffer.read() if given == "-" else given)
    except RecursionError:
        raise Invalid(field, "it is nested too deeply") from None
    except ValueError as error:
        raise Invalid(field, f"""it is not JSON ({error}). Quote it like '{{"order": "A-17"}}'""") from None


def plain(value: Any) -> str:
    """Format a value as one line, with control characters escaped so that it cannot steer a terminal."""
    if isinstance(value, datetime):
        return format_moment(value)
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
    return printable("" if text is None else str(text)).replace("\n", r"\n").replace("\t", r"\t")


def columns(rows: Iterable[Sequence[Any]]) -> str:
    cells = [[plain(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def facts(named: Mapping[str, Any]) -> str:
    return columns((name, value) for name, value in named.items() if value not in (None, "", {}, []))


def listing(headers: Sequence[str], rows: Sequence[Sequence[Any]], cursor: object) -> str:
    more = f"\nThere are more: add --cursor {cursor}" if cursor else ""
    return columns([headers, *rows]) + more if rows else "None found."
