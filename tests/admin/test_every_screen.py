"""In Chromium, through every page, form and action that the admin has."""

import os
import re
from contextlib import ExitStack, contextmanager

import pytest
import requests
from django.contrib import admin

from recovery.admin.dependents import CONFIRMED
from recovery.auth.feature_gates import Gate
from tests.admin.tour import everything
from tests.deploy.estate import undone

pytestmark = pytest.mark.slow

SIDEWAYS = """() => [...document.querySelectorAll("html, #main, #main *")]
    .filter(one => one.scrollWidth > one.clientWidth + 1 && !one.matches("input, select, textarea"))
    .filter(one => one.matches("html") || ["auto", "scroll"].includes(getComputedStyle(one).overflowX))
    .map(one => `${one.tagName} by ${one.scrollWidth - one.clientWidth}`)"""
PROSE = """() => {
    document.querySelectorAll("pre").forEach(one => (one.hidden = true));
    const text = document.body.innerText;
    document.querySelectorAll("pre").forEach(one => (one.hidden = false));
    return text;
}"""
NOT_FOR_PEOPLE = r"2147483647|<time|<a |\d\d:\d\d UTC|Constraint “|`\w|object at 0x"


MAIN_FORM = "#content form[method=post]:not(#changelist-form)"
NEW_PASSWORD = "another long password"
FILE = {"name": "list.csv", "mimeType": "text/csv", "buffer": b"email\nnew@example.com\n"}
# What to enter, by the page's name. True ticks a box, or takes the last choice.
ENTRIES = {
    "auth_group_add": {"name": "legal"},
    "auth_group_change": {"name": "law"},
    "auth_user_add": {"username": "new", "password1": NEW_PASSWORD, "password2": NEW_PASSWORD},
    "auth_user_change": {"first_name": "Ann"},
    "auth_user_password_change": {"password1": NEW_PASSWORD, "password2": NEW_PASSWORD},
    "engagement_endpoint_add": {"name": "crm", "url": "http://127.0.0.1:9/crm"},
    "engagement_endpoint_change": {"enabled": True},
    "engagement_retention_changelist": {"engagement_sends_retain_days": "31"},
    "engagement_rule_add": {"name": "new", "event": "paid", "recipients": "a@example.com", "subject": "Paid"},
    "engagement_rule_change": {"subject": "Paid"},
    "engagement_rule_preview": {"to": "a@example.com"},
    "engagement_suppression_import": {"file": FILE},
    "engagement_suppression_new": {"address": "new@example.com"},
    "humantasks_guardrailprofile_add": {"name": "new", "applies_to": "wire"},
    "humantasks_guardrailprofile_change": {"enabled": True},
    "humantasks_slackaccount_add": {"user": True, "member_id": "U087654321"},
    "humantasks_slackaccount_change": {"member_id": "U087654321"},
    "recovery_apikey_add": {"user": True},
    "recovery_conversation_change": {"user": True},
    "recovery_flowcontrol_add": {"flow": "asks", "paused": True},
    "recovery_flowcontrol_change": {"paused": True},
    "recovery_membership_add": {"user": "outsider"},
    "recovery_membership_change": {"role": "Auditor"},
    "recovery_pause_changelist": {"paused": True},
    "recovery_publication_add": {"to": "user:ann", "file": FILE},
    "recovery_schedule_add": {"name": "new", "flow": "asks", "every": "1h"},
    "recovery_schedule_change": {"paused": True},
    "recovery_switch_changelist": {Gate.HUMAN_TASK_PROJECTION.value: True},
    "recovery_workspace_add": {"name": "eu"},
    "recovery_workspace_change": {"concurrency": "3"},
    "sync_repository_add": {"name": "new", "url": "http://127.0.0.1:9/new.git"},
    "sync_repository_operate/edit": {"branch": "next"},
}
QUERIES = {"recovery_run_add": "?flow=asks"}
NOT_BIDES = {"password_change"}  # one's own password, on Django's page


def screens():
    for model, screen in admin.site._registry.items():
        yield f"{model._meta.app_label}_{model._meta.model_name}", screen


def test_every_page_fits_and_is_written_for_people(site):
    page, faults = site.page, set()
    page.on("pageerror", lambda error: faults.add(f"{page.url}: {error}"))
    for name, urls in site.pages.items():
        for url in urls[: 8 if name == "recovery_run_change" else 2 if name.endswith("_change") else 1]:
            page.goto(site.url + url + QUERIES.get(name, ""))
            found = page.evaluate(SIDEWAYS) + re.findall(NOT_FOR_PEOPLE, page.evaluate(PROSE))
            faults |= {f"{name}: {fault}" for fault in found}
            if (folder := os.environ.get("SCREENSHOTS")) and (found or url == urls[0]):
                page.screenshot(path=f"{folder}/{name.replace('/', '-')}.png", full_page=True)
    assert not faults, "\n".join(sorted(faults))
    for name, screen in screens():
        operations = {f"{name}_operate/{one.name}" for one in getattr(screen, "operations", ())}
        assert {f"{name}_changelist", *operations} <= site.pages.keys()


@contextmanager
def undone_after(site):
    """Undo what the browser saves in the block. A failure is kept, so that one run finds them all."""
    with ExitStack() as stack:
        with site.turn:
            stack.enter_context(undone())
        try:
            yield
        except AssertionError as failure:
            site.failures.append(str(failure)[:500])
        finally:
            with site.turn:
                stack.close()


def saved(site):
    with site.turn:
        return everything()


def enter(page, entries):
    for name, value in entries.items():
        field = page.locator(f"#content [name='{name}']").last
        kind = field.evaluate("one => one.type")
        if kind == "file":
            field.set_input_files(value)
        elif kind == "checkbox":
            field.evaluate("one => one.click()")
        elif kind == "select-one":
            last = field.locator("option").count() - 1
            field.select_option(**{"index": last} if value is True else {"label": value}, force=True)
        else:
            field.fill(value)
    if page.locator("[name=resolution]").count():
        page.locator("[name=resolution]").last.check()


def send(page, button):
    """Press it, and return a function that sends the very same form again, as a reload would."""
    fields = button.evaluate("one => [...new FormData(one.form, one)].filter(([, value]) => !value.name)")
    has_file = page.evaluate("[...document.querySelectorAll('[type=file]')].some(one => one.files.length)")
    with page.expect_navigation() as navigation:
        button.click()
    sent = navigation.value.request.redirected_from or navigation.value.request
    if has_file:  # Chromium does not tell such a request's body
        body = {"data": fields, "files": {"file": (FILE["name"], FILE["buffer"])}}
    else:
        body = {"data": sent.post_data_buffer, "headers": {"Content-Type": sent.headers["content-type"]}}
    cookies = {one["name"]: one["value"] for one in page.context.cookies()}
    return navigation.value, lambda: requests.post(sent.url, cookies=cookies, timeout=60, **body)


def main_button(page):
    buttons = "[name=_save], :is(#content form[method=post]:not(#changelist-form)) :is(button, [type=submit])"
    save = page.locator("[name=_save]")
    return save if save.count() else page.locator(buttons).last


def goes_through(site, name, button):
    """Send a form and its confirmations until something is saved. Sent again, it saves nothing more."""
    page, before = site.page, saved(site)
    for _ in range(3):
        answer, again = send(page, button)
        assert answer.status == 200, name
        if (after := saved(site)) != before:
            break
        confirms = page.locator(f"[name={CONFIRMED}]")
        assert confirms.count() or not page.locator(".errorlist").count(), (name, page.inner_text("#main"))
        assert page.locator(MAIN_FORM).count(), (name, page.inner_text("#main"))
        confirms.evaluate_all("all => all.forEach(one => one.click())")
        button = main_button(page)
    assert after != before, (name, page.inner_text("#main"))
    assert "This form was sent twice" in again().text, name
    assert saved(site) == after, name


def test_every_form_is_done_once_and_its_stale_twin_undoes_nothing(site):
    page, twin, done = site.page, site.page.context.new_page(), set()
    for name, urls in site.pages.items():
        page.goto(url := site.url + urls[0] + QUERIES.get(name, ""))
        if name in NOT_BIDES or not page.locator(MAIN_FORM).count() or not main_button(page).count():
            continue
        edits = (
            name in ENTRIES and name.endswith(("_change", "_changelist", "/edit")) and "password" not in name
        )
        with undone_after(site):
            if edits:
                twin.goto(url)
            enter(page, ENTRIES.get(name, {}))
            goes_through(site, name, main_button(page))
            if edits:
                after = saved(site)
                assert send(twin, main_button(twin))[0].status == 409, name
                assert "What has changed" in twin.inner_text("#content") and saved(site) == after, name
        done.add(name)
    assert not site.failures, "\n".join(site.failures)
    assert ENTRIES.keys() <= done


def test_every_bulk_action_is_done_once(site):
    page, tried = site.page, set()
    for name, screen in screens():
        url = site.url + site.pages[f"{name}_changelist"][0]
        page.goto(url)
        offered = page.eval_on_selector_all("[name=action] option", "all => all.map(one => one.value)")
        for action in filter(None, offered):
            page.goto(url)
            boxes = page.locator("[name=_selected_action]")
            for box in boxes.all()[-1:] if action == "delete_selected" else boxes.all():
                box.evaluate("one => one.click()")
            page.select_option("[name=action]", action)
            if action == "export_selected":
                with page.expect_download() as download:
                    page.click("[name=index]")
                assert "example.com" in download.value.path().read_text()
            else:
                with undone_after(site):
                    goes_through(site, f"{name} {action}", page.locator("[name=index]"))
            tried.add((name, action))
        declared = {getattr(one, "__name__", one) for one in screen.actions or ()}
        assert {(name, action) for action in declared} <= tried
    assert not site.failures, "\n".join(site.failures)
