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
