"""Run by test_host_admin.py, in this folder. It opens both admins, and prints what it saw as JSON."""

import json
import re
import sys
from html import unescape
from urllib.parse import urljoin

import django

django.setup()

from desk.admin import site  # noqa: E402
from django.conf import settings  # noqa: E402
from django.contrib.auth.models import User  # noqa: E402
from django.contrib.staticfiles import finders  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.test import Client  # noqa: E402
from django.urls import reverse  # noqa: E402

HOME = "/admin/" if settings.BIDE == "shared" else "/ops/bide/"
root = User.objects.get(username="root")


def signed_in(user, verified=True):
    client = Client()
    client.force_login(user)
    session = client.session
    session["verified"] = verified
    session.save()
    return client


def host_pages():
    client = signed_in(root)
    paths = ["", "auth/", "auth/user/", f"auth/user/{root.pk}/change/", "auth/group/", "password_change/"]
    pages = {path: client.get(f"/admin/{path}") for path in paths} | {"login": Client().get("/admin/login/")}
    assert {page.status_code for page in pages.values()} == {200}
    seen = {path: re.sub(r"\b[A-Za-z0-9]{64}\b", "CSRF", page.text) for path, page in pages.items()}
    scripts = ["admin/js/actions.js", "admin/js/core.js", "admin/js/admin/RelatedObjectLookups.js"]
    return seen | {name: finders.find(name) for name in scripts} | {"home": reverse("admin:index")}


def bide_pages():
    """Follow every link from the dashboard, but for those that only filter or sort."""
    client, waiting, seen = signed_in(root), [HOME, "/inbox/"], set()
    while waiting:
        if (path := waiting.pop()) in seen:
            continue
        seen.add(path)
        page = client.get(path, follow=True)
        assert page.status_code == 200, (path, page.status_code)
        content = page.getvalue()
        if settings.BIDE != "shared":
            assert b"HOST-MARK" not in content, path
        if "text/html" not in page["Content-Type"]:
            continue
        for link in re.findall(r' (?:href|src|action|hx-get)="([^"#?]+)', content.decode()):
            link = urljoin(path, unescape(link))
            if link.startswith("/static/"):
                assert finders.find(link.removeprefix("/static/")), (path, link)
                assert settings.BIDE == "shared" or link.startswith("/static/bide/"), (path, link)
            elif link.startswith(HOME):
                waiting += [] if link.endswith("/logout/") else [link]
            else:
                # Users and groups are the project's.
                assert not link.startswith("/admin/") or link.startswith("/admin/auth/"), (path, link)
    return sorted(seen)


def doors():
    """Where each kind of visitor ends up, at Bide's admin and at the project's."""
    ann, bob = (User.objects.get(username=name) for name in ("ann", "bob"))
    visitors = {
        "nobody": Client(),
        "admin": signed_in(ann),
        "member": signed_in(bob),
        "unverified admin": signed_in(ann, verified=False),
        "unverified root": signed_in(root, verified=False),
        "password": Client(),
    }
    visitors["password"].post(f"{HOME}login/", {"username": "ann", "password": "a password"})
    return {
        name: [
            client.get(path, follow=True).request["PATH_INFO"] for path in (f"{HOME}recovery/run/", "/admin/")
        ]
        for name, client in visitors.items()
    }


report = {"before": host_pages()}
if settings.BIDE:
    from recovery.models import Pause
    from recovery.runs.causes import Link, Reader

    call_command("check", fail_level="WARNING", stdout=sys.stderr)
    report["links"] = [Reader(root).path(Link("", to)) for to in (Pause, root)]
    report["bide"] = bide_pages()
    report["doors"] = doors()
    report["on the host's site"] = sorted({model._meta.app_label for model in site._registry})
    if settings.KIND == "unfold":
        searches = [
            signed_in(root).get(f"{home}search/?s=runs&extended=1").text for home in (HOME, "/admin/")
        ]
        report["searches"] = [f"{HOME}recovery/run/" in found for found in searches]
report["after"] = host_pages()
if settings.BIDE:  # last, since the project's first page lists recent actions
    saved = signed_in(root).post(f"{HOME}recovery/workspace/add/", {"name": "shop"}, follow=True)
    assert saved.redirect_chain == [(f"{HOME}recovery/workspace/", 302)]
    assert "added successfully" in saved.text
    assert f'href="{HOME}recovery/workspace/shop/change/"' in saved.text
print(json.dumps(report))
