"""In Chromium, against a real web process. The harness stands in for the workers, so that days can pass."""

import os
import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from config.demo.purchase import purchase
from humantasks.models import Task
from tests.support.api import person
from tests.support.browser import sign_in

expect.set_options(timeout=30_000)
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


@pytest.fixture
def web(cluster, settings):
    process = cluster.web("config.demo")
    settings.BIDE_URL = process.url
    settings.PASSWORD_HASHERS = settings.PASSWORD_HASHERS[1:]  # one that the web process knows
    return process


def check(page, name):
    """It fits the screen, and axe-core finds nothing serious in either colour scheme."""
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        found = Axe().run(page).response["violations"]
        assert [
            (one["id"], one["nodes"][0]["html"]) for one in found if one["impact"] in ("serious", "critical")
        ] == []
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{scheme}.png", full_page=True)


def follow_mail(page, smtp, address):
    mail = smtp.to(address)[-1]
    page.goto(re.search(r'href="([^"]+)"', mail.get_body(["html"]).get_content())[1])


def press(page, label):
    with page.expect_navigation():
        page.get_by_role("button", name=label, exact=True).click()


def test_a_purchase_is_approved_at_three_levels_from_mail_and_a_phone(web, flows, smtp, chromium):
    person("max", groups=["managers"], email="max@example.com")
    person("fay", groups=["finance"], email="fay@example.com")
    person("flo", groups=["finance"], email="flo@example.com")
    run = flows.start(purchase, {"item": "12 desks", "amount": "4800.00"})
    flows.advance("25h")
    assert [mail["Subject"].partition(":")[0] for mail in smtp.to("max@example.com")] == [
        "Approval needed",
        *["Reminder"] * 6,
    ]
    assert smtp.to("flo@example.com")[0]["Subject"] == "Escalated to you: Buy 12 desks for 4800.00 EUR?"

    with chromium.new_context(**PHONE) as phone:
        page = phone.new_page()
        follow_mail(page, smtp, "flo@example.com")
        sign_in(page, "flo")
        press(page, "Approve")
        expect(page.get_by_text("This task was approved by flo.")).to_be_visible()
    flows.settle()

    with chromium.new_context(**PHONE) as phone:
        page = phone.new_page()
        follow_mail(page, smtp, "fay@example.com")
        check(page, "login")
        sign_in(page, "fay")
        press(page, "Claim")
        page.get_by_label("Cost centre").select_option("Operations")
        page.get_by_label("Amount (EUR)").fill("3.000,00")
        expect(page.get_by_text("Draft saved")).to_be_visible()
        page.reload()
        expect(page.get_by_label("Amount (EUR)")).to_have_value("3.000,00")
        press(page, "Add to Budget lines")
        expect(page.get_by_label("Cost centre").last).to_be_focused()
        page.get_by_label("Cost centre").last.select_option("Marketing")
        page.get_by_label("Amount (EUR)").last.fill("1,800")
        page.get_by_label("Amount (EUR)").last.press("Enter")  # decides nothing
        press(page, "Approve")
        expect(page.get_by_label("Amount (EUR)").last).to_have_accessible_description(
            re.compile("could mean")
        )
        expect(page.get_by_label("Pay by")).to_have_accessible_description("Fill this in.")
        check(page, "form")
        page.get_by_label("Amount (EUR)").last.fill("1800")
        page.get_by_label("Pay by").fill("2040-03-01")
        press(page, "Approve")
        check(page, "done")
    flows.settle()

    with chromium.new_context(**PHONE) as phone:
        page = phone.new_page()
        follow_mail(page, smtp, "auditor@example.com")
        expect(page.get_by_role("cell", name="3000.00")).to_be_visible()
        check(page, "link")
        press(page, "Approve")
        expect(page.get_by_text("approved by auditor@example.com.")).to_be_visible()
        secret = page.url.rpartition("/")[2]
    flows.settle()
    assert run.result == "ordered 12 desks for 4800.00 EUR, to pay by 2040-03-01"
    assert secret not in web.log.read_text()


def test_the_inbox_works_by_keyboard_and_shows_local_times(web, flows, asking, chromium):
    person("fay", groups=["finance"])
    asking("Refund <b>A-17</b>?", due="2020-01-01T00:00Z", priority="urgent")
    asking("Renew the lease?", quorum=2)
    asking("Pay invoice 4471?", due="3d")
    with chromium.new_context(timezone_id="Asia/Tokyo", locale="en-GB") as desktop:
        page, fetched = desktop.new_page(), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(f"{web.url}/inbox/")
        sign_in(page, "fay")
        expect(page.get_by_text("1 Jan 2020, 09:00")).to_be_visible()
        for key in "jxjjjkjx":
            page.keyboard.press(key)
        check(page, "list")
        page.set_viewport_size(PHONE["viewport"])
        check(page, "list-phone")
        for _ in range(3):
            page.keyboard.press("Tab")
        with page.expect_navigation():
            page.keyboard.press("Enter")
        check(page, "confirm")
        page.get_by_label("Comment").press("Enter")  # decides nothing
        page.keyboard.press("Tab")
        expect(page.get_by_role("button", name="Reject 2 tasks")).to_be_focused()
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.get_by_text("You rejected 2 tasks.")).to_be_visible()
        page.keyboard.press("/")
        expect(page.get_by_label("Search titles")).to_be_focused()
    assert [task.title for task in Task.objects.filter(status="open")] == ["Renew the lease?"]
    assert all(url.startswith(web.url) for url in fetched)
