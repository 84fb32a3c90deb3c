"""The content security policy, as Chromium enforces it."""

import re
from concurrent.futures import ThreadPoolExecutor

from django.contrib import admin
from django.db import connection
from django.test import Client
from django.urls import reverse

import bide
from config.middleware import ADMIN, STRICT
from tests.support.api import person
from tests.support.browser import sign_in
from tests.support.flows import as_flow

RECORD = """
window.violations = [];
addEventListener("securitypolicyviolation", e => violations.push(`${e.effectiveDirective} ${e.blockedURI}`));
"""
# Whatever the policy could refuse: a script, a style, a handler, a frame, or another host.
MARKUP = re.compile(
    r"<(?:script|style|link|img|iframe|object|embed|base)\b[^>]*>|\son[a-z]+=|\sstyle=|javascript:"
    r"|action=.http"
)


def test_only_the_admin_may_evaluate_and_nothing_may_run_inline(client, db):
    for path in ("/inbox/login/", "/api/docs", "/api/v1/runs", "/nowhere", "/healthz"):
        assert client.get(path)["Content-Security-Policy"] == STRICT
    assert "unsafe" not in STRICT
    assert client.get("/admin/login/")["Content-Security-Policy"] == ADMIN
    assert "script-src 'self' 'unsafe-eval';" in ADMIN


def with_new_parts(paths, user):
    """Most screens are made of the same parts, so the browser need open only those that bring a new one."""
    client, seen, novel = Client(), set(), []
    client.force_login(user)
    for path in paths:
        response = client.get(path, follow=True)
        assert response.status_code == 200, path
        parts = {template.name for template in response.templates} | set(MARKUP.findall(response.text))
        novel += [path] if parts - seen else []
        seen |= parts
    connection.close()
    return novel


def test_no_page_breaks_the_policy(live_server, page, flows, rf):
    run = flows.start(as_flow(lambda: bide.ask("Go on?", to="user:ann").outcome))
    request = rf.get("/")
    request.user = person("ann", superuser=True)
    paths = ["/admin/login/", "/api/docs", "/inbox/login/", "/inbox/", f"/inbox/{run.task.id}/", "/admin/"]
    paths += [
        reverse("admin:recovery_run_change", args=[run.id]),
        f"/admin/auth/user/{request.user.pk}/change/",
    ]
    for model, screen in admin.site._registry.items():
        views = ["changelist", "add"] if screen.has_add_permission(request) else ["changelist"]
        paths += [reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}") for view in views]

    with ThreadPoolExecutor(1) as thread:  # Playwright has a loop on this one
        novel = paths[:3] + thread.submit(with_new_parts, paths[3:], request.user).result()

    page.set_default_timeout(120_000)
    page.add_init_script(RECORD)
    broken = {}
    for path in novel:
        assert page.goto(live_server.url + path).ok, path
        if path == "/api/docs":
            page.locator(".opblock-summary").first.click()
            page.get_by_role("button", name="Try it out").wait_for()
        if violations := page.evaluate("new Promise(done => requestAnimationFrame(() => done(violations)))"):
            broken[path] = set(violations)
        if path == "/inbox/login/":
            sign_in(page, "ann")
    assert broken == {}

    page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))")
    page.wait_for_function("violations.length")
    assert page.evaluate("window.ran") is None
