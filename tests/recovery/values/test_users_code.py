"""Reading a value runs validators and default factories. What they say later changes nothing."""

import dataclasses
from datetime import datetime
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, create_model, field_validator, model_validator

import bide
from recovery.values import Codec
from recovery.values.scheduled_times import with_moment
from tests.recovery.values.generated import PARIS, portrait

LIMIT = {"now": Decimal(100)}


@pytest.fixture(autouse=True)
def limit():
    LIMIT["now"] = Decimal(100)


def capped(amount):
    return min(amount, LIMIT["now"])


class Capped(BaseModel):
    amount: Decimal

    @field_validator("amount")
    @classmethod
    def cap(cls, amount):
        return capped(amount)


class Priced(BaseModel):
    amount: Decimal = Decimal(0)

    @model_validator(mode="after")
    def look_up(self):
        self.amount = LIMIT["now"]
        return self


class Hidden(BaseModel):
    amount: Decimal = Field(default_factory=lambda: LIMIT["now"], exclude=True)


@dataclasses.dataclass
class Derived:
    amount: Decimal = dataclasses.field(init=False)

    def __post_init__(self):
        self.amount = LIMIT["now"]


@pytest.mark.parametrize(
    ("annotation", "make"),
    [
        (Capped, lambda: Capped(amount=80)),
        (Priced, Priced),
        (Hidden, Hidden),
        (Derived, Derived),
        (dict[str, list[Capped]], lambda: {"a": [Capped(amount=80)]}),
        (Annotated[Decimal, AfterValidator(capped)], lambda: Decimal(80)),
    ],
)
def test_a_value_is_the_same_when_its_validator_would_now_give_another(annotation, make):
    codec, value = Codec(annotation), make()
    text = codec.encode(value, "x")
    LIMIT["now"] = Decimal(5)
    assert portrait(codec.decode(text, "x")) == portrait(value)


def test_an_approved_amount_is_paid_after_the_validators_limit_has_changed(flows):
    paid = []
    pay = bide.effect(name="pay")(lambda amount: paid.append(amount))

    @bide.flow
    def capped_refund(order: Capped) -> None:
        answer = bide.ask("Refund?", "ann@example.com", form=Capped)
        bide.sleep("1d")
        pay(order.amount + answer.values.amount)

    run = flows.start(capped_refund, {"order": {"amount": 80}})
    flows.approve(run.task, values={"amount": 70})
    LIMIT["now"] = Decimal(5)
    flows.advance("1d")
    assert paid == [150]


@pytest.mark.parametrize("name", ["Bill", "Invoice"])
def test_a_deploy_may_rename_and_extend_a_model_that_has_a_validator(name):
    checked = (Annotated[Decimal, AfterValidator(capped)], ...)
    old, new = create_model("Bill", amount=checked), create_model(name, amount=checked, note=(str, "none"))
    text = Codec(old).encode(old(amount=80), "x")
    assert Codec(new).decode(text, "x") == new(amount=80)


def test_a_scheduled_flow_with_a_validator_gets_each_slots_own_time():
    class Input(BaseModel):
        order: Capped
        scheduled_at: datetime

    codec, later = Codec(Input), datetime(2031, 3, 30, 9, tzinfo=PARIS)
    text = codec.encode(Input(order=Capped(amount=80), scheduled_at=later.replace(day=1)), "x")
    LIMIT["now"] = Decimal(5)
    back = codec.decode(with_moment(text, "scheduled_at", later, "Europe/Paris"), "x")
    assert (back.order.amount, repr(back.scheduled_at)) == (80, repr(later))
