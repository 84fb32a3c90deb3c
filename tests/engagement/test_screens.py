import csv
import io
import re
from datetime import time

import pytest
from django.contrib.admin.models import LogEntry
from playwright.sync_api import expect

import bide
from bide.testing import Harness
from engagement import mailbox
from engagement.models import Endpoint, Reason, Retention, Rule, Send, Suppression
from engagement.outbox.enqueue import queue
from engagement.retention import nightly
from engagement.suppressions.store import suppress
from tests.engagement.helpers import fresh, rule
from tests.support.api import person
from tests.support.browser import sign_in

ADMIN = "/admin/engagement"


def test_an_operator_walks_the_screens(live_server, page, settings, tmp_path):
    settings.EMAIL_BACKEND = mailbox.BACKEND
    expect.set_options(timeout=30_000)
    person("root", superuser=True, email="root@example.com")
    main = page.locator("body")

    def press(name, role="button"):
        with page.expect_navigation():
            page.get_by_role(role, name=name, exact=True).first.click()

    page.goto(f"{live_server.url}{ADMIN}/retention/")
    sign_in(page, "root")
    expect(main).to_contain_text("a pruned cooldown means a duplicate send")
    page.get_by_label("Send log, in days").fill("45")
    page.get_by_label("Prune each night").fill("01:15")
    press("Save")
    expect(main).to_contain_text("Nothing is saved yet")
    press("Save")
    assert (Retention.current().engagement_sends_retain_days, nightly.prune_time()) == (45, time(1, 15))

    page.goto(f"{live_server.url}{ADMIN}/suppression/")
    expect(main).to_contain_text("would mail a dead address again")
    press("Import CSV", "link")
    (tmp_path / "list.csv").write_text("Email;Created\nann@example.com;1\nalf@example.com;2\nnonsense;3\n")
    page.get_by_label("File").set_input_files(tmp_path / "list.csv")
    press("Preview")
    press("Import")
    expect(main).to_contain_text("Added: 2. Already suppressed: 0. Rows not used: 1.")
    page.goto(f"{live_server.url}{ADMIN}/suppression/?q=+ANN@example.com")
    expect(page.get_by_role("link", name="Lift a***")).to_have_count(1)
    press("Lift a***@example.com", "link")
    assert Suppression.objects.count() == 2
    press("Lift")
    press("Past lifts", "link")
    expect(page.get_by_role("row", name="a***@example.com root")).to_be_visible()

    page.goto(f"{live_server.url}{ADMIN}/rule/add/")
    typed = {"name": "Late", "event": "order.late", "recipients": "ann@example.com", "cooldown_seconds": "2h"}
    for name, text in (typed | {"subject": "{{ order.id }} is <b>late</b>"}).items():
        page.fill(f"[name={name}]", text)
    press("Save")
    expect(main).to_contain_text("was added successfully")
    assert Rule.objects.get().cooldown_seconds == 7200
    press("Preview and test", "link")
    expect(main).to_contain_text("ID is <b>late</b>")
    with Harness() as harness:
        press("Send a test")
        bide.emit("order.late", {"order": {"id": "A-17"}})
        harness.settle()
    page.goto(f"{live_server.url}/mailbox/")
    expect(page.get_by_role("heading", level=2)).to_have_text(["A-17 is <b>late</b>", "ID is <b>late</b>"])
    page.goto(f"{live_server.url}{ADMIN}/send/")
    expect(main).to_contain_text("The send log keeps 45 days.")


def act(client, model, action, rows):
    return client.post(f"{ADMIN}/{model}/", {"action": action, "_selected_action": [row.pk for row in rows]})


def test_failed_messages_are_sent_again_singly_in_bulk_and_by_the_api(flows, smtp, olga, api):
    sent = queue("email", "ann@example.com", "Sent")
    flows.settle()
    smtp.data_reply = "554 5.7.1 No"
    failed = [queue("email", "ann@example.com", f"Failed {number}") for number in range(4)]
    flows.settle()
    smtp.data_reply = "250 OK"
    olga.post(f"{ADMIN}/message/{failed[0].id}/do/redispatch/")
    path = f"/engagement/outbox/{failed[1].id}/redispatch"
    assert api("otto", role="admin", workspace="other").post(path).status_code == 404
    assert [api("olga", role="admin").post(path).status_code for _ in range(2)] == [200, 409]
    olga.force_login(person("olga", role="admin"))
    assert fresh(failed[0]).state == "scheduled"
    act(olga, "message", "redispatch_selected", [sent, *failed])
    flows.settle()
    assert len({mail["Subject"] for mail in smtp.messages}) == len(smtp.raw) == 5


def test_a_confidential_message_is_not_shown_and_the_mailbox_is_for_superusers(flows, olga, settings):
    settings.EMAIL_BACKEND = mailbox.BACKEND
    message = queue("email", "ann@example.com", "s3cret", "s3cret", confidential=True)
    flows.settle()
    for path in ("message/", f"message/{message.id}/change/", f"send/{message.id}/change/"):
        page = olga.get(f"{ADMIN}/{path}")
        assert page.status_code == 200 and "s3cret" not in page.text
    assert olga.get("/mailbox/").status_code == 403


def test_another_workspace_sees_and_changes_nothing(olga):
    row, _ = suppress("default", "ann@example.com", Reason.MANUAL)
    lifted, _ = suppress("default", "bo@lifted.example", Reason.MANUAL)
    olga.post(f"{ADMIN}/suppression/{lifted.id}/do/lift/")
    assert LogEntry.objects.count() == 1
    endpoint = Endpoint.objects.create(name="erp", url="https://example.com/")
    paths = [
        f"suppression/{row.id}/do/lift/",
        f"message/{queue('email', 'ann@example.com', 'Hi').id}/do/cancel/",
        f"rule/{rule().id}/preview/",
        f"endpoint/{endpoint.id}/secret/",
    ]
    assert {olga.get(f"{ADMIN}/{path}").status_code for path in paths} == {200}
    olga.force_login(person("otto", role="admin", workspace="other"))
    assert {olga.post(f"{ADMIN}/{path}").status_code for path in paths} == {404}
    assert "lifted.example" not in olga.get(f"{ADMIN}/suppression/lifts/").text
    olga.post(
        f"{ADMIN}/suppression/new/", {"workspace": "default", "address": "a@b.example", "reason": "manual"}
    )
    assert Suppression.objects.count() == 1
    assert (olga.get(f"{ADMIN}/retention/").status_code, olga.post(f"{ADMIN}/retention/").status_code) == (
        200,
        403,
    )


def test_a_search_of_the_send_log_finds_what_was_held_back_from_an_address(flows, olga):
    rule(recipients="ann@example.com, alf@example.com", cooldown_seconds=60)
    for _ in range(2):
        bide.emit("order.late")
        flows.settle()
    found = olga.get(f"{ADMIN}/send/", {"q": "Ann@example.com"}).context["cl"].result_list
    assert [send.status for send in found] == ["held", "sent"]


def test_exports_are_safe_in_a_spreadsheet(olga):
    row, _ = suppress("default", "=cmd@example.com", Reason.MANUAL, " +1")
    send = Send.objects.create(recipient="@x", rule_name='=HYPERLINK("x")', event="-1", detail="\tZoë")
    exports = [
        act(olga, "suppression", "export_selected", [row]),
        act(olga, "send", "export_selected", [send]),
    ]
    cells = {cell for export in exports for line in csv.reader(io.StringIO(export.text)) for cell in line}
    assert {"'=***@example.com", "' +1", "'@x", '\'=HYPERLINK("x")', "'-1", "'\tZoë"} <= cells


@pytest.mark.parametrize("text", ["a;=1+1", "a\n=1+1", "\x01=1+1", "\uff1d1+1"])
def test_no_part_of_an_exported_cell_begins_a_formula(olga, text):
    export = act(olga, "send", "export_selected", [Send.objects.create(detail=text)]).text
    assert "1+1" in export and not re.search(r'(^|[;,\n])["\x01]*[=\uff1d]', export)


@pytest.mark.parametrize(
    ("field", "typed"),
    [
        ("cooldown_seconds", "86401"),
        ("delay_seconds", "25h"),
        ("hourly_ceiling", "0"),
        ("body", "{% if x %}"),
        ("recipients", "ann@example.com, nonsense"),
        ("recipients", "slack:#ops"),
        ("event", "two words"),
    ],
)
def test_a_rule_that_could_not_work_is_refused_beside_its_field(olga, field, typed):
    usual = {"name": "A", "workspace": "default", "event": "a", "channel": "email", "subject": "A"}
    answer = olga.post(f"{ADMIN}/rule/add/", usual | {"recipients": "ann@example.com", field: typed})
    assert list(answer.context["adminform"].form.errors) == [field]


def test_an_endpoint_is_added_and_its_secret_rotated(olga):
    usual = {"name": "erp", "workspace": "default", "enabled": "on"}
    assert olga.post(f"{ADMIN}/endpoint/add/", usual | {"url": "example.com"}).status_code == 200
    statuses = [
        olga.post(f"{ADMIN}/endpoint/add/", usual | {"url": "https://example.com/"}) for _ in range(2)
    ]
    assert [answer.status_code for answer in statuses] == [302, 200]
    old = Endpoint.objects.get()
    page = olga.post(f"{ADMIN}/endpoint/{old.id}/secret/", {"leaked": "on"}, follow=True)
    [secret] = Endpoint.objects.get().secrets
    assert secret != old.secret and secret in page.text
    assert secret not in olga.get(f"{ADMIN}/endpoint/").text
