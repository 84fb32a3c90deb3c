"""A program written against the first release. Every step and effect notes itself in the ledger."""

import os
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal

from pydantic import BaseModel, Field, SecretStr

import bide
from tests.humantasks.agents import scripted
from tests.releases.v0_1 import values
from tests.support.ledger import ledger


def upgraded():
    """Stands for an outside system that was down, and has come back."""
    return "UPGRADED" in os.environ


@bide.step
def note(label: str, value: Any = None) -> str:
    ledger.note(f"note {label}")
    return label


@bide.effect
def pay(label: str) -> str:
    ledger.note(f"pay {label} with the key {bide.idempotency_key()}")
    return f"paid {label}"


@bide.effect
def book(label: str) -> str:
    """For runs that begin after the dump, whose keys are not known."""
    ledger.note(f"book {label}")
    return f"booked {label}"


# Timers, signals and callbacks


@bide.flow
def timer() -> list[Any]:
    began = bide.now()
    pay("before the timer")
    bide.sleep("2 days")
    return [began.date(), (bide.now() - began).days, pay("after the timer")]


@bide.flow
def listener(correlation: str, delay: str = "", timeout: str | None = None) -> Any:
    if delay:
        bide.sleep(delay)
    try:
        return bide.receive(correlation, timeout=timeout)
    except bide.TimedOut:
        return "timed out"


@bide.flow
def timed_out_before() -> list[Any]:
    return [listener("never", timeout="1s"), bide.receive("after the timeout")]


@bide.effect
def hand_out(label: str, url: str) -> None:
    ledger.note(f"url {label} {url}")


@bide.flow
def called_back(label: str, delay: str = "") -> Any:
    hook = bide.callback()
    hand_out(label, hook.url)
    if delay:
        bide.sleep(delay)
    return hook.wait(timeout="10 days")


# Tasks


class Booking(BaseModel):
    centre: Literal["Engineering", "Marketing"]
    amount: Decimal = Field(gt=0, decimal_places=2)
    on: date | None = None


SCHEMA = {
    "type": "object",
    "properties": {"po": {"type": "string"}, "amount": {"type": "number", "format": "money"}},
    "required": ["po", "amount"],
}
ASKS = {
    "plain": {},
    "details": {"details": "| Item | Price |\n|---|---|\n| Desk | **4,800** |", "priority": "high"},
    "schema": {"form": SCHEMA},
    "model": {"form": Booking, "details": "Book it."},
    "quorum": {"quorum": 2, "self_approval": False},
    "nudged": {"remind": "1h", "escalate": {"2h": "user:cfo"}, "timeout": "2d", "default": "rejected"},
    "working hours": {"timeout": "1d", "business_hours": "Europe/Berlin"},
    "outsider": {"to": "Auditor <auditor@example.com>"},
    "international": {"to": ["ute@straße.example", "eva@bücher.example"]},
    "no task": {"form": SCHEMA},
    "not played": {"form": Booking, "details": "Book it."},
    "played": {"form": Booking, "details": "Book it."},
}


@bide.flow
def asking(case: str) -> list[Any]:
    answer = bide.ask(f"Approve {case}?", **{"to": "group:finance", **ASKS[case]})
    if case == "played":
        note("the booking", answer.values)
        note("the answer", answer)
        bide.receive("after the answer")
    if answer:
        pay(case)
    return [answer.outcome, answer.approvers, repr(answer.values)]


@bide.tool(risk="high", target="orders/{order}", approvers="group:finance")
def refund(order: str, amount: Decimal) -> str:
    """Refund an order."""
    ledger.note(f"refund {order} {amount!r} with the key {bide.idempotency_key()}")
    return f"refunded {amount}"


@bide.tool(approvers="group:finance", secret=["pin"])
def unlock(door: str, pin: str, token: SecretStr) -> str:
    ledger.note(f"unlock {door} {pin} {token.get_secret_value()}")
    return f"opened {door}"


@bide.flow
def refunding() -> str:
    return refund("A-17", Decimal("100.50"))


@bide.flow
def unlocking() -> list[str]:
    return [unlock(door, "1234", SecretStr("hunter2")) for door in ("front", "back")]


def _model(heard):
    ledger.note(f"the model heard {heard}")
    return heard[0] if heard else [("refund", {"order": "B-2", "amount": "7.50"})]


@bide.flow
def agent() -> str:
    return bide.run_agent(scripted.pydantic_ai(_model, [refund]), "My parcel never came.")


# Retries, unknown outcomes and errors


@bide.step(retries=3, backoff="1h")
def flaky_step() -> str:
    ledger.note(f"flaky step with the key {bide.idempotency_key()}")
    if not upgraded():
        raise ConnectionError("down")
    return "fetched"


@bide.effect(backoff="1h")
def flaky_effect() -> str:
    ledger.note(f"flaky effect with the key {bide.idempotency_key()}")
    if not upgraded():
        raise bide.NotApplied("down")
    return "applied"


@bide.effect
def unsure(label: str) -> Decimal:
    ledger.note(f"unsure {label} with the key {bide.idempotency_key()}")
    if not upgraded():
        raise ConnectionError("no answer")
    return Decimal(2)


def find_charge(label: str) -> str:
    ledger.note(f"check {label} with the key {bide.idempotency_key()}")
    return f"found {label}"


@bide.effect(check=find_charge)
def charge(label: str) -> str:
    ledger.note(f"charge {label}")
    raise ConnectionError("no answer")


@bide.flow
def retrying(what: str) -> str:
    return flaky_step() if what == "step" else flaky_effect()


@bide.flow
def blocked(label: str) -> Decimal:
    return unsure(label) + 1


@bide.flow
def checked(label: str) -> list[str]:
    return [charge(label), bide.receive(label)]


class CardDeclined(Exception):
    def __init__(self, code, *, retry):
        super().__init__(f"declined with {code}")
        self.code, self.retry = code, retry


@bide.step
def raising(kind: str) -> None:
    ledger.note(f"raising {kind}")
    if kind == "pydantic":
        Booking(centre="Nowhere", amount=1)
    raise {
        "builtin": KeyError("sku"),
        "os": FileNotFoundError(2, "No such file"),
        "custom": CardDeclined(51, retry=False),
        "group": ExceptionGroup("both", [KeyError("a"), OSError("b")]),
    }[kind]


@bide.effect(retries=0)
def refusing() -> None:
    ledger.note("refusing")
    raise bide.NotApplied("no such account")


@bide.flow
def catching(kind: str) -> list[Any]:
    # The release gave pydantic's error as its base, and a group as a bare StepFailed.
    types = {"builtin": KeyError, "os": FileNotFoundError, "custom": CardDeclined, "pydantic": ValueError}
    try:
        refusing() if kind == "effect" else raising(kind)
    except {**types, "effect": bide.NotApplied, "group": bide.StepFailed}[kind] as error:
        note(f"caught {kind}", str(error))
        return [isinstance(error, bide.StepFailed), bide.receive(f"caught {kind}")]


@bide.flow
def refused() -> list[Any]:
    try:
        bide.indexed("handbook")  # which is added later
    except bide.BideError as error:
        note("refused", str(error))
        return ["handbook" in str(error), bide.receive("refused")]


@bide.step
def fragile() -> str:
    ledger.note("fragile")
    if not upgraded():
        raise RuntimeError("down")
    return "mended"


@bide.flow
def failing() -> list[str]:
    return [pay("before the failure"), fragile(), pay("after the failure")]


@bide.flow
def finished() -> list[str]:
    return [note("kept"), note("made again"), book("once")]


# Branches, children and control


@bide.flow
def gathering() -> list[Any]:
    return bide.gather(
        lambda: [bide.receive("left"), pay("left")],
        lambda: [note("middle"), bide.receive("middle"), pay("middle")],
        lambda: bide.gather(lambda: bide.ask("Both?", to="group:finance").outcome, lambda: bide.sleep("1d")),
    )


@bide.flow
def racing(label: str) -> list[Any]:
    winner = bide.race(
        lambda: bide.ask(f"Race {label}?", to="group:finance").outcome,
        lambda: bide.receive(f"race {label}"),
        lambda: bide.sleep("2d") or "slept",
    )
    note(f"race {label}", winner)
    return [winner, bide.receive(f"after race {label}")]


@bide.flow
def descendant(depth: int) -> list[str]:
    first = pay(f"first at depth {depth}")
    below = bide.child(descendant, {"depth": depth + 1}) if depth < 2 else [bide.receive("grandchild")]
    return [first, *below, pay(f"last at depth {depth}")]


@bide.flow
def small(label: str) -> Decimal:
    if label == "bad":
        raise ValueError("no good")
    pay(label)
    return Decimal("1.5")


@bide.flow
def parent() -> list[Any]:
    done = bide.child(small, {"label": "a finished child"})
    try:
        bide.child(small, {"label": "bad"})
    except bide.RunFailed:
        note("the child failed")
    other = bide.start(listener, {"correlation": "started by a flow"})
    bide.signal("sent by a flow", 1)
    bide.receive("parent")
    return [done, str(other.id), bide.child(small, {"label": "a child that has not begun"})]


@bide.flow
def tally(total: int = 0) -> int:
    added = bide.receive("add")
    if not added:
        return total
    bide.start_over({"total": total + added})


@bide.flow
def evolving(label: str) -> str:
    # Parking sets this to stand for the code before the marker was deployed.
    new = "BEFORE_THE_PATCH" not in os.environ and bide.patched("fraud-check")
    note(f"{label} took the {'new' if new else 'old'} path")
    bide.receive(f"evolving {label}")
    return "new" if new else "old"


@bide.effect
def release(trip: str, what: str, price: Decimal) -> None:
    ledger.note(f"release {trip} {what} {price!r}")
    if what == "hotel" and trip == "half undone" and not upgraded():
        raise ConnectionError("no answer")


@bide.flow
def trip(label: str) -> None:
    for what in ("flight", "hotel", "car"):
        bide.compensate(release, label, what, price=Decimal("9.90"))
        book(f"{label} {what}")
    bide.receive(f"more {label}")
    bide.compensate(release, label, "dinner", price=Decimal(1))
    bide.receive("departed")


@bide.flow(limit=bide.Limit(concurrency=1, per="customer", keep=True))
def limited(customer: str, label: str) -> Any:
    return bide.receive(f"limited {label}")


@bide.flow
def report(scheduled_at: datetime, title: str) -> None:
    note(f"{title} at {scheduled_at.timestamp():.0f}")


bide.schedule(report, {"title": "report"}, cron="30 9 * * *", time_zone="Australia/Sydney")


# The outside


@bide.flow
def notifying() -> None:
    bide.notify("ann@example.com", "Sent before", "Hello")
    bide.notify("ann@example.com", "Sent later", "The code is 1234.", delay="1h", confidential=True)
    bide.notify("uwe@müller.example", "Sent abroad", "Hallo", delay="1h")
    bide.emit("order.shipped", {"order": "A-17"}, subject="A-17")
    bide.receive("notified")


@bide.flow
def sending(name: str) -> str:
    return bide.send_file("user:ann", name, b"figures\xff").outcome


@bide.flow
def launching(label: str) -> list[Any]:
    script = 'while [ ! -e "$GATE" ]; do sleep 0.05; done; echo "$WORD"; printf "\\377" > out; exit 3'
    gate = "go" if label == "exited" else "."
    ended = bide.launch(["sh", "-c", script], env={"WORD": label, "GATE": gate}, files="out")
    return [ended.exit_code, ended.output, ended.files["out"].hex()]


@bide.flow
def indexing(revision: str) -> list[Any]:
    return [bide.indexed("handbook", revision=revision), [hit.path for hit in bide.search("holidays")]]


# Values


def _producer(name, annotation, value):
    def produce():
        ledger.note(f"produce {name}")
        return value

    produce.__annotations__["return"] = annotation
    return bide.step(name=f"produce {name}")(produce)


PRODUCERS = {name: _producer(name, *sample[:2]) for name, sample in values.SAMPLES.items()}


@bide.flow
def keeping(name: str) -> str:
    got, expected = PRODUCERS[name](), values.SAMPLES[name][-1]
    note(f"{name} as it was written", values.SAMPLES[name][1])
    note(f"{name} as it came back", got)
    bide.receive(f"keeping {name}")
    same = got == expected and type(got) is type(expected)
    return "kept" if same or name in values.DAMAGED else f"{got!r} is not {expected!r}"


@bide.step
def numbers() -> set[int]:
    return {100, 8, 1, 33}


@bide.flow
def iterating() -> list[str]:
    """A set of small numbers has one order in every process, so the release replayed this correctly."""
    seen = [note(f"number {number}") for number in numbers()]
    bide.receive("iterated")
    return sorted(seen)


@bide.flow
def typed(order: values.Order, at: datetime, raw: bytes, tier: values.Tier, token: SecretStr) -> values.Order:
    note("typed input", [order, at, raw, tier, token])
    bide.receive("typed")
    assert (at, raw, tier) == (values.PARIS, b"\xff\x00", values.Tier.GOLD)
    return order
