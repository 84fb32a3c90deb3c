"""Decisions as CSV or JSON, a piece at a time. An export that fails ends in a line that says so."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import fields
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from humantasks.exports.decisions import Decision, decisions
from humantasks.exports.periods import Period
from recovery.base.spreadsheets import BYTE_ORDER_MARK, safe_cell

Format = Literal["csv", "json"]

CONTENT_TYPES = {"csv": "text/csv; charset=utf-8", "json": "application/json"}
COLUMNS = [field.name for field in fields(Decision) if field.name != "keys"]
INCOMPLETE = "INCOMPLETE: this export failed before its end. Discard it and export again."
_PIECE = 64_000


def export(workspace: str, period: Period, format: Format) -> Iterator[str]:
    records = (_record(one, period) for one in decisions(workspace, period))
    lines = _csv(records) if format == "csv" else _json(records, workspace, period)
    piece = ""
    try:
        for line in lines:
            piece += line
            if len(piece) >= _PIECE:
                yield _encodable(piece)
                piece = ""
    except Exception:
        yield _encodable(f"{piece}{INCOMPLETE}\r\n")
        raise
    yield _encodable(piece)


def _encodable(text: str) -> str:
    """Escape lone surrogates, which a value may hold and UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()


def _record(decision: Decision, period: Period) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, datetime):
            return value.astimezone(period.zone).isoformat()
        return str(value) if isinstance(value, UUID) else value

    return {name: plain(getattr(decision, name)) for name in COLUMNS}


def _csv(records: Iterable[dict[str, Any]]) -> Iterator[str]:
    yield BYTE_ORDER_MARK + ",".join(COLUMNS) + "\r\n"
    for record in records:
        line = io.StringIO()
        csv.writer(line).writerow(map(safe_cell, (record | {"to": ", ".join(record["to"])}).values()))
        yield line.getvalue()


def _json(records: Iterable[dict[str, Any]], workspace: str, period: Period) -> Iterator[str]:
    head = {
        "workspace": workspace,
        "start": period.start.astimezone(period.zone).isoformat(),
        "end": period.end.astimezone(period.zone).isoformat(),
        "time_zone": str(period.zone),
    }
    yield json.dumps(head).removesuffix("}") + ', "items": ['
    count = 0
    for count, record in enumerate(records, 1):
        yield "," * (count > 1) + "\n" + json.dumps(record, ensure_ascii=False)
    yield f'\n], "count": {count}}}\n'
