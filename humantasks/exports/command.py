"""`bide tasks export`."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import OutputWrapper

from humantasks.exports.formats import CONTENT_TYPES, export
from humantasks.exports.periods import parse_period
from recovery.errors import Invalid
from recovery.models import DEFAULT_WORKSPACE, Workspace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--since", required=True, help="the first day, such as 2026-01-01 or 2026-Q1")
    parser.add_argument("--until", help="the last day, which is included; today, by default")
    parser.add_argument("--format", type=str.lower, choices=list(CONTENT_TYPES), default="csv")
    parser.add_argument("--time-zone", help="of the days and the times; the deployment's, by default")
    parser.add_argument("--workspace", default=DEFAULT_WORKSPACE)


def run(stdout: Any, **options: Any) -> None:
    workspace = options.get("workspace") or DEFAULT_WORKSPACE
    period = parse_period(options["since"], options.get("until"), options.get("time_zone"))
    if workspace not in Workspace.names():
        raise Invalid("workspace", f"there is no workspace named {workspace!r}")
    if hasattr(stdout, "reconfigure"):  # whatever the terminal's encoding is
        stdout.reconfigure(encoding="utf-8", newline="")
    unchanged = {"ending": ""} if isinstance(stdout, OutputWrapper) else {}
    for piece in export(workspace, period, options.get("format") or "csv"):
        stdout.write(piece, **unchanged)
