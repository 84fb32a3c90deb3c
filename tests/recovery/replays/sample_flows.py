"""Flows that subprocesses load, and the one of history_v1.json. A change to `order` must still fit that."""

import asyncio
import os

from pydantic import SecretStr

import bide


class Declined(Exception):
    def __init__(self, code):
        super().__init__("declined")
        self.code = code


@bide.step
def price(item: str) -> int:
    return len(item) * 10


@bide.step
def reserve(item: str) -> None:
    raise Declined("out_of_stock")


@bide.effect
def charge(amount: int, token: str, url: str) -> str:
    return f"charged {amount} with {token}"


@bide.flow(name="sample.order")
def order(items: list[str], token: SecretStr) -> dict:
    total = sum(bide.map(price, items))
    try:
        reserve(items[0])
    except Declined as error:
        total -= 5 if error.code == "out_of_stock" else 0
    bide.publish("total", total)
    if bide.patched("approval"):
        answer = bide.race(lambda: bide.ask(f"Pay {total}?", "group:finance"), lambda: bide.sleep("1d"))
    return {"by": answer.by, "receipt": charge(total, token.get_secret_value(), bide.callback().url)}


@bide.step(timeout="1s")
def look_up(sku: str) -> int:
    table = {"known": 1, **({sku: 2} if os.environ.get("MENDED") else {})}
    return table[sku]


@bide.flow(name="sample.plain")
def plain(sku: str) -> int:
    local = price(sku) + 1
    if os.environ.get("STOP"):
        breakpoint()
    return bide.gather(lambda: look_up(sku + os.environ.get("SUFFIX", "")))[0] + local


@bide.flow(name="sample.async")
async def asynchronous(sku: str) -> int:
    local = await price.aio(sku) + 1
    if os.environ.get("STOP"):
        breakpoint()
    return (await asyncio.gather(look_up.aio(sku + os.environ.get("SUFFIX", ""))))[0] + local
