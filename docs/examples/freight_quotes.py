"""An async flow asks several carriers at once, and books the cheapest if someone agrees within a day."""

import asyncio

import bide

RATES = {"road": 90, "rail": 70, "air": 400}  # stands for the carriers' APIs


@bide.step(retries=2, timeout="20s")
async def fetch_quote(carrier: str, kilos: int) -> int:
    return RATES[carrier] * kilos  # await your HTTP client here


@bide.effect
async def book_carrier(carrier: str, shipment: str, cents: int) -> str:
    return f"{shipment} goes by {carrier} for {cents} cents"


@bide.flow
async def arrange_freight(shipment: str, kilos: int) -> str:
    carriers = ["road", "rail", "air"]
    replies = await asyncio.gather(*(fetch_quote.aio(one, kilos) for one in carriers), return_exceptions=True)
    quotes = [(reply, one) for reply, one in zip(replies, carriers, strict=True) if isinstance(reply, int)]
    if not quotes:
        return "no carrier answered"
    cents, carrier = min(quotes)
    question = bide.ask.aio(f"Send {shipment} by {carrier} for {cents} cents?", to="group:logistics")
    try:
        answer = await asyncio.wait_for(question, timeout=24 * 3600)
    except TimeoutError:
        return "the quote lapsed"
    return await book_carrier.aio(carrier, shipment, cents) if answer.approved else "rejected"
