"""In Chromium: a page that updates itself says when it has stopped."""

import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from recovery.admin.pages import page_url
from recovery.runners.models import Launch
from sync.models import Repository
from sync.repositories import sync_now

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("model", [Launch, Repository])
def test_a_live_page_says_when_the_service_or_the_session_has_gone(site, model):
    page, notice = site.page, site.page.locator(".bide-notice")
    with site.turn:
        sync_now(Repository.objects.earliest("id").id)
    page.goto(site.url + page_url(model.objects.earliest("id")))
    page.route("**/admin/**", lambda route: route.abort())
    expect(notice).to_contain_text("Bide does not answer", timeout=60_000)
    page.unroute("**/admin/**")
    expect(notice).to_have_count(0, timeout=60_000)
    with site.turn:
        Session.objects.all().delete()
    expect(notice).to_contain_text("You have been signed out", timeout=60_000)
    notice.get_by_role("link").click()
    page.wait_for_url("**/login/**")
