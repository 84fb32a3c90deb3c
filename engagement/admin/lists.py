"""Shared parts of admin lists: an introduction, search by address, and CSV export."""

import csv
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.contrib import messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse

from engagement.addresses import hash_address
from recovery.admin.base import StateAdmin, WorkspaceAdmin, administered
from recovery.admin.pages import Button
from recovery.base.addresses import parse_address
from recovery.base.domains import ascii_domain
from recovery.base.spreadsheets import BYTE_ORDER_MARK, safe_cell
from recovery.errors import Invalid, storable
from recovery.models import DEFAULT_WORKSPACE, Role

MOST_EXPORTED = 200_000


@dataclass
class Intro:
    sentence: str
    buttons: list[Button] = field(default_factory=list)
    template = "bide/engagement/intro.html"


def preview_page(screen: WorkspaceAdmin, request: HttpRequest, title: str, **context: Any) -> HttpResponse:
    """A page whose form has several buttons, `submits`."""
    response = screen.page(request, title, **context)
    response.template_name = "bide/engagement/preview.html"
    return response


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
    """A list that finds a whole address by its hash, and looks for any other text in `search_fields`."""

    search_help_text = "An address, or a domain"

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        if not (text := storable(search_term.strip())):
            return queryset, False
        if "***@" not in text:  # a mask would pass for an address
            with suppress(Invalid):
                return self.of_address(queryset, parse_address(text)), False
        part, at, domain = text.rpartition("@")
        with suppress(UnicodeError):
            domain = ascii_domain(domain)
        in_address = Q(**{f"{self.search_fields[0]}__icontains": part + at + domain})
        return self.of_text(request, queryset, text, in_address), False

    def of_address(self, rows: QuerySet[Any], address: str) -> QuerySet[Any]:
        return rows.filter(address_hash=hash_address(address))

    def of_text(self, request: HttpRequest, rows: QuerySet[Any], text: str, also: Q) -> QuerySet[Any]:
        for name in self.search_fields[1:]:
            also |= Q(**{f"{name}__icontains": text})
        return rows.filter(also)


def report_count(request: HttpRequest, done: int, selected: int, verb: str, why_not: str) -> None:
    """Say what a bulk action did. It is a success only if it did so to every row."""
    if done == selected:
        messages.success(request, f"{verb}: {done:,}.")
    else:
        messages.warning(request, f"{verb}: {done:,} of {selected:,}. {why_not}")


def export(request: HttpRequest, rows: QuerySet[Any], columns: Sequence[str]) -> HttpResponse | None:
    if rows[MOST_EXPORTED:].exists():
        messages.error(request, f"An export holds at most {MOST_EXPORTED:,} rows. Filter the list first.")
        return None
    response = HttpResponse(content_type="text/csv; charset=utf-8")
    response["Content-Disposition"] = f'attachment; filename="{rows.model._meta.db_table}.csv"'
    response.write(BYTE_ORDER_MARK)
    writer = csv.writer(response, quoting=csv.QUOTE_ALL)
    writer.writerow(columns)
    writer.writerows(map(safe_cell, row) for row in rows.values_list(*columns))
    return response
