"""Values on their way through runs, and what people are shown of them."""

import io
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from django.core.management import call_command
from pydantic import BaseModel, SecretStr

import bide
from recovery.models import Call, Evidence, Receipt, Run
from tests.recovery.values.generated import HUSH, PARIS, portrait
from tests.support.api import person


@dataclass
class Approved:
    note: str


@dataclass
class Declined:
    note: str


class Order(BaseModel):
    verdict: Approved | Declined
    at: datetime
    token: SecretStr
    scan: bytes
    teams: set[str]
    note: str = ""


@dataclass
class Total:
    amount: Decimal


ORDER = Order(
    verdict=Declined("over budget"),
    at=datetime(2031, 3, 29, 9, tzinfo=PARIS),
    token=HUSH,
    scan=b"\x89PNG\xff",
    teams=set("abcdef"),
)


def test_every_place_that_saves_a_value_keeps_it(flows):
    got = []

    @bide.step
    def read(order: Order) -> Order:
        return order

    @bide.effect
    def pay(order: Order) -> Order:
        return order

    @bide.effect
    def refund(order: Order) -> None:
        got.append(order)

    @bide.flow
    def inner(order: Order, again: bool = True) -> Order:
        if again:
            bide.start_over({"order": order, "again": False})
        return order

    @bide.flow(limit=bide.Limit(concurrency=1, per="order"))
    def outer(order: Order) -> None:
        bide.compensate(refund, bide.child(inner, {"order": pay(read(order))}))
        raise ValueError

    assert flows.start(outer, {"order": ORDER}).status == "failed"
    assert portrait(got) == portrait([ORDER])
    assert portrait(flows.start(inner, {"order": ORDER}).result) == portrait(ORDER)


@pytest.mark.parametrize("checked", [True, False])
def test_a_result_from_a_check_or_a_reviewer_is_kept(flows, checked):
    @bide.effect(check=(lambda: ORDER) if checked else None)
    def pay() -> Order:
        raise TimeoutError

    @bide.flow
    def paying() -> Order:
        return pay()

    run = flows.start(paying)
    if not checked:
        flows.resolve(run, "happened", ORDER)
    assert portrait(run.result) == portrait(ORDER)
    assert not Evidence.objects.filter(data__contains=HUSH)


def test_an_effect_that_has_paid_does_not_block_over_its_result(flows):
    @bide.effect
    def pay() -> Approved:
        @dataclass
        class Receipt(Approved):
            fee: int

        return Receipt("paid", 1)

    with pytest.warns(match="this Receipt comes back as Approved"):
        assert flows.start(bide.flow(name="paying")(lambda: pay().note)).result == "paid"


@pytest.fixture
def holding(flows):
    @bide.step
    def mint() -> SecretStr:
        return SecretStr(HUSH)

    @bide.effect
    def log_in(token: SecretStr) -> None:
        assert token.get_secret_value() == HUSH

    @bide.flow
    def holding(token: SecretStr) -> SecretStr:
        tokens = [token, mint(), bide.receive("key")["token"]]
        bide.sleep("1h")
        for one in tokens:
            log_in(one)
        return token

    run = flows.start(holding, {"token": HUSH})
    flows.signal("key", {"token": SecretStr(HUSH)}, idempotency_key="1")
    return run


def test_a_secret_is_stored_encrypted_and_masked_wherever_it_is_shown(flows, holding, client, api):
    flows.advance("1h")
    assert holding.result.get_secret_value() == HUSH
    assert HUSH not in repr([list(model.objects.values()) for model in (Run, Call, Receipt)])
    shown = api("ann").get(f"/runs/{holding.id}").json()
    assert (shown["input"], shown["result"]) == ({"token": "**********"}, "**********")
    client.force_login(person("ada", "admin", superuser=True))
    paths = [f"run/{holding.id}/", f"receipt/{Receipt.objects.get().id}/"]
    pages = [client.get(f"/admin/recovery/{path}", follow=True).text for path in paths]
    call_command("runs", "show", str(holding.id), stdout=(printed := io.StringIO()))
    for page in (*pages, printed.getvalue()):
        assert "**********" in page and HUSH not in page and "gAAAA" not in page


def test_reencrypt_moves_a_runs_secrets_to_the_new_key(flows, holding, settings):
    settings.BIDE_ENCRYPTION_KEYS = ["new"]
    call_command("reencrypt", stdout=io.StringIO())
    settings.SECRET_KEY = "the old one is gone"
    flows.advance("1h")
    assert holding.result.get_secret_value() == HUSH


def test_a_repeated_signal_is_a_duplicate_only_with_the_same_secret(holding):
    assert bide.signal("key", {"token": SecretStr(HUSH)}, idempotency_key="1").duplicate
    for other in (SecretStr("another"), "**********"):
        with pytest.raises(bide.Conflict):
            bide.signal("key", {"token": other}, idempotency_key="1")


def test_a_day_later_is_the_same_time_on_the_clock(flows):
    @bide.flow
    def tomorrow(at: datetime) -> str:
        return f"{(at + timedelta(days=1)).astimezone(PARIS):%H:%M}"

    assert flows.start(tomorrow, {"at": ORDER.at}).result == "09:00"


def test_a_flow_that_has_done_its_work_does_not_fail_over_a_mistyped_field(flows):
    @bide.flow
    def sloppy() -> Total:
        return Total(None)

    with pytest.warns(match="does not fit its annotation"):
        assert flows.start(sloppy).status == "succeeded"


def test_a_json_number_keeps_every_digit_as_a_decimal(flows, api):
    got = []

    @bide.flow(name="exact")
    def exact(amount: Decimal, total: Total, rate: float, other) -> None:
        got.extend([amount, total.amount, rate, other])

    given = '{"amount": 12345678901234567.89, "total": {"amount": 1.10}, "rate": 0.50, "other": [2.50]}'
    body = f'{{"flow": "exact", "input": {given}}}'
    assert api("ann").post("/runs", body).status_code == 201
    flows.settle()
    assert portrait(got) == portrait([Decimal("12345678901234567.89"), Decimal("1.10"), 0.5, [2.5]])
