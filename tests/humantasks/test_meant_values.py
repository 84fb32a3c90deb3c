"""What the flow gets is what the person meant."""

from decimal import Decimal
from typing import Literal

import pytest
from django.utils import translation
from pydantic import BaseModel, Field

import bide
from humantasks.exports.decisions import decisions
from humantasks.exports.periods import parse_period
from humantasks.forms.numbers import read_number
from tests.humantasks.helpers import YES, route
from tests.support.api import Api, person, signed_in
from tests.support.flows import as_flow


class Slip(BaseModel):
    base: Decimal = Field(json_schema_extra={"currency": "EUR"})
    bonus: Decimal = Decimal(500)
    plan: Literal["monthly", "yearly"] = "monthly"
    note: str = "standard"


class Check(BaseModel):
    passed: bool

    def __bool__(self):
        return self.passed


@pytest.fixture
def send(db, flows):
    browser = signed_in(person("ann", groups=["finance"]))

    def send(run, **typed):
        whole = {"base": "3000", "bonus": "50", "plan": "monthly", "note": ""} | typed
        page = browser.post(f"/inbox/{run.task.id}/", YES | {f"values.{k}": v for k, v in whole.items()})
        flows.settle()
        return page

    return send


@pytest.mark.parametrize("outcome", ["approved", "rejected"])
@pytest.mark.parametrize("wrap", [lambda one: one, lambda one: [one], lambda one: {1: (one,)}])
def test_an_answer_keeps_its_truth_through_a_child_with_no_annotation(flows, outcome, wrap):
    inner = bide.flow(name="inner")(lambda: wrap(bide.ask("Pay?", "group:finance")))
    middle = bide.flow(name="middle")(lambda: bide.child(inner))

    def body():
        got = bide.child(middle)
        got = got.get("1", got) if isinstance(got, dict) else got
        answer = got[0] if isinstance(got, list) else got
        return [bool(answer), answer["outcome"]]

    run = flows.start(as_flow(body))
    flows.answer(run.task, outcome)
    assert run.result == [outcome == "approved", outcome]


def test_any_false_model_stays_false(flows):
    check = bide.step(name="check")(lambda passed: Check(passed=passed))
    assert flows.start(as_flow(lambda: [bool(check(False)), bool(check(True))])).result == [False, True]


@pytest.mark.parametrize(
    "options", [{"form": Slip}, {"outcomes": {"approved": Slip(base=1, bonus=50, note="")}}]
)
def test_an_emptied_box_does_not_bring_back_a_default(asking, send, options):
    run = asking(**options)
    for name in ("bonus", "plan"):
        page = send(run, **{name: ""})
        assert (page.status_code, "Fill this in." in page.text) == (422, True)
    send(run)
    assert asking.answers[0].values == Slip(base=3000, bonus=50, note="")


@pytest.mark.parametrize("typed", ["$100", "£100", "₹100", "100 ¢", "100 USD", "₺100", "€ 100 $"])
def test_an_amount_in_another_currency_is_refused(asking, send, typed):
    assert send(asking(form=Slip), base=typed).status_code == 422


@pytest.mark.parametrize("typed", ["€100", "100 €", "100 EUR", "eur 100"])
def test_an_amount_may_name_its_own_currency(asking, send, typed):
    send(asking(form=Slip), base=typed)
    assert asking.answers[0].values.base == 100


@pytest.mark.parametrize(("second", "warnings"), [("100", []), ("100.00", []), ("1000", ["votes_differ"])])
def test_a_quorum_that_disagrees_on_its_values_warns(asking, flows, recwarn, second, warnings):
    run = asking(form=Slip, quorum=2)
    for name, base in (("ann", "100"), ("bob", second)):
        flows.approve(run.task, by=name, values={"base": base})
    assert [one.kind for one in run.warnings] == warnings


def test_the_export_says_who_was_asked_at_the_time_and_who_asked_before_a_fork(asking, flows):
    ann, olga = Api(person("ann", groups=["finance"])), Api(person("olga", role="admin"))
    run = asking(quorum=2, by=person("rita"))
    ann.post(route(task := run.task, "complete"), YES)
    assert olga.post(route(task, "reassign"), {"to": "user:olga"}).status_code == 200
    olga.post(route(task, "complete"), YES)
    flows.settle()
    olga.post(f"/runs/{run.id}/fork", {"call": task.wait_id})
    flows.settle()
    assert [one.to for one in decisions("default", parse_period("2000", None, None))] == [
        ["group:finance"],
        ["user:olga"],
    ]
    assert [one["asked_by"] for one in olga.get("/human-tasks").json()["items"]] == ["rita", "rita"]


@pytest.mark.parametrize(("language", "typed"), [("de", "12,500"), ("de", "1,000"), ("en", "2.500")])
def test_a_whole_number_with_the_readers_decimal_mark_is_asked_about(language, typed):
    with (
        translation.override(language),
        pytest.raises(ValueError, match=typed.replace(",", "").replace(".", "")),
    ):
        read_number(typed, "integer")


def test_an_answer_that_comes_too_late_keeps_its_fields_but_no_secret(asking, flows):
    secret = {"type": "string", "writeOnly": True}
    task = asking(form={"properties": {"reason": {"type": "string"}, "pin": secret}}).task
    browser = signed_in(person("ann", groups=["finance"]))
    flows.approve(task)
    page = browser.post(
        f"/inbox/{task.id}/", YES | {"values.reason": "No PO", "values.pin": "4711x", "comment": ""}
    )
    assert "Reason: No PO" in page.text and "4711x" not in page.text
