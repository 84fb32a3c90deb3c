from datetime import date
from decimal import Decimal
from typing import Literal

import pytest
from hypothesis import given, strategies
from pydantic import BaseModel, Field, FutureDate, field_validator, model_validator

import bide
from humantasks.forms import validation
from humantasks.forms.numbers import read_number
from humantasks.models import Task
from humantasks.templatetags.bide_tasks import markdown
from recovery.errors import Invalid
from tests.humantasks.helpers import NO, YES, route
from tests.support.api import person, signed_in
from tests.support.flows import as_flow


class Line(BaseModel):
    text: str
    amount: Decimal = Field(gt=0, decimal_places=2)


class Address(BaseModel):
    city: str


class Order(BaseModel):
    lines: list[Line] = Field(min_length=1)
    needed: FutureDate
    count: int = 1
    speed: Literal["slow", "fast"]
    tags: list[Literal["it", "hr"]] = []
    gift: bool = False
    insured: bool | None = None
    ship_to: Address | None = None

    @model_validator(mode="after")
    def within_budget(self):
        if sum(line.amount for line in self.lines) > 5000:
            raise ValueError("That is over the budget.")
        return self


class Options(BaseModel):
    renew: bool = True


class Contract(BaseModel):
    net: Decimal
    options: Options = Field(default_factory=Options)

    @field_validator("net")
    @classmethod
    def less_discount(cls, net):
        return net - 10


SCHEMA = {
    "type": "object",
    "required": ["price", "day"],
    "properties": {
        "price": {"type": "number", "format": "money", "multipleOf": 0.01, "minimum": 0, "currency": "EUR"},
        "day": {"type": "string", "format": "date"},
        "at": {"type": "string", "format": "date-time"},
        "size": {"oneOf": [{"const": 1, "title": "Small"}, {"const": 2, "title": "Large"}]},
        "ratio": {"type": ["number", "null"]},
        "copies": {"type": "array", "items": {"type": "string", "format": "email"}},
        "note": {"type": "string", "default": "none"},
    },
}
TYPED = YES | {
    "values.lines#": ["", "", ""],
    "values.lines.0.text": " Desk ",
    "values.lines.0.amount": "1.234,50 €",
    "values.lines.2.text": "Lamp",
    "values.lines.2.amount": "19.99",
    "values.needed": "2090-01-31",
    "values.count": "1,000",
    "values.speed": "fast",
    "values.tags": ["it", "hr"],
    "values.gift": "on",
}


@pytest.fixture
def browser(db):
    return signed_in(person("ann", groups=["finance"]))


def mistakes(response):
    return {field.name: field.error for field in response.context["mistakes"]}


def test_a_model_comes_back_typed_from_what_a_person_typed(asking, flows, browser):
    task = asking(form=Order).task
    assert browser.post(f"/inbox/{task.id}/", TYPED).status_code == 302
    flows.settle()
    lines = [Line(text="Desk", amount="1234.50"), Line(text="Lamp", amount="19.99")]
    wanted = Order(
        lines=lines, needed=date(2090, 1, 31), count=1000, speed="fast", tags=["it", "hr"], gift=True
    )
    assert asking.answers[0].values == asking.answers[0].votes[0].values == wanted
    assert '<dt>Lines 1: Amount</dt><dd dir="auto">1234.50</dd>' in browser.get(f"/inbox/{task.id}/").text


def test_errors_stand_beside_their_fields_and_nothing_typed_is_lost(asking, browser):
    run = asking(form=Order)
    wrong = {
        "values.lines.2.amount": "-1",
        "values.count": "<b>many</b>",
        "values.speed": "",
        "comment": "keep me",
    }
    response = browser.post(f"/inbox/{run.task.id}/", TYPED | wrong)
    assert response.status_code == 422
    assert mistakes(response) == {
        "values.lines.1.amount": "It must be more than 0.",
        "values.count": "Enter a whole number.",
        "values.speed": "Fill this in.",
    }
    assert all(text in response.text for text in ("1.234,50 €", "&lt;b&gt;many", "keep me"))
    over = browser.post(f"/inbox/{run.task.id}/", TYPED | {"values.lines.2.amount": "4000"})
    assert mistakes(over) == {"values": "That is over the budget."}
    assert run.task.is_open


def test_a_validator_converts_once_and_a_removed_tick_counts(asking, flows, browser):
    task = asking(form=Contract).task
    assert browser.post(f"/inbox/{task.id}/", YES | {"values.net": "100"}).status_code == 302
    flows.settle()
    values = asking.answers[0].values
    assert (values.net, values.options.renew) == (90, False)


def test_a_half_filled_form_does_not_stop_a_rejection(asking, flows, browser):
    task = asking(form=Order).task
    assert browser.post(f"/inbox/{task.id}/", NO | {"values.count": "x"}).status_code == 302
    flows.settle()
    assert (asking.answers[0].outcome, asking.answers[0].values) == ("rejected", {})


def test_a_json_schema_is_drawn_and_read(asking, flows, browser):
    task = asking(form=SCHEMA).task
    assert "Price (EUR)" in browser.get(f"/inbox/{task.id}/").text
    typed = {"price": "19.99", "day": "2030-02-01", "at": "2030-02-01T09:00", "size": "2", "note": "none"}
    data = YES | {f"values.{name}": text for name, text in typed.items()} | {"zone": "Asia/Tokyo"}
    assert browser.post(f"/inbox/{task.id}/", data).status_code == 302
    flows.settle()
    changed = {"price": Decimal("19.99"), "at": "2030-02-01T09:00:00+09:00", "size": 2, "ratio": None}
    assert asking.answers[0].values == typed | changed


@pytest.mark.parametrize(
    ("values", "field"),
    [
        ({"price": 1.005}, "price"),
        ({"price": "-1"}, "price"),
        ({"price": "NaN"}, "price"),
        ({"price": True}, "price"),
        ({"day": "2030-02-30"}, "day"),
        ({"at": "noon"}, "at"),
        ({"size": 3}, "size"),
        ({"copies": ["a@example.com", "b"]}, "copies.1"),
    ],
)
def test_values_that_do_not_fit_the_schema_are_refused(asking, api, values, field):
    run = asking(form=SCHEMA)
    body = YES | {"values": {"price": 19.99, "day": "2030-02-01"} | values}
    refused = api("ann", groups=["finance"]).post(route(run.task, "complete"), body)
    assert [error["field"] for error in refused.json()["errors"]] == [f"values.{field}"]
    assert run.task.is_open


def test_a_date_that_was_in_the_future_when_given_survives_a_later_replay(flows):
    def body():
        answer = bide.ask("When?", "user:ann", form=Order)
        bide.sleep("30d")
        return f"{answer.values.needed:%Y} {answer.values.lines[0].amount}"

    run, soon = flows.start(as_flow(body)), date.fromordinal(flows.now.toordinal() + 3)
    flows.approve(run.task, values={"lines": [{"text": "x", "amount": 1}], "needed": soon, "speed": "slow"})
    flows.advance("30d")
    assert run.result == f"{soon:%Y} 1"


def test_a_model_that_no_other_process_could_import_is_checked_by_its_schema(asking, flows):
    class Local(BaseModel):
        amount: Decimal = Field(ge=0)

    class Guarded(Order):
        pass

    run = asking(form=Local)
    with pytest.raises(Invalid, match=r"values\.amount"):
        flows.approve(run.task, values={"amount": "-5"})
    flows.approve(run.task, values={"amount": "5.10"})
    assert asking.answers[0].values == Local(amount="5.10")
    assert "top of a module" in asking(form=Guarded).reason


def test_a_schema_that_refers_to_itself_is_drawn(asking, browser):
    children = {name: {"$ref": "#"} for name in "abcdefgh"}
    asking(form={"type": "object", "properties": {"name": {"type": "string"}, **children}})
    assert browser.get(f"/inbox/{Task.objects.get().id}/").text.count("<textarea") < 1000


@pytest.mark.parametrize(
    ("typed", "control", "number"),
    [
        ("1,234.50", "money", "1234.50"),
        ("1.234.567", "money", "1234567"),
        ("1\u202f234,5", "money", "1234.5"),
        ("12'345.60", "money", "12345.60"),
        ("12,34,567.00", "money", "1234567"),
        ("\u2212 $7,5", "money", "-7.5"),
        ("0,125", "money", "0.125"),
        (".5", "number", "0.5"),
        ("1.234", "number", "1.234"),
        ("1,000", "integer", "1000"),
        ("12.000,-", "money", "12000"),
    ],
)
def test_numbers_are_read_as_people_type_them(typed, control, number):
    assert read_number(typed, control) == Decimal(number)


@pytest.mark.parametrize(
    "typed", ["1,234", "1.234", "1,2,3", "1 2", "1e9", "-", "NaN", "9" * 60, "1200¹", "10²", "①"]
)
def test_an_unclear_amount_is_never_guessed(typed):
    with pytest.raises(ValueError, match=r"could mean|Enter a number"):
        read_number(typed, "money")


@given(strategies.decimals(-(10**12), 10**12, places=2), strategies.sampled_from([",.", ".,", " ,", "'."]))
def test_an_amount_in_any_grouping_reads_back(amount, marks):
    assert read_number(f"{amount:,.2f}".translate(str.maketrans(",.", marks)), "money") == amount


def test_details_are_markdown_that_can_run_and_load_nothing():
    html = markdown(
        "**Due** <script>x()</script> [a](javascript:x()) ![b](https://example.com/b) [c](https://example.com)"
    )
    assert "<strong>Due</strong>" in html
    assert '<a href="https://example.com" rel="noopener noreferrer">c</a>' in html
    assert not any(danger in html for danger in ("<script", "<img", 'href="javascript'))


def doubling(keyword):
    """Forty definitions, each of which uses the next twice."""
    definitions = {"40": {"type": "string"}}
    for level in range(40):
        below = {"$ref": f"#/$defs/{level + 1}"}
        twice = [below, below] if keyword == "allOf" else dict.fromkeys("ab", below | {"default": {}})
        definitions[str(level)] = {keyword: twice}
    return {"properties": {"code": {"$ref": "#/$defs/0"}}, "$defs": definitions}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "values"),
    [
        ({"properties": {"code": {"pattern": "^(a+)+$"}}}, {"code": "a" * 60 + "!"}),
        ({"properties": {"code": {}}, "patternProperties": {"^(a+)+$": {}}}, {"a" * 60 + "!": 1}),
        ({"properties": {"code": {"uniqueItems": True}}}, {"code": [{"n": n} for n in range(30_000)]}),
        (doubling("allOf"), {"code": "a"}),
        (doubling("properties"), {"code": {}}),
    ],
    ids=["pattern", "names", "unique", "references", "defaults"],
)
def test_a_schema_that_is_slow_to_check_refuses_the_answer(asking, api, monkeypatch, form, values):
    monkeypatch.setattr(validation, "CPU_SECONDS", 0.3)
    run = asking(form=form)
    refused = api("ann", groups=["finance"]).post(route(run.task, "complete"), YES | {"values": values})
    assert (refused.status_code, "took over 0.3 s" in refused.text, run.task.is_open) == (422, True, True)


def test_a_pattern_may_look_ahead_and_its_errors_stand_beside_their_fields(asking, flows, browser):
    code = {"type": "string", "pattern": "^(?!X)[A-ZÉ]+$"}
    task = asking(form=SCHEMA | {"properties": SCHEMA["properties"] | {"code": code}}).task
    typed = YES | {"values.price": "19.99", "values.day": "2030-01-31", "values.code": "ÉX"}
    wrong = browser.post(f"/inbox/{task.id}/", typed | {"values.code": "XÉ", "values.day": ""})
    assert mistakes(wrong) == {
        "values.day": "Fill this in.",
        "values.code": "It must match the pattern ^(?!X)[A-ZÉ]+$.",
    }
    assert browser.post(f"/inbox/{task.id}/", typed).status_code == 302
    flows.settle()
    values = asking.answers[0].values
    assert (values["price"], values["code"]) == (Decimal("19.99"), "ÉX")
