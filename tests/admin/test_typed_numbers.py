"""120.10 stays 120.10, wherever a person types it."""

import io
from decimal import Decimal
from typing import Any

import pytest
from django.core.management import call_command

import bide
from engagement.admin.rules import _render
from engagement.models import Rule
from recovery.admin.pages import outline, page_url
from recovery.models import Run, Schedule
from recovery.values import JSON, parse_json
from tests.observe.helpers import words
from tests.support.flows import as_flow
from tests.support.forms import Page


def resolving(root, flows, returns):
    def pay():
        raise OSError

    pay.__annotations__["return"] = returns
    effect = bide.effect(pay)
    run = flows.start(as_flow(lambda: repr(effect())))
    return run, Page(root, page_url(run.row.actions.get()).replace("change", "do/resolve"))


@pytest.mark.parametrize(
    ("returns", "typed", "expected"),
    [
        (str, "120.10", "120.10"),
        (str | None, "1e5", "1e5"),
        (Decimal, "120.10", Decimal("120.10")),
        (dict[str, Decimal], '{"paid": 120.10}', {"paid": Decimal("120.10")}),
        (float, "120.10", 120.1),
        (Any, '"120.10"', "120.10"),
        (Any, '{"paid": 120.10}', {"paid": 120.1}),
    ],
)
def test_an_effects_result(root, flows, returns, typed, expected):
    run, page = resolving(root, flows, returns)
    page.submit(resolution="happened", result=typed)
    flows.settle()
    assert run.result == repr(expected)
    assert typed.strip('{"paid: }') in run.row.calls.get().result


@pytest.mark.parametrize(("typed", "said"), [("120.10", "with the quotes"), ('{"paid": 1', "not JSON")])
def test_a_result_that_can_be_read_two_ways_is_asked_about(root, flows, typed, said):
    run, page = resolving(root, flows, Any)
    assert said in page.submit(resolution="happened", result=typed).text
    assert run.status == "blocked"


def test_a_runs_input_is_shown_as_it_was_typed(root, flows):
    as_flow(lambda amount: amount)
    out = io.StringIO()
    call_command("runs", "start", "f", '{"amount": [120.10, 0.5]}', stdout=out)
    assert "[120.10,0.5]" in out.getvalue()
    assert "[120.10, 0.5]" in words(root.get(page_url(Run.objects.get())))
    assert "paid: 120.10" in outline('{"paid": 120.10}')


def test_a_schedule_that_is_opened_and_saved_keeps_its_digits(root, flows):
    @bide.flow
    def bill(scheduled_at, exact: Decimal, rough: float, untyped) -> str:
        return str(exact)

    typed = '{"exact": 120.10, "rough": 120.10, "untyped": [120.10]}'
    Page(root, "/admin/recovery/schedule/add/").submit(name="b", flow="bill", every="1h", input=typed)
    Page(root, page_url(Schedule.objects.get())).submit(every="2h")
    assert Page(root, page_url(Schedule.objects.get())).fields["input"][0].count("120.10") == 3
    flows.advance("121m")
    assert Run.objects.get().input.count("120.10") == 3
    assert Run.objects.get().result == '"120.10"'


def test_a_rules_preview(db):
    assert _render(Rule(event="paid", subject="{{ sum }}", body="x"), '{"sum": 120.10}').subject == "120.10"


def test_the_digits_change_no_value():
    typed = '{"é": [1.50, 1e2, 3, "1.50", null, {"n": -0.0}], "big": 0.10000000000000000001}'
    back = JSON.decode(JSON.encode(parse_json(typed), "value"), "value")
    assert repr(back) == repr({"é": [1.5, 100.0, 3, "1.50", None, {"n": -0.0}], "big": 0.1})


LONG = "12345678901234567.89"
START = "/admin/recovery/run/add/?flow=order"


@pytest.fixture
def order(flows):
    @bide.flow
    def order(
        extra=None, meta: dict | None = None, rate: float = 1.0, sums: dict[str, Decimal] | None = None
    ):
        return repr([extra, meta, rate, sums])


@pytest.mark.parametrize(
    ("field", "typed", "said"),
    [
        ("extra", "19.90", "or 19.9 for the number"),
        ("extra", LONG, "would become 1.2345678901234568e+16"),
        ("extra", "1e99999999999999999999", "would become inf"),
        ("meta", f'{{"a": [{LONG}]}}', "with the quotes"),
        ("rate", LONG, "cannot keep so many digits"),
    ],
)
def test_a_form_changes_no_number(root, order, field, typed, said):
    assert said in Page(root, START).submit(**{f"values.{field}": typed}).text
    assert not Run.objects.exists()


def test_a_form_keeps_the_digits_that_it_takes(root, flows, order):
    typed = {
        "extra": '"19.90"',
        "meta": '{"a": 7.50}',
        "rate": "19.90",
        "sums": f'{{"b": {LONG}, "c": 1.10}}',
    }
    page = Page(root, START).submit(**{f"values.{name}": text for name, text in typed.items()})
    assert "7.50" in words(page)
    flows.settle()
    expected = ["19.90", {"a": 7.5}, 19.9, {"b": Decimal(LONG), "c": Decimal("1.10")}]
    assert parse_json(Run.objects.get().result) == repr(expected)


@pytest.mark.parametrize(
    ("url", "rest"),
    [
        (f"{START}&json=1", {}),
        ("/admin/recovery/schedule/add/", {"name": "s", "flow": "order", "every": "1h"}),
    ],
)
def test_json_input_is_refused_only_where_a_float_would_round_it(root, order, url, rest):
    assert "as a Decimal" in Page(root, url).submit(input=f'{{"meta": {{"a": {LONG}}}}}', **rest).text
    assert Run.objects.count() + Schedule.objects.count() == 0
    Page(root, url).submit(input=f'{{"sums": {{"a": {LONG}}}}}', **rest)
    assert Run.objects.count() + Schedule.objects.count() == 1


def test_a_result_is_not_rounded(root, flows):
    run, page = resolving(root, flows, dict)
    assert "as a Decimal" in page.submit(resolution="happened", result=f'{{"paid": {LONG}}}').text
    assert run.status == "blocked"
