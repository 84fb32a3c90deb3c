from dataclasses import dataclass
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from django.urls import URLPattern, path

from recovery.admin.base import StateAdmin, administered
from recovery.errors import BideError
from recovery.models import DEFAULT_WORKSPACE, Role
from sync.admin.forms import SearchForm
from sync.hits import Found
from sync.index.search import search_workspace
from sync.models import Chunk


@dataclass
class Search:
    form: SearchForm
    found: Found | None = None
    template = "bide/admin/search.html"


@admin.register(Chunk)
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
                search.found = search_workspace(workspace, given["q"], repository=given["repo"], limit=20)
            except BideError as error:
                form.add_error(None, str(error))
        return self.page(request, "Search", sections=[search])
