"""A form's values reach the flow as they were meant, and its secrets reach nobody else."""

from datetime import date, datetime
from decimal import Decimal
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field, FutureDate, Secret, SecretStr, field_validator

import bide
from humantasks.models import Draft, TaskEvent, Vote
from recovery.models import Call, Receipt
from recovery.runs import hot
from tests.humantasks.helpers import YES, route, signed_in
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
    hot.wake_run(run.id)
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
