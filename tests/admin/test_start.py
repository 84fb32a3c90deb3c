import io
from collections.abc import Callable
from datetime import date
from decimal import Decimal

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.db import connections
from pydantic import BaseModel, Field

import bide
from bide.testing import Started
from recovery.models import Run
from tests.admin.tour import serving
from tests.observe.helpers import words
from tests.support.browser import launch_chromium, sign_in
from tests.support.flows import as_flow
from tests.support.forms import Page

START = "/admin/recovery/run/add/"


class Line(BaseModel):
    item: str
    amount: Decimal = Field(gt=0)


class Claim(BaseModel):
    day: date
    lines: list[Line]


@pytest.fixture
def expense(flows):
    @bide.flow
    def expense(claim: Claim, receipt: bide.File, extra, currency: str = "EUR", copies=2) -> list[str]:
        given = [claim.day, *(line.amount for line in claim.lines), receipt.name, currency]
        return [*map(str, given), repr(extra), repr(copies)]


def result_of_the_run(flows):
    flows.settle()
    return Started(Run.objects.get().id).result


def test_a_flows_own_form_takes_files_nested_models_untyped_values_and_defaults(root, flows, expense):
    page = Page(root, f"{START}?flow=expense")
    typed = {"values.claim.day": "2026-03-01", "values.claim.lines.0.item": "Taxi", "values.extra": "[1, 2]"}
    typed |= {"values.claim.lines.0.amount": "120.10", "values.receipt": SimpleUploadedFile("r.txt", b"x")}
    page = page.then(**typed, add="values.claim.lines", labels="customer=acme, region=eu", priority="5")
    page = page.then(**{"values.claim.lines.1.item": "Tip", "values.claim.lines.1.amount": "0"})
    assert "No run was started" in page.response.text
    assert not Run.objects.exists()

    page.submit(**{"values.claim.lines.1.amount": "2.50"})
    assert result_of_the_run(flows) == ["2026-03-01", "120.10", "2.50", "r.txt", "EUR", "[1, 2]", "2"]
    assert Run.objects.values_list("labels", "priority").get() == ({"customer": "acme", "region": "eu"}, 5)


@pytest.mark.parametrize(("field", "said"), [("labels", "name=value"), ("priority", "whole number")])
def test_a_bad_option_starts_nothing_and_keeps_the_input(root, flows, field, said):
    as_flow(lambda order: order)
    page = Page(root, f"{START}?flow=f").then(**{field: "5000", "values.order": "A-17"})
    assert said in page.response.text
    assert page.fields["values.order"] == ["A-17"]
    assert not Run.objects.exists()


def test_a_signature_that_no_form_can_draw_takes_json(root, flows):
    @bide.flow
    def odd(n: int, then: Callable[[], int] | None = None) -> int:
        return n

    @bide.flow
    def loose(**given) -> dict:
        return given

    page = Page(root, f"{START}?flow=odd")
    assert "No form can be drawn" in page.response.text
    assert page.fields["input"] == ["{}"]
    assert "?flow=loose&amp;json=1" in root.get(f"{START}?flow=loose").text
    Page(root, f"{START}?flow=loose&json=1").submit(input='{"a": 1}')
    assert result_of_the_run(flows) == {"a": 1}


def test_an_unknown_flow_is_named(root, expense):
    assert "did you mean expense?" in root.get(f"{START}?flow=expnse").text


def test_a_double_click_starts_one_run(root, flows):
    as_flow(lambda: None)
    page = Page(root, f"{START}?flow=f")
    assert page.submit(follow=False).url == page.submit(follow=False).url
    assert Run.objects.count() == 1


def test_a_used_key_is_said_with_the_arguments_that_differ(root, flows):
    flows.start(as_flow(lambda order, copies=2: None), {"order": "A-17"}, key="k")
    same = words(Page(root, f"{START}?flow=f").submit(**{"values.order": "A-17"}, key="k"))
    assert "No run was started" in same
    assert "It has the same input" in same
    other = words(Page(root, f"{START}?flow=f").submit(**{"values.order": "B-2"}, key="k", priority="3"))
    assert "in order, and was not used. Your priority was not used." in other

    out = io.StringIO()
    call_command("runs", "start", "f", '{"order": "A-17", "copies": 3}', "--key", "k", stdout=out)
    assert "Your input differs from this run's in copies, and was not used." in out.getvalue()
    assert Run.objects.count() == 1


@pytest.mark.slow
def test_what_was_typed_is_not_dropped_unasked(root, flows, expense):
    as_flow(lambda order: order)
    own, asked = connections["default"], []
    with serving() as (url, _), launch_chromium() as chromium:
        connections["default"] = own  # under an event loop, Django would open another
        page = chromium.new_page()
        page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
        page.goto(f"{url}{START}?flow=f")
        sign_in(page, "root")
        with page.expect_navigation():
            page.click("#other-way")
        page.fill("[name=key]", "k")
        page.click("#other-way")
        page.select_option("#chosen-flow", "expense")
        page.click("text=Open its form")
        assert len(asked) == 2
        assert (page.input_value("[name=key]"), page.input_value("#chosen-flow")) == ("k", "f")
        assert page.is_visible("[name=key]")
