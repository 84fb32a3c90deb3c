"""In Chromium: the task page keeps what is typed, finds people, and fits a desktop and a phone."""

from playwright.sync_api import expect

import bide
from humantasks.models import Task
from tests.humantasks.test_browser import PHONE, check, press
from tests.humantasks.test_files_in_browser import typeset, web  # noqa: F401
from tests.humantasks.test_inbox_lists import away, named
from tests.humantasks.test_stale_pages import PO
from tests.support.browser import sign_in

TABLE = """The supplier's **third** invoice this quarter.

| Item | Delivered | Quantity | Unit price | Total |
|---|---|---|---|---|
| Standing desks in oak, with a cable tray and assembly | 2030-01-31 | 12 | 1,249.50 | 14,994.00 |
"""


def follow(page, link):
    with page.expect_navigation():
        page.get_by_role("link", name=link).click()


def test_a_task_is_worked_on_beside_its_list(web, asking, chromium):  # noqa: F811
    fay, rita = named("Fay Fischer", groups=["finance"]), named("Rita Roth")
    away(named("Max Muster"), fay)
    named("Bob Stein", groups=["finance", "legal"])
    shown = {"details": TABLE, "form": PO, "attachments": [bide.File.save("invoice.pdf", typeset())]}
    task = asking("Pay invoice 4471?", by=rita, due="5h", priority="high", **shown).task
    asking("Renew the lease?", "user:max", by=rita, due="6d")
    asking("Refund order A-17?", quorum=2, due="2020-01-01T00:00Z")
    with chromium.new_context(viewport={"width": 1366, "height": 800}) as desktop:
        page = desktop.new_page()
        page.goto(f"{web.url}/inbox/")
        sign_in(page, "fay")
        check(page, "tabs")
        follow(page, "Pay invoice")
        expect(page.get_by_role("complementary").get_by_text("Renew the lease?")).to_be_visible()
        box = page.locator("[name='values.po']")

        pdf = page.get_by_role("group", name="invoice.pdf")
        expect(pdf).to_contain_text("Invoice 4471")
        assert pdf.bounding_box()["x"] + pdf.bounding_box()["width"] < box.bounding_box()["x"]
        check(page, "task")

        box.fill("far too long")
        press(page, "Approve")
        box.fill("PO-1")
        expect(page.get_by_text("Draft saved")).to_be_visible()
        page.reload()
        expect(box).to_have_value("PO-1")

        box.fill("PO-2")
        press(page, "Claim")
        expect(box).to_have_value("PO-2")
        box.fill("PO-3")
        follow(page, "Renew the lease?")
        follow(page, "Pay invoice")
        expect(box).to_have_value("PO-3")

        page.locator("summary", has_text="Delegate").click()
        page.get_by_label("Name", exact=True).fill("stei")
        expect(page.get_by_role("radio")).to_have_count(1)
        page.get_by_role("radio", name="Bob Stein").check()
        expect(page.get_by_label("Name", exact=True)).to_have_value("")
        page.set_viewport_size(PHONE["viewport"])
        check(page, "task-phone")
        assert pdf.bounding_box()["y"] < box.bounding_box()["y"]
        assert (
            page.get_by_role("cell", name="14,994.00").evaluate(
                "td => { const r = new Range(); r.selectNodeContents(td); return r.getClientRects().length }"
            )
            == 1
        )

        press(page, "Approve")
        check(page, "answered-phone")
        page.get_by_role("link", name="Next task").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Renew the lease?")
    assert Task.objects.get(id=task.id).outcome == "approved"
