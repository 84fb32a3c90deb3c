"""`receive(returns=)`."""

import asyncio
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, SecretStr, field_validator

import bide
from engagement.retention.tables import RUNS
from recovery.control.replay_check import check_replay
from recovery.models import IN_ORDER, Receipt
from recovery.runs.definitions import FLOWS
from tests.recovery.engine import stream_flows
from tests.support.api import person
from tests.support.flows import as_flow
from tests.support.ledger import eventually

BAD, GOOD = {"cents": "many"}, {"cents": 9}


class Payment(BaseModel):
    cents: int


class Large(BaseModel):
    cents: int = Field(gt=100)


class Doubled(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def double(cls, cents):
        return cents * 2


class Broken(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def look_up(cls, cents):
        raise KeyError("rates")


class Card(BaseModel):
    amount: Decimal
    number: SecretStr


def states():
    return list(Receipt.objects.order_by(*IN_ORDER).values_list("state", flat=True))


def paying(model):
    """The flow as a deploy leaves it. It parks again after the payment, so that it is replayed."""
    FLOWS.pop("f", None)
    options = {"returns": model} if model else {}
    return as_flow(lambda: repr([bide.receive("paid", "10h", **options), bide.receive("go")][0]))


def test_a_rejection_is_shown_on_the_receipt_the_page_and_the_api(flows, api, client):
    run, ann = flows.start(paying(Payment)), api("ann")
    body = {"correlation": "paid", "payload": BAD, "idempotency_key": "k"}
    sent = ann.post("/signals", body).json()
    flows.settle()
    receipt = ann.get(f"/signals/{sent['id']}").json()
    assert (run.status, receipt["state"]) == ("waiting", "rejected")
    assert "payload.cents" in receipt["rejection"]
    assert ann.get(f"/runs/{run.id}").json()["rejected_signals"] == [receipt]
    assert ann.post("/signals", body).json()["state"] == "rejected"
    assert api("out", workspace="other").get(f"/signals/{sent['id']}").status_code == 404
    client.force_login(person("root", superuser=True))
    for page in (f"run/{run.id}", f"receipt/{sent['id']}"):
        assert "payload.cents" in client.get(f"/admin/recovery/{page}/change/").text
    flows.cancel(run)
    RUNS.remove(list(RUNS.rows().values_list("id", flat=True)))
    assert states() == []


def test_the_wait_keeps_its_original_timeout(flows):
    run = flows.start(paying(Payment))
    flows.advance("9h")
    flows.signal("paid", BAD)
    flows.advance("59m")
    assert run.status == "waiting"
    flows.advance("2m")
    assert "timed out" in run.reason


@pytest.mark.parametrize("early", range(5))
def test_the_first_that_fits_is_taken_whether_buffered_or_not(flows, early):
    payloads = [BAD, None, GOOD, {"cents": 10}]
    for payload in payloads[:early]:
        flows.signal("paid", payload)
    run = flows.start(paying(Payment))
    for payload in payloads[early:]:
        flows.signal("paid", payload)
    assert states() == ["rejected", "rejected", "consumed", "accepted"]
    flows.signal("go")
    assert run.result == "Payment(cents=9)"


@pytest.mark.parametrize(("delay", "state"), [("1h", "consumed"), ("11h", "accepted")])
def test_a_signal_behind_a_bad_one_counts_only_if_it_came_in_time(flows, delay, state):
    run = flows.start(paying(Payment))
    bide.signal("paid", BAD)
    flows.jump(delay)
    bide.signal("paid", GOOD)
    flows.jump("12h")
    flows.settle()
    assert (states(), run.status) == (["rejected", state], "waiting" if state == "consumed" else "failed")


def test_a_looser_model_does_not_revive_a_rejected_signal(flows):
    run = flows.start(paying(Large))
    flows.signal("paid", GOOD)
    paying(Payment)
    flows.signal("paid", {"cents": 7})
    flows.signal("go")
    assert run.result == "Payment(cents=7)"


@pytest.mark.parametrize("before", [Payment, None])
def test_a_stricter_model_does_not_reject_a_signal_that_the_flow_has_used(flows, before):
    run = flows.start(paying(before))
    flows.signal("paid", GOOD)
    paying(Large)
    flows.signal("go")
    flows.advance("1h")
    assert states() == ["consumed", "consumed"]
    assert "(cents=9)" in run.result if before else run.status == "blocked"


def test_a_validator_changes_the_value_once(flows):
    run = flows.start(as_flow(lambda: [bide.receive("paid", returns=Doubled).cents, bide.receive("go")]))
    flows.signal("paid", GOOD)
    flows.signal("go")
    assert run.result == [18, None]


def test_a_broken_validator_blocks_the_run_and_keeps_the_signal(flows):
    run = flows.start(paying(Broken))
    flows.signal("paid", GOOD)
    flows.advance("1h")
    assert (run.status, states(), "KeyError" in run.reason) == ("blocked", ["consumed"], True)
    paying(Payment)
    flows.resolve(run, "retry")
    flows.signal("go")
    assert run.result == "Payment(cents=9)"


@pytest.mark.parametrize("shape", [dict, Card])
def test_a_payload_from_python_keeps_what_json_would_lose(flows, shape):
    @as_flow
    def flow() -> Card:
        return [bide.receive("paid", returns=Card), bide.receive("go")][0]

    run = flows.start(flow)
    flows.signal("paid", {"amount": Decimal("NaN"), "number": SecretStr("1")})
    flows.signal("paid", shape(amount=Decimal("1.10"), number=SecretStr("4242")))
    flows.signal("go")
    assert (str(run.result.amount), run.result.number.get_secret_value()) == ("1.10", "4242")


def test_the_replay_check_judges_nothing(flows):
    run = flows.start(paying(Payment))
    bide.signal("paid", BAD)
    assert (check_replay(run.row), states()) == (None, ["consumed"])


def racing():
    won = bide.race(lambda: bide.receive("paid", returns=Payment).cents, lambda: bide.sleep("1h"))
    return [won, bide.receive("go")]


async def waiting_for():
    try:
        won = (await asyncio.wait_for(bide.receive.aio("paid", returns=Payment), 3600)).cents
    except TimeoutError:
        won = None
    return [won, await bide.receive.aio("go")]


@pytest.mark.parametrize("body", [racing, waiting_for])
@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("won", [9, None])
def test_a_rejected_signal_wins_no_race(flows, body, early, won):
    if early:
        flows.signal("paid", BAD)
    run = flows.start(as_flow(body))
    flows.signal("paid", BAD)
    if won:
        flows.signal("paid", GOOD)
    flows.advance("2h")
    flows.signal("go")
    assert (run.result, states().count("rejected")) == ([won, None], 1 + early)


def test_warm_runs_on_two_workers_reject_and_wait_on(cluster, ledger):
    cluster.worker(stream_flows.__name__), cluster.worker(stream_flows.__name__)
    run = bide.start(stream_flows.total, {"count": 40})
    for cents in range(40):
        bad = Receipt.objects.filter(id=bide.signal("cents", "many").id, state="rejected")
        if cents % 2:
            eventually(bad.exists, 30)
        bide.signal("cents", cents)
    assert (run.result(60), states()) == (sum(range(40)), ["rejected", "consumed"] * 40)


class Transfer(BaseModel):
    amount: Decimal
    rate: float = 1
    receipt: bide.File | None = None


@pytest.mark.parametrize("digits", ["12345678901234567.89", "120.10", "1.123456789012345678", "9.5", "7"])
def test_a_json_number_keeps_its_digits(flows, api, digits):
    run = flows.start(as_flow(lambda: repr(bide.receive("paid", returns=Transfer))))
    body = '{"correlation": "paid", "idempotency_key": "k", "payload": {"amount": %s, "rate": 0.50, "é": 1}}'
    client = api("ann")
    assert [client.post("/signals", body % digits).status_code for _ in range(2)] == [201, 200]
    flows.settle()
    assert run.result == repr(Transfer(amount=Decimal(digits), rate=0.5))


def test_a_false_file_is_rejected(flows):
    real = bide.File.save("receipt.txt", b"paid")
    run = flows.start(as_flow(lambda: bide.receive("paid", returns=Transfer).receipt.size))
    for change in ({"size": 5}, {"id": "bide-file-" + "0" * 32}, {"id": "mine"}, {}):
        flows.signal("paid", {"amount": 1, "receipt": vars(real) | change})
    assert (run.result, len(run.rejected_signals)) == (4, 3)
