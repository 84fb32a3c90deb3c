"""Shared parts of admin lists: an introduction, search by address, and CSV export."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from engagement.addresses import hash_address
from recovery.admin.base import StateAdmin, WorkspaceAdmin, administered
from recovery.admin.pages import Button
from recovery.base.addresses import parse_address
from recovery.base.domains import ascii_domain
from recovery.errors import Invalid, storable
from recovery.models import DEFAULT_WORKSPACE, Role

MOST_EXPORTED = 200_000


@dataclass
class Intro:
    sentence: str
    buttons: list[Button] = field(default_factory=list)
    template = "bide/engagement/intro.html"


class ListWithIntro(WorkspaceAdmin):
    change_list_template = "bide/engagement/list.html"
    list_title = ""

    def intro(self, request: HttpRequest) -> Intro:
        raise NotImplementedError

    def footer(self) -> str:
        return ""

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        own = administered(request)
        usual = DEFAULT_WORKSPACE if DEFAULT_WORKSPACE in own else own[0]
        return {"workspace": usual, **super().get_changeform_initial_data(request)}

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        return super().formfield_for_foreignkey(db_field, request, **kwargs | {"required": True})

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        context: dict[str, Any] = {
            "title": self.list_title,
            "intro": self.intro(request),
            "footer": self.footer(),
        }
        return super().changelist_view(request, context | (extra_context or {}))


class StateList(ListWithIntro, StateAdmin):  # type: ignore[misc]
    view_role = Role.ADMIN


class AddressList(StateList):
    """A list that finds a whole address by its hash, and looks for any other text in the mask."""

    search_help_text = "An address, or a domain"

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        if not search_term:
            return queryset, False
        try:
            return self.of_address(queryset, parse_address(search_term)), False
        except Invalid:
            part, at, domain = storable(search_term.strip()).rpartition("@")
        with suppress(UnicodeError):
            domain = ascii_domain(domain)
        return queryset.filter(**{f"{self.search_fields[0]}__icontains": part + at + domain}), False

    def of_address(self, rows: QuerySet[Any], address: str) -> QuerySet[Any]:
        return rows.filter(address_hash=hash_address(address))


def spreadsheet_safe(value: object) -> str:
    """Prefix an apostrophe to a cell that a spreadsheet would otherwise run as a formula."""
    text = "" if value is None else str(value)
    return f"'{text}" if re.match(r"[\t\r]|\s*[=+@-]", text) else text


def export(request: HttpRequest, rows: QuerySet[Any], columns: Sequence[str]) -> HttpResponse | None:
    if rows[MOST_EXPORTED:].exists():
        messages.error(request, f"An export holds at most {MOST_EXPORTED:,} rows. Filter the list first.")
        return None
    response = HttpResponse(content_type="text/csv; charset=utf-8")
    response["Content-Disposition"] = f'attachment; filename="{rows.model._meta.db_table}.csv"'
    response.write("\ufeff")  # or Excel reads it in the local code page
    writer = csv.writer(response, quoting=csv.QUOTE_ALL)
    writer.writerow(columns)
    writer.writerows(map(spreadsheet_safe, row) for row in rows.values_list(*columns))
    return response
