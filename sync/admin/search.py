from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from django.core.exceptions import PermissionDenied
from django.core.paginator import Page, Paginator
from django.http import HttpRequest
from django.urls import URLPattern, path

from recovery.admin.base import StateAdmin, administered
from recovery.base.admin_sites import register
from recovery.errors import BideError
from recovery.models import DEFAULT_WORKSPACE, Role
from sync.admin.forms import SearchForm
from sync.hits import Found, Hit
from sync.index.highlights import Pieces, highlight
from sync.index.search import ResultPage, search_page
from sync.models import Chunk

PAGE_SIZE = 20


@dataclass
class Search:
    form: SearchForm
    results: ResultPage | None = None
    template = "bide/admin/search.html"

    @property
    def found(self) -> Found | None:
        return self.results.found if self.results else None

    @property
    def page(self) -> Page[int] | None:
        return (
            Paginator(range(self.results.total), PAGE_SIZE).page(self.results.number)
            if self.results
            else None
        )

    @property
    def page_numbers(self) -> list[int | str]:
        page = self.page
        return list(page.paginator.get_elided_page_range(page.number)) if page else []

    @property
    def hits(self) -> list[tuple[Hit, Pieces, Pieces]]:
        """Each hit, with its path and its text in pieces. The path is marked if only it has the words."""
        if self.results is None:
            return []
        hits = self.results.found.items
        pieces = highlight([text for hit in hits for text in (hit.path, hit.snippet)], self.results.terms)
        return [
            (hit, [(hit.path, False)] if any(matches for _, matches in text) else path, text)
            for hit, path, text in zip(hits, pieces[::2], pieces[1::2], strict=True)
        ]


def _page_number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 20 else 1


@register(Chunk)
class SearchAdmin(StateAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [path("", self.admin_site.admin_view(self.changelist_view), name="sync_chunk_changelist")]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        workspaces = sorted(administered(request, Role.VIEWER), key=lambda name: name != DEFAULT_WORKSPACE)
        if not workspaces:
            raise PermissionDenied
        form = SearchForm(request.GET if "q" in request.GET else None, workspaces)
        form.initial = request.GET.dict()
        search = Search(form)
        if form.is_valid():
            given = form.cleaned_data
            workspace = given.get("workspace") or workspaces[0]
            try:
                number = _page_number(request.GET.get("page", ""))
                search.results = search_page(workspace, given["q"], given["repo"], number, PAGE_SIZE)
            except BideError as error:
                form.add_error(None, str(error))
        return self.page(request, "Search", sections=[search])
