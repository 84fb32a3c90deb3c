"""Importing suppressions from CSV: a mail provider's export, or anybody's sheet of addresses."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from engagement.addresses import hasher, mask_address
from engagement.models import Reason, Suppression
from engagement.suppressions import reasons, store
from engagement.suppressions.reasons import ReasonSource
from engagement.suppressions.sheets import Sheet, address_in, cell_at
from engagement.suppressions.statuses import CHOSEN_REASON, LEAVE_OUT, Status, Statuses
from recovery.base.text import listed
from recovery.errors import Invalid, storable

_BATCH = 1000
_NOT_ONE = "It has no valid address, or more than one."


class Unused(NamedTuple):
    line: int
    cell: str
    why: str


@dataclass
class ImportReport:
    columns: str
    reasons_from: str
    found: dict[str, Reason] = field(default_factory=dict)  # by address
    unused: list[Unused] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    statuses: list[Status] = field(default_factory=list)
    added: int = 0

    def __str__(self) -> str:
        return (
            f"Added: {self.added:,}. Already suppressed: {len(self.found) - self.added:,}. "
            f"Rows not used: {self.rows_unused:,}."
        )

    @property
    def rows_unused(self) -> int:
        return len({one.line for one in self.unused})

    @property
    def by_reason(self) -> list[tuple[Reason, int]]:
        return Counter(self.found.values()).most_common()

    @property
    def undecided(self) -> str:
        """Why nothing may be imported yet. Empty if it may."""
        values = _quoted([one for one in self.statuses if not one.outcome])
        return values and f"It is unclear whether to suppress the rows that say {values}."

    @property
    def reading(self) -> str:
        return f"Addresses come from {self.columns}. Reasons come from {self.reasons_from}."

    def leave_out(self, line: int, cell: str, why: str) -> None:
        self.unused.append(Unused(line, storable(cell, 200), why))


def _quoted(statuses: list[Status]) -> str:
    return listed((f"“{one.value}”" for one in statuses), 10)


def import_suppressions(workspace: str, data: bytes, chosen: Reason, source: str, **how: Any) -> ImportReport:
    report = read(data, chosen, **how)
    save(workspace, report, source)
    return report


def read(
    data: bytes,
    chosen: Reason,
    columns: Sequence[str] = (),
    reason_column: str = "",
    values: Mapping[str, str] | None = None,
) -> ImportReport:
    """Read a file. Columns are given by heading or number, and the reason column may be `none`."""
    sheet, source = Sheet(data), None
    if reason_column == "none":
        source = reasons.CHOSEN
    elif reason_column:
        source = reasons.from_column(sheet, sheet.find(reason_column, "--reason-column"))
    return read_sheet(sheet, chosen, [sheet.find(one, "--column") for one in columns], source, values)


def save(workspace: str, report: ImportReport, source: str) -> None:
    """Suppress what was read. It is idempotent, so an interrupted import can be repeated."""
    if report.undecided:
        way_out = "Give each as --value 'VALUE=REASON' or --value 'VALUE=leave_out'"
        raise Invalid("--value", f"nothing is imported. {report.undecided} {way_out}")
    hashed, found = hasher(), iter(report.found.items())
    while batch := list(islice(found, _BATCH)):
        rows = [
            Suppression(
                address_hash=hashed(address), mask=mask_address(address), reason=reason, source=source
            )
            for address, reason in batch
        ]
        report.added += store.add(workspace, rows)


def read_sheet(
    sheet: Sheet,
    chosen: Reason,
    columns: Sequence[int] = (),
    source: ReasonSource | None = None,
    values: Mapping[str, str] | None = None,
) -> ImportReport:
    """What an import would do. Without `columns` or `source`, the sheet's contents decide them.

    `values` says what becomes of the rows with each status.
    """
    source, columns = source or reasons.detect(sheet), columns or sheet.usual_columns()
    if not columns:
        several = " and ".join(map(sheet.label, sheet.address_columns()))
        raise Invalid("--column", f"{several} hold addresses: choose which to import")
    report = ImportReport(" and ".join(map(sheet.label, columns)), source.label)
    statuses, spared = _decided(source.values(sheet), values or {}), set()
    report.statuses = list(statuses.listed.values())
    for line, cells in sheet.titles:
        for cell in filter(address_in, cells):
            report.leave_out(line, cell, "It is above the header.")
    passed_over: dict[int, list[str]] = {}
    for line, row in sheet.rows:
        cells = row
        if sheet.width == 1 and len(columns) == 1 and not columns[0] and "@" in "".join(row[1:]):
            cells = [sheet.separator.join(row)]  # `Doe, Ann <…>`, or two addresses, which is refused
        for at, cell in enumerate(cells):
            if "@" in cell and at not in columns and at not in source.replies:
                passed_over.setdefault(at, []).append(cell)
        if not (filled := [cell for at in columns if (cell := cell_at(cells, at))]):
            report.leave_out(line, ", ".join(filter(None, cells)), "Its address is empty.")
        status = statuses.of(row)
        outcome = status.outcome if status else CHOSEN_REASON
        for cell in filled:
            if not (address := address_in(cell)):
                report.leave_out(line, cell, _NOT_ONE)
            elif not outcome:
                report.leave_out(line, cell, f"It is undecided, since its row says “{_said(source, row)}”.")
            elif outcome == LEAVE_OUT or not (
                reason := source.reason(cells, chosen if outcome == CHOSEN_REASON else Reason(outcome))
            ):
                spared.add(address)
                report.leave_out(
                    line, cell, f"It can still be mailed, since its row says “{_said(source, row)}”."
                )
            elif report.found.get(address, Reason.UNSUBSCRIBE) == Reason.UNSUBSCRIBE:
                report.found[address] = reason
    for at, cells in sorted(passed_over.items()):
        if other := next((one for one in map(address_in, cells) if one and one not in report.found), None):
            report.warnings.append(f"The addresses in {sheet.label(at)}, such as {other}, are not used.")
    if both := spared.intersection(report.found):
        report.warnings.append(
            f"Addresses that one row leaves out and another suppresses: {len(both):,}, such as {min(both)}. "
            "They are suppressed."
        )
    report.warnings += _about_statuses(report.statuses, chosen)
    report.warnings += [
        f"The values in {sheet.label(at)}, such as “{storable(sheet.values(at)[0], 60)}”, are not used."
        for at in sheet.columns
        if at not in source.columns and reasons.may_matter(sheet, at)
    ]
    return report


def _said(source: ReasonSource, cells: list[str]) -> str:
    return storable(" ".join(source.said(cells).split()), 100)


def _decided(statuses: Statuses, values: Mapping[str, str]) -> Statuses:
    for value, outcome in values.items():
        if not (
            status := statuses.listed.get(value) or statuses.listed.get(" ".join(value.casefold().split()))
        ):
            raise Invalid("--value", f"no row has the status “{value}”: --dry-run lists the values")
        if outcome != status.outcome:
            status.outcome, status.guessed = outcome, False
    return statuses


def _about_statuses(statuses: list[Status], chosen: Reason) -> list[str]:
    """Warn wherever the sheet gives less than the chosen reason would, or was not understood."""
    narrower = [one for one in statuses if one.outcome == Reason.UNSUBSCRIBE != chosen]
    warnings = {
        "are left out, and still get mail": [one for one in statuses if one.outcome == LEAVE_OUT],
        "become unsubscribes in place of the chosen reason, which stops only mail from rules": narrower,
        "get the chosen reason, since Bide does not know what that means": [
            one for one in statuses if one.guessed
        ],
    }
    return [f"Rows that say {_quoted(some)} {what}." for what, some in warnings.items() if some]
