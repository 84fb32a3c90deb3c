import re
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated

import pytest
from django.contrib.auth.models import Group
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, SecretStr, field_validator

import bide
from humantasks.forms.wording import worded
from humantasks.models import Request
from humantasks.requests.checks import check_start_forms
from recovery.models import Membership, Run, Workspace
from tests.humantasks.requests.helpers import Requester, words
from tests.support.api import signed_in
from tests.support.browser import PASSWORD
from tests.support.races import at_once


class Centre(Enum):
    SALES = "sales"
    LAB = "lab"


class Line(BaseModel, strict=True):
    text: str
    net: Decimal

    @field_validator("text")
    @classmethod
    def marked(cls, text):
        return {"boom": {}}.get(text, {"key": f"{text}!"})["key"]


def test_the_list_has_what_this_person_may_request(ana, expense):
    bide.flow(name="pay_rise", requesters=["user:bob", "ANA@example.com"])(lambda: None)
    bide.flow(name="board_only", requesters="group:board")(lambda: None)
    bide.flow(name="no_form")(lambda: None)
    text = words(ana.client.get("/inbox/new/"))
    assert "Expense claim Get back what you paid. Pay rise" in text
    assert "Board only" not in text and "No form" not in text
    assert ana.client.get("/inbox/new/no_form/").status_code == 404
    assert ana.send("pay_rise").row.started_by == ana.user


@pytest.mark.parametrize("loss", ["group", "auditor", "viewer"])
def test_authority_is_checked_when_the_form_is_posted(ana, expense, loss):
    form = ana.open("expense")
    if loss == "group":
        Group.objects.get(name="staff").delete()
    else:
        Membership.objects.update(role=loss)
    assert ana.post("expense", form=form).status_code == 403
    assert not Run.objects.exists()


def test_a_member_of_several_workspaces_chooses_one_of_them(ana, expense):
    for name, role in (("east", "member"), ("west", "auditor")):
        Membership.objects.create(user=ana.user, workspace=Workspace.objects.create(name=name), role=role)
    for form in ({"after": "0"}, {"workspace": "west"}):
        refused = ana.post("expense", {"purpose": "Hotel"}, form)
        assert "Choose one of your workspaces" in words(refused) and b'value="Hotel"' in refused.content
    ana.post("expense", form={"workspace": "east"})
    assert Run.objects.get().workspace_id == "east"


def test_the_flow_gets_what_was_typed_with_each_validator_applied_once(ana, flows):
    got = []

    @bide.flow(requesters="group:staff")
    def invoice(
        amount: Annotated[Decimal, Field(title="Gross amount", gt=0)],
        cents: Annotated[int, AfterValidator(lambda euros: euros * 100)],
        code: Annotated[int, BeforeValidator(lambda text: int(str(text)[::-1]))],
        day: date,
        lines: list[Line],
        centre: Centre,
        note: str | None,
        pin: SecretStr,
        json,
        copies: int = Field(2, ge=1),
        urgent: bool = True,
        place: str = "Bonn",
    ):
        got.append([amount, cents, code, day, lines, centre, note, pin.get_secret_value(), json, copies])
        got.append([urgent, place])

    assert "Gross amount" in words(ana.client.get("/inbox/new/invoice/"))
    typed = {"amount": "12345678901234567.10", "cents": "3", "code": "12", "day": "2027-03-01", "json": "{"}
    typed |= {"lines#": "", "lines.0.text": "Ink", "lines.0.net": "0.10", "centre": "lab", "pin": "hunter2"}
    run = ana.send("invoice", typed | {"place": "Köln"})
    flows.settle()
    lines = [Line(text="Ink", net=Decimal("0.10"))]
    assert got == [
        [Decimal(typed["amount"]), 300, 21, date(2027, 3, 1), lines, Centre.LAB, None, "hunter2", "{", 2],
        [False, "Köln"],
    ]
    assert str(got[0][0]) == typed["amount"]
    assert "Pin **********" in ana.reads(run)
    assert "hunter2" not in Request.objects.get().values + run.row.input


def test_a_lone_model_has_no_frame_and_its_errors_are_beside_its_fields(ana, flows):
    @bide.flow(requesters="group:staff")
    def book(line: Line):
        return f"{line.text} {line.net}"

    assert b"<fieldset" not in ana.client.get("/inbox/new/book/").content
    refused = ana.post("book", {"text": "Ink"})
    assert refused.status_code == 422 and "Net: Fill this in." in words(refused)
    run = ana.send("book", {"text": "Ink", "net": "1.50"})
    flows.settle()
    assert run.result == "Ink! 1.50"


def test_a_validator_that_raises_anything_gives_a_message(ana):
    @bide.flow(requesters="group:staff")
    def book(line: Line): ...

    refused = ana.post("book", {"text": "boom", "net": "1"})
    assert refused.status_code == 422 and "not sent" in words(refused) and b'value="boom"' in refused.content
    assert not Run.objects.exists()


def test_an_unreadable_optional_value_is_not_replaced_by_its_default(ana, expense):
    assert ana.post("expense", {"amount": "lots"}).status_code == 422
    assert not Run.objects.exists()


def test_too_much_text_is_refused_in_plain_words(ana, expense):
    refused = ana.post("expense", {"purpose": "x" * 1_100_000})
    assert refused.status_code == 422 and worded("too_large") in words(refused)
    assert not Run.objects.exists()


def test_adding_an_entry_sends_nothing(ana):
    @bide.flow(requesters="group:staff")
    def order(items: list[str]): ...

    drawn = ana.post("order", {"items#": "", "items.0": "Ink"}, {"add": "values.items"})
    assert b'name="values.items.1"' in drawn.content and not Run.objects.exists()


def test_two_tabs_and_a_repeat_start_one_run_but_a_new_form_starts_another(ana, expense, flows):
    first, second = ana.open("expense"), ana.open("expense")
    place = ana.post("expense", form=first)["Location"]
    flows.settle()
    for form in (first, second):
        again = ana.post("expense", form=form, follow=True)
        assert again.redirect_chain == [(place, 302)] and "already sent" in words(again)
    assert Run.objects.count() == 1
    ana.send("expense")
    Requester("bob").post("expense", form=first)
    assert Run.objects.count() == 3


def test_a_changed_value_is_another_request_and_says_so(ana, expense):
    form = ana.open("expense")
    ana.post("expense", {"amount": "10"}, form)
    assert "still stands" in words(ana.post("expense", {"amount": "11"}, form, follow=True))
    assert Run.objects.count() == 2


def test_submitting_on_several_connections_at_once_starts_one_run(ana, expense, transactional_db):
    form, clients = ana.open("expense"), [signed_in(ana.user) for _ in range(6)]
    answers = at_once(*(lambda client=client: client.post("/inbox/new/expense/", form) for client in clients))
    assert len({answer["Location"] for answer in answers}) == Run.objects.count() == 1


def test_uploads_reach_the_flow_and_their_requester_and_are_known_again_by_content(ana, flows):
    @bide.flow(requesters="group:staff")
    def invoice(scan: bide.File, stamp: bytes):
        return f"{scan.name} {stamp.hex()}"

    def post(content):
        files = {"scan": SimpleUploadedFile("a.pdf", content), "stamp": SimpleUploadedFile("s", b"\xff\0")}
        return ana.post("invoice", files, form)["Location"]

    form = ana.open("invoice")
    first, repeat, other = post(b"one"), post(b"one"), post(b"two")
    flows.advance("2d")  # what nothing keeps is removed by then
    assert first == repeat != other and "a.pdf ff00" in ana.reads()
    links = re.findall(r'href="(/inbox/requests/[^"]+/files/[^"]+)"', ana.client.get(first).content.decode())
    assert [ana.client.get(link).getvalue() for link in links] == [b"one", b"\xff\0"]
    assert Requester("bob").client.get(links[0]).status_code == 404
    assert ana.client.get(links[0].replace(first, other)).status_code == 404


def test_only_a_requester_stores_a_file_ahead_of_the_form(ana, expense):
    def upload(client, workspace="default"):
        return client.post(
            f"/inbox/uploads/{workspace}/", {"file": SimpleUploadedFile("a", b"1")}
        ).status_code

    Workspace.objects.create(name="east")
    assert upload(ana.client) == 201
    assert upload(ana.client, "east") == upload(Client()) == upload(Requester("bob", groups=[]).client) == 404


@pytest.mark.parametrize("is_back_in", [False, True])
def test_signing_out_in_another_tab_sends_nothing_and_keeps_the_input(ana, is_back_in):
    @bide.flow(requesters="group:staff")
    def invoice(supplier: str, scan: bide.File): ...

    def sign_in():
        browser.get("/inbox/login/")
        token = {"csrfmiddlewaretoken": browser.cookies["csrftoken"].value}
        browser.post("/inbox/login/", {"username": "ana", "password": PASSWORD, **token})

    def hidden(page):
        return dict(re.findall(r'<input type="hidden" name="([^"]+)" value="(.+?)"', page.content.decode()))

    browser, address = Client(enforce_csrf_checks=True), "/inbox/new/invoice/"
    sign_in()
    form = hidden(browser.get(address)) | {"values.supplier": "Acme"}
    form["values.scan"] = SimpleUploadedFile("a.pdf", b"1")
    browser.post("/inbox/logout/", {"csrfmiddlewaretoken": form["csrfmiddlewaretoken"]})
    if is_back_in:
        sign_in()
    assert browser.post(address, form).status_code == 302
    if not is_back_in:
        sign_in()
    page = browser.get(address)
    assert b'value="Acme"' in page.content and "add it again" in words(page) and not Run.objects.exists()
    assert "no-store" in page["Cache-Control"]

    again = hidden(page) | {"values.supplier": "Acme", "values.scan": SimpleUploadedFile("a.pdf", b"1")}
    assert browser.post(address, {"values.supplier": "Acme"}).status_code == 403  # no CSRF token
    assert browser.post(address, again).status_code == 302 and Run.objects.count() == 1


def test_the_check_names_a_flow_that_cannot_be_requested(ana):
    @bide.flow(requesters="group:staff")
    def unknown(what: "Missing"): ...  # noqa: F821

    @bide.flow(requesters="group:staff")
    def loose(extra: dict): ...

    bide.flow(name="typo", requesters="staff")(lambda: None)
    found = {one.msg.split("flow ")[1].split()[0]: one for one in check_start_forms()}
    assert {name: one.id for name, one in found.items()} == {
        "unknown": "bide.E020",
        "loose": "bide.W020",
        "typo": "bide.E020",
    }
    assert "Missing" in found["unknown"].msg and "requesters: 'staff'" in found["typo"].msg
    assert "Typo" not in words(ana.client.get("/inbox/new/"))
