"""The form and tables of the suppression import: choose a file, preview it, and import it."""

import base64
import hashlib
import zlib
from typing import Any

from django import forms
from django.conf import settings
from django.http import HttpRequest

from engagement.admin.forms import SuppressionForm, as_form_error
from engagement.models import Reason
from engagement.suppressions import reasons
from engagement.suppressions.imports import ImportReport, read_sheet
from engagement.suppressions.sheets import MAX_BYTES, Sheet
from engagement.suppressions.statuses import OUTCOMES, UNCLEAR
from recovery.admin.pages import Section, Table
from recovery.errors import Invalid, storable

_SHOWN = 1000
_EXAMPLES = 3
_DETECTED, _CHOSEN = "file", "none"


class ImportForm(SuppressionForm):
    """The file travels in the preview's page, so that the server never stores its addresses."""

    file = forms.FileField(help_text="CSV, up to 20 MiB.", required=False)
    kept = forms.CharField(widget=forms.HiddenInput, required=False)
    previewed = forms.CharField(widget=forms.HiddenInput, required=False)  # the file's digest
    settings_shown = forms.CharField(widget=forms.HiddenInput, required=False)  # the last preview's digest
    field_order = ["file", "workspace", "columns", "reasons_from", "reason"]

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request)
        self.sheet: Sheet | None = None
        self._values: dict[str, str] = {}  # the status that each field decides
        self._fault: Invalid | None = None
        if self.is_bound:
            try:
                self._open(self._content())
            except Invalid as error:
                self._fault = error

    def _content(self) -> bytes:
        if upload := self.files.get("file"):
            return upload.read(MAX_BYTES + 1)  # type: ignore[no-any-return]
        try:
            data = zlib.decompressobj().decompress(base64.b64decode(self.data.get("kept", "")), MAX_BYTES + 1)
        except (ValueError, zlib.error):
            data = b""
        if not data:
            raise Invalid("file", "choose a file")
        return data

    def _open(self, data: bytes) -> None:
        """Add the choices that this file offers. A file that is new starts with the usual ones."""
        sheet, digest = Sheet(data), hashlib.sha256(data).hexdigest()
        self._sources = {_DETECTED: reasons.detect(sheet), _CHOSEN: reasons.CHOSEN}
        if self._sources[_DETECTED] is reasons.CHOSEN:
            del self._sources[_DETECTED]
        others = [at for at in sheet.columns if at not in sheet.address_columns() and sheet.values(at)]
        self._sources |= {str(at): reasons.from_column(sheet, at) for at in others}
        self.sheet, self._last_shown = sheet, self.data.get("settings_shown")
        self.fields["columns"] = forms.TypedMultipleChoiceField(
            label="Take addresses from",
            choices=[
                (at, _example(sheet, at)) for at in sorted({*sheet.addresses, *sheet.address_columns()})
            ],
            coerce=int,
            widget=forms.CheckboxSelectMultiple,
            error_messages={"required": "Tick each column whose addresses must not be mailed."},
        )
        self.fields["reasons_from"] = forms.ChoiceField(
            label="Take reasons from", choices=[(key, one.label) for key, one in self._sources.items()]
        )
        self.fields["reason"].help_text = "For each row that gets none from the file."
        self.order_fields(self.field_order)
        kept = base64.b64encode(zlib.compress(data)).decode()
        if len(kept) > 0.9 * (settings.DATA_UPLOAD_MAX_MEMORY_SIZE or 2 * MAX_BYTES):
            kept = ""
            self.fields["file"].help_text = "It is too large to keep in this page, so choose it again."
        else:
            self.fields["file"].label, self.fields["file"].help_text = "Another file", ""
        posted: Any = self.data.copy()  # type: ignore[attr-defined]
        posted["kept"], posted["previewed"] = kept, digest
        posted["settings_shown"] = ""
        if self.data.get("previewed") != digest:
            posted.setlist("columns", [str(at) for at in sheet.usual_columns()])
            posted["reasons_from"] = next(iter(self._sources))
        self.data = posted
        if source := self._sources.get(posted.get("reasons_from")):
            for status in source.values(sheet).listed.values():
                # A choice for one file or column must not carry over to another.
                name = f"value_{_digest(digest, source.statuses, status.value)[:16]}"
                self._values[name] = status.value
                self.fields[name] = forms.ChoiceField(
                    label=f"Rows that say “{status.value}” ({status.rows:,})",
                    choices=[*[(UNCLEAR, "Choose…")] * (not status.outcome), *OUTCOMES.items()],
                    required=False,
                )
                posted[name] = posted.get(name) or status.outcome

    def mark_previewed(self) -> bool:
        """Put these settings into the next page. Returns whether the last one previewed just the same."""
        names = ["previewed", "workspace", "columns", "reasons_from", "reason", *self._values]
        shown = _digest(*(self.cleaned_data[name] for name in names))
        self.data["settings_shown"] = shown  # type: ignore[index]
        return shown == self._last_shown

    def clean_file(self) -> None:
        if self._fault:
            raise as_form_error(self._fault)

    def report(self) -> ImportReport:
        assert self.sheet
        given = self.cleaned_data
        values = {value: given[name] for name, value in self._values.items()}
        return read_sheet(
            self.sheet,
            Reason(given["reason"]),
            given["columns"],
            self._sources[given["reasons_from"]],
            values,
        )


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _example(sheet: Sheet, column: int) -> str:
    return ": ".join([sheet.label(column), *(storable(cell, 80) for cell in sheet.values(column)[:1])])


def tables(report: ImportReport) -> list[Section]:
    rows = [
        [
            reason.label,
            f"{count:,}",
            "Only mail from rules. Other mail still reaches them."
            if reason == Reason.UNSUBSCRIBE
            else "All mail",
            ", ".join([address for address, its in report.found.items() if its == reason][:_EXAMPLES]),
        ]
        for reason, count in report.by_reason
    ]
    sections: list[Section] = [Table("Reasons", ["Reason", "Addresses", "Stops", "Such as"], rows)]
    if report.statuses:
        values = [
            [one.value, f"{one.rows:,}", OUTCOMES.get(one.outcome, "Undecided: choose below")]
            for one in report.statuses
        ]
        sections.insert(0, Table(f"Values in {report.reasons_from}", ["Value", "Rows", "Outcome"], values))
    if report.unused:
        cut = f"These are the first {_SHOWN:,}. `bide import_suppressions --dry-run` lists them all."
        note = cut if len(report.unused) > _SHOWN else ""
        sections.append(Table("Rows not used", ["Line", "Cell", "Why"], report.unused[:_SHOWN], note=note))
    return sections
