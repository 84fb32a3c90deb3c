"""The invoice demo from request to audit, in Chromium, with a real worker and web process."""

import csv
import hashlib
import io
import json
from datetime import timedelta

from django.core.management import call_command
from playwright.sync_api import expect

from humantasks.access.absences import today
from humantasks.models import Request, Task
from tests.humantasks.test_browser import PHONE, check, press
from tests.humantasks.test_files_in_browser import typeset
from tests.support.browser import sign_in
from tests.support.ledger import eventually

DESKTOP = {"viewport": {"width": 1440, "height": 900}}
PDF = {"name": "acme.pdf", "mimeType": "application/pdf", "buffer": typeset().encode()}


def test_an_invoice_goes_from_request_to_audit(cluster, settings, chromium, request):
    settings.PASSWORD_HASHERS = settings.PASSWORD_HASHERS[1:]  # one that the web process knows
    password = call_command("demo_people", stdout=io.StringIO()).split()[-1]
    web = cluster.web("config.demo.invoice", BIDE_FILES=settings.MEDIA_ROOT)
    cluster.worker("config.demo.invoice", BIDE_FILES=settings.MEDIA_ROOT)

    def enter(name, screen, **options):
        context = chromium.new_context(**screen, **options)
        request.addfinalizer(context.close)
        page = context.new_page()
        page.goto(f"{web.url}/inbox/")
        sign_in(page, name, password)
        return page

    def look(page, name):
        check(page, f"invoice-{name}")

    def open_task(page, title):
        eventually(Task.objects.filter(status="open", title=title).exists)
        page.goto(f"{web.url}/inbox/")
        page.get_by_role("link", name=title).click()
        expect(page.locator("canvas").first).to_be_visible()

    requester = enter("requester", PHONE)
    requester.goto(f"{web.url}/inbox/new/approve_invoice/")
    typed = {"Supplier": "Acme", "Invoice number": "4471", "Amount": "14,994.00", "Pay by": "2040-03-05"}
    for label, text in typed.items():
        requester.get_by_label(label).fill(text)
    requester.locator("input[type=file]").set_input_files(PDF)
    press(requester, "Submit request")

    manager = enter("manager", DESKTOP)
    open_task(manager, "Pay Acme 4471, 14,994.00 EUR?")
    manager.get_by_label("What must be corrected?").fill("We get 2% off.")
    look(manager, "approve")
    press(manager, "Send back")
    manager.goto(f"{web.url}/inbox/settings/")
    manager.get_by_label("Substitute").select_option(label="Demo Substitute (substitute)")
    manager.get_by_label("Last day").fill(str(today() + timedelta(days=7)))
    press(manager, "Add absence")
    look(manager, "settings")

    open_task(requester, "Correct Acme 4471, 14,994.00 EUR")
    requester.get_by_label("Amount").fill("14694.12")  # the rest, and the file, are filled in
    look(requester, "correct")
    press(requester, "Resubmit")

    substitute = enter("substitute", PHONE)
    open_task(substitute, "Pay Acme 4471, 14,694.12 EUR?")
    substitute.get_by_label("Cost centre").select_option("Operations")
    press(substitute, "Approve")
    expect(substitute.locator("main")).to_contain_text("Demo Substitute (for Demo Manager) approved.")

    controller = enter("controller", DESKTOP, locale="de-DE")
    open_task(controller, "Countersign Acme 4471, 14,694.12 EUR")
    look(controller, "countersign")
    manager.goto(controller.url)
    expect(manager.locator("main")).to_contain_text("You had a part in an earlier step")
    press(controller, "Freigeben")

    eventually(lambda: Request.objects.get().told)
    requester.goto(f"{web.url}/inbox/requests/")
    expect(requester.locator("main")).to_contain_text("Paid 14,694.12 EUR to Acme, from Operations.")
    look(requester, "requests")

    auditor = enter("auditor", DESKTOP)
    look(auditor, "audit")
    with auditor.expect_download() as fetched:
        auditor.get_by_text("Download CSV").click()
    rows = list(csv.DictReader(io.StringIO(fetched.value.path().read_text("utf-8-sig"))))
    assert [(row["outcome"], row["decided_by"], row["on_behalf_of"]) for row in rows] == [
        ("send_back", "manager", ""),
        ("resubmit", "requester", ""),
        ("approved", "substitute", "manager"),
        ("approved", "controller", ""),
    ]
    shown = {(row["asked_by"], json.loads(row["attachments"])[0]["sha256"]) for row in rows}
    assert shown == {("requester", hashlib.sha256(PDF["buffer"]).hexdigest())}
