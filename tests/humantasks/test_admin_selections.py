"""In Chromium: the admin's ticks are not restored onto rows that have moved."""

import pytest
from django.contrib import admin
from playwright.sync_api import expect

from recovery.admin.screen import ScreenAdmin
from tests.humantasks.test_browser import web  # noqa: F401
from tests.support.api import person
from tests.support.browser import sign_in


def test_every_admin_list_and_inline_is_kept_from_being_restored():
    assert [one for one in admin.site._registry.values() if not isinstance(one, ScreenAdmin)] == []


@pytest.mark.usefixtures("web")
def test_the_admin_restores_no_tick_onto_another_row(asking, chromium, settings):
    root = person("root", superuser=True)
    asking(), asking()
    with chromium.new_context() as desktop:
        page = desktop.new_page()
        page.goto(f"{settings.BIDE_URL}/inbox/")
        sign_in(page, "root")
        for path, box, shift in [
            ("recovery/run/", ".action-select", asking),
            ("recovery/run/", "#action-toggle", asking),
            ("auth/user/", ".action-select", lambda: person("ann")),
            (f"auth/user/{root.pk}/change/", "[name$='-0-DELETE']", lambda: None),
        ]:
            page.goto(f"{settings.BIDE_URL}/admin/{path}")
            page.locator(box).first.dispatch_event("click")
            expect(page.locator(box).first).to_be_checked()
            page.goto(f"{settings.BIDE_URL}/inbox/")
            shift()
            page.go_back()
            page.wait_for_load_state("networkidle")
            assert page.locator(".action-select:checked, [name$=DELETE]:checked").count() == 0, (path, box)
