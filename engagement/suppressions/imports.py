"""Reading mail providers' suppression lists, as CSV."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from engagement.addresses import hasher, mask_address
from engagement.models import Reason, Suppression
from engagement.suppressions import store
from engagement.suppressions.bounces import is_soft_or_policy
from recovery.base.addresses import normal_address
from recovery.errors import Invalid, TooLarge

MAX_BYTES = 20 * 1024 * 1024
_BATCH = 1000
_HEADER_WITHIN = 50  # rows

# Names and values are compared in lower case, with only their letters.
_ADDRESS = ["emailaddress", "email", "recipient", "recipientemail", "recipientaddress", "address", "mail"]
_CATEGORY = ["suppressionreason", "type", "bouncetype", "reason", "status"]
_SERVER_TEXT = ["status", "error", "reason", "details", "code"]
_REASON_BY_WORD = {
    **dict.fromkeys(
        ["hardbounce", "bounce", "bounced", "permanent", "cleaned", "invalid"], Reason.HARD_BOUNCE
    ),
    **dict.fromkeys(["complaint", "spamcomplaint", "spamreport", "spam"], Reason.COMPLAINT),
    **dict.fromkeys(["unsubscribe", "unsubscribed"], Reason.UNSUBSCRIBE),
    **dict.fromkeys(["manual", "manualsuppression"], Reason.MANUAL),
}
_NOT_PERMANENT = {
    "softbounce",
    "soft",
    "transient",
    "blocked",
    "block",
    "deferred",
    "subscribed",
    "delivered",
}
# A list whose rows give no reason is known by a column.
_REASON_BY_COLUMN = {
    "unsubtime": Reason.UNSUBSCRIBE,  # Mailchimp
    "cleantime": Reason.HARD_BOUNCE,
    "error": Reason.HARD_BOUNCE,  # Mailgun
    "tags": Reason.UNSUBSCRIBE,
    "ip": Reason.COMPLAINT,  # SendGrid
    "reason": Reason.HARD_BOUNCE,
}


@dataclass
class ImportReport:
    found: dict[str, Reason] = field(default_factory=dict)  # by address
    unused: list[tuple[int, str]] = field(default_factory=list)  # the line, and why
    added: int = 0

    def __str__(self) -> str:
        return (
            f"Added: {self.added:,}. Already suppressed: {len(self.found) - self.added:,}. "
            f"Rows not used: {len(self.unused):,}."
        )


def import_suppressions(workspace: str, data: bytes, otherwise: Reason, source: str) -> ImportReport:
    """Import a CSV file. It is idempotent, so an interrupted import can be repeated."""
    report, hashed = read(data, otherwise), hasher()
    found = iter(report.found.items())
    while batch := list(islice(found, _BATCH)):
        rows = [
            Suppression(
                address_hash=hashed(address), mask=mask_address(address), reason=reason, source=source
            )
            for address, reason in batch
        ]
        report.added += store.add(workspace, rows)
    return report


def read(data: bytes, otherwise: Reason) -> ImportReport:
    if len(data) > MAX_BYTES:
        raise TooLarge("file", "it is over the limit of 20 MiB: split it")
    text = data.decode(json.detect_encoding(data), "replace")
    delimiter, header_line, names = _layout(text)
    if "optintime" in names and not {"unsubtime", "cleantime", "status"} & set(names):
        raise Invalid(
            "file", "this is Mailchimp's list of subscribers: import the unsubscribed or cleaned one"
        )
    column = next(name for name in _ADDRESS if name in names)
    report = ImportReport()
    for line, cells in _rows(text, delimiter):
        if line <= header_line or [_word(cell) for cell in cells] == names:
            continue
        row = dict(zip(names, cells, strict=False))
        address = _address(row.get(column, ""))
        if len(names) == 1 and "@" in "".join(cells[1:]):
            address = _address(delimiter.join(cells))  # `Doe, Ann <…>`, or two addresses, which is refused
        if not address:
            report.unused.append((line, "It has no valid address, or more than one."))
            continue
        if (reason := _reason(row, names, otherwise)) is None:
            report.unused.append(
                (line, f"{mask_address(address)} is not dead: a soft bounce, block or the like.")
            )
        elif report.found.get(address, Reason.UNSUBSCRIBE) == Reason.UNSUBSCRIBE:
            report.found[address] = reason
    return report


def _address(cell: str) -> str:
    """Normalise a cell's address, without the stray quotes that spreadsheets and hand edits leave."""
    return normal_address(cell.strip("'")) or normal_address(cell.strip("'\""))


def _word(cell: str) -> str:
    return re.sub(r"[^a-z]", "", cell.lower())


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line on which it starts."""
    lines = io.StringIO(text, newline=None).readlines()
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            # A quote left open would swallow the rows after it without a word.
            if (
                reader.line_num > start
                and sum(line.count('"') for line in lines[start - 1 : reader.line_num]) % 2
            ):
                raise csv.Error
            if any(cell.strip() for cell in cells):
                yield start, [cell.strip() for cell in cells]
            start = reader.line_num + 1
    except csv.Error:
        raise Invalid("file", f"line {start} is not CSV: look for a quote that is never closed") from None


def _layout(text: str) -> tuple[str, int, list[str]]:
    """The separator, the header's line and the columns' names. A bare list of addresses needs no header."""
    top, headers = io.StringIO(text[:100_000], newline=None).readlines()[:_HEADER_WITHIN], []
    for line, content in enumerate(top, 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([content], delimiter=delimiter, skipinitialspace=True), [])
            if "@" not in content and set(_ADDRESS) & set(names := [_word(cell) for cell in cells]):
                headers.append((delimiter, line, names))
    if headers:
        return max(headers, key=lambda header: len(list(filter(None, header[2]))))
    first = next((content for content in top if "@" in content), "")
    if first.strip().endswith(">") and normal_address(first):
        return ",", 0, ["email"]
    if re.fullmatch(r"[^,;\t|]+[,;\t|\s]*", first) and first.strip().isprintable():
        return next((mark for mark in ",;\t|" if mark in first), ","), 0, ["email"]
    raise Invalid(
        "file", "no column is named Email, Email Address or Address: save it as CSV, with its header"
    )


def _reason(row: dict[str, str], names: list[str], otherwise: Reason) -> Reason | None:
    words = [_word(row.get(name, "")) for name in _CATEGORY]
    if _NOT_PERMANENT.intersection(words) or is_soft_or_policy(
        " ".join(row.get(name, "") for name in _SERVER_TEXT)
    ):
        return None
    usual = next((reason for name, reason in _REASON_BY_COLUMN.items() if name in names), otherwise)
    return next((_REASON_BY_WORD[word] for word in words if word in _REASON_BY_WORD), usual)
