"""In Chromium, against a real web process."""

import runpy

import pytest
from playwright.sync_api import expect

from humantasks.models import Request, Task
from tests.humantasks.test_browser import PHONE, check, press
from tests.support.api import person
from tests.support.browser import sign_in

FLOWS = "tests.humantasks.requests.invoices"


@pytest.mark.parametrize("scripts", [True, False])
def test_going_back_and_submitting_again_starts_one_run(cluster, settings, flows, chromium, scripts):
    web = cluster.web(FLOWS)
    runpy.run_module(FLOWS)  # an import would offer the flow in every other test too
    settings.PASSWORD_HASHERS = settings.PASSWORD_HASHERS[1:]  # one that the web process knows
    person("ana", groups=["staff"])
    with chromium.new_context(**PHONE, java_script_enabled=scripts) as context:
        page = context.new_page()
        look = (lambda name: check(page, name)) if scripts else lambda name: None
        page.goto(f"{web.url}/inbox/new/")
        sign_in(page, "ana")
        look("new")
        page.get_by_role("link", name="Supplier invoice").click()
        for reply in ("Your request was sent.", "already sent"):
            page.get_by_label("Supplier").fill("Acme GmbH")
            page.get_by_label("Amount").fill("14,994.00")
            pdf = {"name": "acme.pdf", "mimeType": "application/pdf", "buffer": b"%PDF-1.4"}
            page.locator("input[type=file]").set_input_files(pdf)
            look("start")
            press(page, "Submit request")
            expect(page.locator("main")).to_contain_text(reply)
            page.go_back()
        assert Request.objects.count() == 1

        flows.settle()
        flows.answer(Task.objects.get(), "send_back", by="max", comment="The order number is missing.")
        page.goto(f"{web.url}/inbox/requests/")
        expect(page.locator("main")).to_contain_text("With you since")
        look("requests")
        page.get_by_role("link", name="Supplier invoice").click()
        with page.expect_download() as fetched:
            page.get_by_role("link", name="acme.pdf").click()
        assert fetched.value.path().read_bytes() == pdf["buffer"]
        look("request")
        page.get_by_role("link", name="Withdraw request").click()
        expect(page.get_by_role("button", name="Withdraw request")).to_be_visible()
        look("withdraw")
        press(page, "Withdraw request")
        expect(page.locator("main")).to_contain_text("You withdrew this request.")
