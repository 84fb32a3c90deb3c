from django.http import HttpRequest, StreamingHttpResponse
from django.urls import URLPattern, path
from ninja import Query, Router, Schema
from pydantic import Field

from humantasks.exports.downloads import download
from humantasks.exports.formats import Format
from humantasks.exports.page import export_page
from humantasks.exports.periods import parse_period
from recovery.api.base import caller
from recovery.api.openapi import gives
from recovery.models import Role

router = Router(tags=["Tasks"])
inbox_patterns: list[URLPattern] = [path("export/", export_page, name="export")]

_TEXT, _TIME = {"type": "string"}, {"type": "string", "format": "date-time"}
_FIELDS = {
    "workspace": _TEXT,
    "start": _TIME,
    "end": _TIME,
    "time_zone": _TEXT,
    "items": {"type": "array", "items": {"type": "object"}},
    "count": {"type": "integer"},
}
_JSON = {"type": "object", "properties": _FIELDS, "required": list(_FIELDS)}
_FILE = gives("The decisions, oldest first.", {"text/csv": _TEXT, "application/json": _JSON})


class ExportIn(Schema):
    since: str = Field(description="The first day, such as 2026-01-01.")
    until: str | None = Field(None, description="The last day, which is included. Today, by default.")
    format: Format = "csv"
    time_zone: str | None = Field(None, description="The deployment's, by default.")


@router.get("/human-tasks/export", openapi_extra=_FILE)
def export_decisions(request: HttpRequest, query: Query[ExportIn]) -> StreamingHttpResponse:
    """Every decision of a period, streamed. For auditors and admins."""
    who = caller(request, Role.AUDITOR)
    period = parse_period(query.since, query.until, query.time_zone)
    return download(request, who.workspace, period, query.format)
