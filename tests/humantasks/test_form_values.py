"""A form's values reach the flow as they were meant, and its secrets reach nobody else."""

from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field, FutureDate, Secret, SecretStr, field_validator

import bide
from humantasks.models import Draft, TaskEvent, Vote
from humantasks.tasks.drafts import save_draft
from recovery.models import Call, Receipt
from recovery.runs import queries
from tests.humantasks.helpers import YES, route
from tests.support.api import person, signed_in
from tests.support.flows import as_flow

HUSH = "open-sesame"


class Login(BaseModel):
    user: str
    token: SecretStr
    pin: Secret[int] | None = None
    spare: SecretStr = SecretStr("the default")


class Booking(BaseModel):
    cents: int = Field(0, serialization_alias="amount")
    day: FutureDate
    at: datetime | None = None
    teams: set[str] = set()
    reference: UUID = Field(default_factory=uuid4)

    @field_validator("cents")
    @classmethod
    def from_euros(cls, euros):
        return euros * 100


class Refund(BaseModel):
    amount: Decimal
    reason: str = "none"


def local_login():
    class Local(BaseModel):
        user: str
        token: SecretStr
        pin: Secret[int] | None = None
        spare: SecretStr = SecretStr("the default")

    return Local


@pytest.mark.parametrize("form", [Login, local_login()])
def test_a_secret_reaches_the_flow_and_is_masked_everywhere_else(flows, asking, api, form):
    ann, bob = api("ann", groups=["finance"]), api("bob", groups=["finance"])
    task = asking(form=form, quorum=2).task
    values = {"user": "svc", "token": HUSH, "pin": 7654321}
    browser, page = signed_in(ann.user), f"/inbox/{task.id}/"
    drawn = browser.get(page).text
    assert drawn.count('type="password"') == 3 and "*****" not in drawn

    draft = ann.put(route(task, "draft"), {"values": values}).json()
    assert draft["values"] == {"user": "svc", "token": None, "pin": None}
    assert HUSH not in Draft.objects.get().content

    for _ in range(2):  # the same answer again counts once
        assert ann.post(route(task, "complete"), YES | {"values": values}).status_code == 200
    assert ann.post(route(task, "complete"), YES | {"values": values | {"token": "other"}}).status_code == 409
    bob.post(route(task, "complete"), YES | {"values": values})
    flows.settle()
    for got in (asking.answers[-1], *asking.answers[-1].votes):
        assert got.values == form(**values)
    stored = repr([list(model.objects.values()) for model in (Vote, TaskEvent, Call, Receipt)])
    for text in (stored, ann.get(route(task)).text, browser.get(page).text):
        assert HUSH not in text and "7654321" not in text and "**********" in text


def test_validators_and_default_factories_run_once_however_often_the_run_replays(flows):
    seen = []

    def body():
        seen.append(bide.ask("Book?", "ann@example.com", form=Booking).values)
        bide.sleep("30d")

    run = flows.start(as_flow(body))
    day = date.fromordinal(flows.now.toordinal() + 2)
    flows.approve(run.task, values={"cents": 42, "day": day, "teams": list("fedcba")})
    queries.wake_run(run.id)
    flows.advance("30d")
    assert (run.status, seen[-1]) == ("succeeded", seen[0])
    assert (seen[-1].cents, seen[-1].day, list(seen[-1].teams)) == (4200, day, list("abcdef"))


def test_an_instance_given_as_the_answer_is_kept(flows, asking):
    given = Booking(
        cents=42, day=date(2200, 1, 1), at=datetime(2031, 3, 29, 9, tzinfo=ZoneInfo("Europe/Paris"))
    )
    flows.approve(asking(form=Booking).task, values=given)
    assert repr(asking.answers[-1].values) == repr(given)


def test_ordinary_values_are_stored_as_one_line_of_json(flows, asking):
    flows.approve(asking(form=Refund).task, values={"amount": "1.10"})
    assert '"values":{"amount":"1.10","reason":"none"}' in (text := Vote.objects.get().answer)
    assert "\n" not in text


MONEY = {"type": "object", "properties": {"amount": {"type": "number", "format": "money"}}}


@pytest.mark.parametrize("form", [Refund, MONEY])
def test_money_sent_as_a_json_number_keeps_every_digit(flows, asking, api, form):
    body = '{"outcome": "approved", "values": {"amount": 12345678901234567.89}}'
    assert (
        api("ann", groups=["finance"]).post(route(asking(form=form).task, "complete"), body).status_code
        == 200
    )
    flows.settle()
    assert dict(asking.answers[-1].values)["amount"] == Decimal("12345678901234567.89")


class Rate(Enum):
    REDUCED = Decimal("0.07")
    FULL = Decimal("0.19")


class Taxed(BaseModel):
    rate: Rate
    count: int = 1


def test_a_choice_of_decimals_can_be_answered(flows, asking, api):
    ann, task = api("ann", groups=["finance"]), asking(form=Taxed).task
    for wrong in ({"rate": "0.2"}, {"rate": "0.19", "count": "many"}):
        assert ann.post(route(task, "complete"), YES | {"values": wrong}).status_code == 422
    assert ann.post(route(task, "complete"), YES | {"values": {"rate": "0.19"}}).status_code == 200
    flows.settle()
    assert asking.answers[-1].values.rate is Rate.FULL


def test_a_password_keeps_its_spaces(flows, asking, api):
    browser, task = signed_in(api("ann", groups=["finance"]).user), asking(form=Login).task
    browser.post(f"/inbox/{task.id}/", YES | {"values.user": " svc ", "values.token": " a b "})
    flows.settle()
    values = asking.answers[-1].values
    assert (values.user, values.token.get_secret_value()) == ("svc", " a b ")


class Meeting(BaseModel):
    at: datetime


def test_a_time_that_the_clocks_skip_or_repeat_is_sent_back(flows, asking, api, settings):
    settings.TIME_ZONE = "Europe/Paris"
    browser, page = signed_in(api("ann", groups=["finance"]).user), f"/inbox/{asking(form=Meeting).task.id}/"
    assert "does not exist" in browser.post(page, YES | {"values.at": "2031-03-30T02:30"}).text
    twice = browser.post(page, YES | {"values.at": "2031-10-26T02:30"}).text
    assert "2031-10-26T02:30:00+01:00 for the second" in twice
    browser.post(page, YES | {"values.at": "2031-10-26T02:30:00+01:00"})
    flows.settle()
    assert asking.answers[-1].values.at == datetime(2031, 10, 26, 1, 30, tzinfo=UTC)


class Stop(BaseModel):
    day: FutureDate


class Trip(BaseModel):
    stops: list[Stop]


def test_a_rule_that_has_stopped_holding_inside_a_list_does_not_block(flows):
    def body():
        answer = bide.ask("Go?", "ann@example.com", form=Trip)
        bide.sleep("30d")
        return str(answer.values.stops[0].day)

    run, day = flows.start(as_flow(body)), date.fromordinal(flows.now.toordinal() + 2)
    flows.approve(run.task, values={"stops": [{"day": day}]})
    flows.advance("30d")
    assert run.result == str(day)


class Keys(BaseModel):
    by_region: dict[Annotated[str, Field(pattern="^[a-z]+$")], SecretStr]


@pytest.mark.parametrize("typed", [{"eu": HUSH}, f'{{"eu": "{HUSH}"}}'])
def test_a_draft_keeps_no_secret_whose_key_has_a_pattern(asking, typed):
    task = asking(form=Keys).task
    save_draft(task, person("ann", groups=["finance"]), {"by_region": typed}, "")
    assert HUSH not in Draft.objects.get().content
