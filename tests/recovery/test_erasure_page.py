"""Erasing a run in a browser."""

from django.contrib.admin.models import LogEntry

from recovery.models import Call
from tests.recovery.test_erasure import PRIVATE, finished, tables_with
from tests.support.api import person
from tests.support.browser import sign_in


def test_the_admin_asks_first_and_then_shows_the_audit_entry(live_server, page):
    run = finished(flow="onboard", key="customer-17", stop_reason=f"Cancelled for {PRIVATE}.")
    wait = Call.objects.create(run=run, kind="child", name="look_up", count=1, state="withdrawn")
    finished(flow="look_up", parent_call_id=wait.id)
    person("root", "admin")
    page.goto(f"{live_server.url}/admin/recovery/run/{run.id}/change/")
    sign_in(page, "root")
    page.get_by_role("link", name="Erase run").click()
    page.get_by_text("may hold copies").wait_for()
    assert tables_with(PRIVATE)
    page.get_by_role("button", name="Erase run").click()
    page.get_by_text("It was erased by root.").wait_for()
    assert not page.get_by_role("link", name="Erase run").count() and not tables_with(PRIVATE)
    assert LogEntry.objects.get().change_message == "Erase run"
