"""A user's program, for mypy and pyright. Each line that ends in `# wrong` must be reported, and no other."""

from decimal import Decimal
from typing import Any, assert_type

from pydantic import BaseModel

import bide


class Booking(BaseModel):
    amount: Decimal


class Reason(BaseModel):
    reason: str


@bide.step
def quote(order: str) -> Decimal:
    return Decimal(len(order))


@bide.effect(retries=1)
def release(order: str) -> None: ...


@bide.flow
def refund(order: str, *, copies: int = 1) -> Decimal:
    return quote(order) * copies


@bide.flow(name="fetch")
async def fetch(url: str) -> bytes:
    return url.encode()


def starts() -> None:
    assert_type(refund.start(order="A-17").result(), Decimal)
    assert_type(refund.start("A-17", copies=2).result("5s"), Decimal)
    assert_type(refund.options(key="k", labels={"a": "b"}, priority=1).start(order="A-17").result(), Decimal)
    assert_type(fetch.start(url="u").result(), bytes)
    assert_type(fetch.options(key="k").start("u").result(), bytes)
    assert_type(bide.start(fetch, {"url": "u"}, key="k").result(), bytes)
    assert_type(bide.start(flow=refund, input={"order": "A-17"}).result(), Decimal)
    assert_type(bide.start_many(refund, [{"order": "A-17"}])[0].result(), Decimal)
    assert_type(bide.start("refund", {"order": "A-17"}).result(), Any)
    refund.start("A-17", oder=17)  # wrong
    refund.start(order=17)  # wrong
    refund.start()  # wrong
    refund.start("A-17", key="k")  # wrong
    refund.options(kye="k")  # wrong
    refund.options(key=17)  # wrong
    refund.options(key="k").start(order=17)  # wrong
    fetch.start(url=None)  # wrong
    bide.start(refund, {}, kye="k")  # wrong


def book(answer: bide.Answer[Booking]) -> Decimal:
    return answer.values.amount


def signer(answer: bide.Answer) -> str | None:
    return answer.by


def body() -> None:
    answer = bide.ask("Book it?", to="group:finance", form=Booking, timeout="1d")
    assert_type(answer, bide.Answer[Booking])
    assert_type(answer.votes[0].values, Booking)
    book(answer)
    signer(answer)
    bide.ask("Again?", to="group:finance", exclude=[answer])
    print(answer.values.amuont)  # wrong
    print(answer.aproved)  # wrong
    book(bide.ask("Why?", to="group:finance", form=Reason))  # wrong
    bide.ask("Book it?", to="group:finance", timeot="1d")  # wrong
    assert_type(bide.ask("Go?", to="group:finance").values, Any)
    assert_type(bide.ask("Go?", to="group:finance", form={"type": "object"}).values, Any)

    either: bide.Answer[Booking | Reason] = bide.ask(
        "Book it?", to="group:finance", outcomes={"approved": Booking, "send_back": Reason}
    )
    print(either.values.reason)  # wrong
    if isinstance(either.values, Reason):
        print(either.values.reason)

    assert_type(refund.child(order="A-17"), Decimal)
    assert_type(refund.options(timeout="1h").child("A-17"), Decimal)
    assert_type(bide.child(fetch, {"url": "u"}), bytes)
    assert_type(bide.receive("paid", returns=Booking), Booking)
    assert_type(bide.receive("paid", "1d"), Any)
    assert_type(bide.map(quote, ["A-17"], concurrency=2), list[Decimal])
    bide.compensate(release, "A-17")
    refund.child(order=17)  # wrong
    print(bide.receive("paid", returns=Booking).amuont)  # wrong
    bide.map(quote, [17])  # wrong
    bide.compensate(release, 17)  # wrong
    quote(17)  # wrong


async def awaited() -> None:
    handle = await refund.options(key="k").start.aio(order="A-17")
    assert_type(await handle.result.aio(), Decimal)
    assert_type(await fetch.child.aio(url="u"), bytes)
    assert_type(await bide.map.aio(quote.aio, ["A-17"]), list[Decimal])
    assert_type(await bide.ask.aio("Book it?", to="group:finance", form=Booking), bide.Answer[Booking])
    await refund.start.aio(order=17)  # wrong
