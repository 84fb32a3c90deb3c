"""Unfold's and Django's static files, which Bide's own site serves itself.

Unfold replaces some of the admin's scripts, as other themes do, and a project collects one of each.
"""

import re
from contextlib import suppress
from functools import cache
from hashlib import sha256
from html import escape
from importlib.metadata import version
from pathlib import Path
from typing import Any

import unfold
from django import template
from django.contrib import admin
from django.contrib.auth.decorators import login_not_required
from django.db.transaction import non_atomic_requests
from django.http import FileResponse, Http404, HttpRequest
from django.templatetags import static as stock
from django.views.decorators.http import require_safe

from recovery.base.admin_sites import admin_url

_LINK = re.compile(rb'(<script src="|<link href=")([^"]+)')

register = template.Library()  # stands in for Django's `static` library
register.tags.update(stock.register.tags)


@cache
def _files() -> dict[str, Path]:
    roots = [Path(str(package.__file__)).with_name("static") for package in (admin, unfold)]
    return {file.relative_to(root).as_posix(): file for root in roots for file in root.rglob("*.*")}


@cache
def _release() -> str:
    return sha256(f"{version('django')} {version('django-unfold')}".encode()).hexdigest()[:10]


@register.simple_tag(name="static")
def asset_url(name: str) -> str:
    return admin_url("asset", _release(), name) if name in _files() else stock.static(name)


@non_atomic_requests
@login_not_required
@require_safe
def serve(request: HttpRequest, release: str, name: str) -> Any:
    if name not in _files() or not _files()[name].is_file():
        raise Http404
    lifetime = "public, max-age=31536000, immutable" if release == _release() else "no-cache"
    return FileResponse(_files()[name].open("rb"), headers={"Cache-Control": lifetime})


def with_own_assets(page: bytes) -> bytes:
    """Repoint the links that a form's `Media` wrote, which asks the project's storage and no template tag."""
    # A storage may sign its addresses, so they are compared without their queries.
    names = _names_by_url(stock.static("bide/admin.css").partition("?")[0])

    def repoint(link: re.Match[bytes]) -> bytes:
        name = names.get(link[2].partition(b"?")[0])
        return link[1] + escape(asset_url(name)).encode() if name else link[0]

    return _LINK.sub(repoint, page)


@cache
def _names_by_url(sample: str) -> dict[bytes, str]:
    """`sample` is the address of some static file, so that another prefix or storage gets its own table."""
    found = {}
    for name in _files():
        if name.endswith((".js", ".css")):
            with suppress(ValueError):  # not in the project's manifest, so no page has a link to it
                found[escape(stock.static(name).partition("?")[0]).encode()] = name
    return found
