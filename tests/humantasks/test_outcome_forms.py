"""Each outcome's form on the page, and what a form says when it refuses."""

import re
from datetime import datetime, time
from decimal import Decimal

import pytest
from django.test import Client
from django.utils import translation
from pydantic import BaseModel, Field, SecretStr, field_validator
from structlog.testing import capture_logs

from humantasks.forms import numbers
from humantasks.models import Draft, Vote
from recovery.values import shown
from tests.humantasks.helpers import YES, link_in, route
from tests.support.api import person, signed_in


class Booking(BaseModel):
    account: str
    note: str = ""


class Reason(BaseModel):
    reason: str


class Handover(BaseModel):
    note: str
    token: SecretStr | None = None


class Line(BaseModel):
    text: str


class Lines(BaseModel):
    lines: list[Line] = Field(min_length=1)


class Coded(BaseModel):
    code: str

    @field_validator("code")
    @classmethod
    def known(cls, code):
        return {"a": "a"}[code]


OUTCOMES = {"approved": Booking, "send_back": Reason, "hand_over": Handover, "rejected": None}
PAGE = {"sheet": ""}


@pytest.fixture
def ann(db):
    return signed_in(person("ann", groups=["finance"]))


@pytest.mark.parametrize(
    ("posted", "values"),
    [
        ({"outcome": "send_back", "values.reason": "No VAT"}, Reason(reason="No VAT")),
        ({"outcome": "hand_over", "values.note": "yours"}, Handover(note="yours")),
        (
            PAGE | {"outcome": "hand_over", "values.note": "a", "values-hand_over.note": "b"},
            Handover(note="b"),
        ),
        (PAGE | {"outcome": "rejected"}, {}),
    ],
)
def test_an_outcome_takes_its_own_fields(asking, flows, ann, posted, values):
    assert ann.post(f"/inbox/{asking(outcomes=OUTCOMES).task.id}/", posted).status_code == 302
    flows.settle()
    assert (asking.answers[0].outcome, asking.answers[0].values) == (posted["outcome"], values)


def test_approving_with_another_form_filled_in_must_be_confirmed(asking, ann):
    run = asking(outcomes=OUTCOMES)
    page, typed = f"/inbox/{run.task.id}/", PAGE | YES | {"values.account": "1", "values.reason": "No VAT"}
    asked = ann.post(page, typed).text
    assert run.task.is_open
    assert all(text in asked for text in ("You filled in “Send back”", "No VAT", 'name="confirmed"'))
    assert ann.post(page, typed | {"confirmed": "approved"}).status_code == 302


def test_an_outsider_sends_back_and_is_told_what_was_left_out(asking, mailoutbox):
    asking(to="a@example.com", outcomes=OUTCOMES)
    link = link_in(mailoutbox[0])
    assert "autofocus>\n  <legend>Send back" in Client().get(f"{link}?outcome=send_back").text
    typed = PAGE | {"outcome": "send_back", "values.account": "1", "values.reason": "No VAT"}
    done = Client().post(link, typed).text
    assert all(text in done for text in ("“Send back” by a@example.com", "No VAT", "“Approve” was not part"))


def test_a_draft_keeps_every_form_and_no_secret(asking, ann):
    page = f"/inbox/{asking(outcomes=OUTCOMES).task.id}/"
    typed = {"values.note": "one", "values.reason": "two", "values-hand_over.note": "three"}
    ann.post(f"{page}draft/", PAGE | typed | {"values-hand_over.token": "hush"})
    drawn = ann.get(page).text
    assert all(f'value="{text}" id="{name}"' in drawn for name, text in typed.items())
    assert "hush" not in Draft.objects.get().content


@pytest.mark.parametrize(
    ("typed", "mistakes"),
    [
        ({"values.lines#": ""}, {"values.lines.0.text": "Fill this in."}),
        ({}, {"values.lines": "It needs at least 1 entry."}),
    ],
)
def test_an_empty_list_keeps_its_fields(asking, ann, typed, mistakes):
    refused = ann.post(f"/inbox/{asking(form=Lines).task.id}/", YES | typed)
    assert {field.name: field.error for field in refused.context["mistakes"]} == mistakes
    assert 'name="values.lines.0.text"' in refused.text


def test_a_validator_that_breaks_is_logged_and_leaves_the_task_open(asking, api):
    ann, run = api("ann", groups=["finance"]), asking(form=Coded)
    with capture_logs() as logs:
        on_page = signed_in(ann.user).post(f"/inbox/{run.task.id}/", YES | {"values.code": "b"})
        by_api = ann.post(route(run.task, "complete"), YES | {"values": {"code": "b"}})
    for refused in (on_page, by_api):
        assert (refused.status_code, "own check failed" in refused.text) == (422, True)
    assert run.task.is_open
    assert "KeyError" in str(logs)


@pytest.mark.parametrize("control", ["money", "number"])
@pytest.mark.parametrize("number", ["1.234", "1234.5", "-12.000", "0.125", "1E-7", "1000"])
def test_a_number_drawn_in_one_language_is_read_rightly_in_any(control, number):
    for drawn_in, read_in in (("en", "de"), ("de", "en"), ("de", "de"), ("en", "en")):
        with translation.override(drawn_in):
            text = numbers.as_typed(number, control)
        with translation.override(read_in):
            assert numbers.read_number(text, control) == Decimal(number)


def test_a_german_reader_has_a_decimal_comma():
    with translation.override("de"):
        assert numbers.as_shown("1234.50", is_money=True) == "1.234,50"
        assert numbers.read_number("1,234", "number") == Decimal("1.234")
        with pytest.raises(ValueError, match=r"1234 .* 1,2340"):
            numbers.read_number("1.234", "number")


def test_json_that_is_nested_too_deeply_is_refused(asking, ann):
    page = f"/inbox/{asking(form={'properties': {'any': {}}}).task.id}/"
    assert "nested too deeply" in ann.post(page, YES | {"values.any": "[" * 800 + "]" * 800}).text


class Delivery(BaseModel):
    at: datetime | None = None
    gate_opens: time | None = None


@pytest.mark.parametrize(
    ("given", "types"),
    [
        (Delivery(at="2040-01-01T09:00:00+01:00", gate_opens="08:00:00Z"), ["text", "text"]),
        (Delivery(at="2040-01-01T09:00:00.123456Z", gate_opens="08:00:00.123456"), ["text", "text"]),
        (Delivery(gate_opens="08:00:00"), ["datetime-local", "time"]),
    ],
)
def test_a_time_that_a_picker_would_drop_is_drawn_as_text_and_comes_back(asking, ann, given, types):
    path = f"/inbox/{asking(outcomes={'resubmit': given}).task.id}/"
    boxes = re.findall(r'<input type="([\w-]+)" value="([^"]*)" id="(values\.\w+)"', ann.get(path).text)
    assert [kind for kind, _, _ in boxes] == types
    ann.post(path, {"outcome": "resubmit", **{name: value for _, value, name in boxes}})
    assert Delivery(**shown(Vote.objects.get().answer)["values"]) == given


def test_text_with_a_line_break_opens_in_a_box_that_keeps_it(asking, ann):
    task = asking(outcomes={"resubmit": Reason(reason="Flat 1\n2 High Street")}).task
    assert re.search(r"<textarea[^>]*>Flat 1\n2 High Street<", ann.get(f"/inbox/{task.id}/").text)
