"""Fan-out, an async flow, a long step, and errors that are not worth another attempt."""

import asyncio
import time

import bide


@bide.step
def count_words(page: int) -> int:
    time.sleep(0.5)
    return 300 + page % 7


@bide.flow
def word_count(pages: int = 200) -> int:
    return sum(bide.map(count_words, range(pages), concurrency=50))


@bide.step
async def freight_quote(carrier: str) -> int:
    await asyncio.sleep(0.2)
    return 100 * len(carrier)


@bide.flow
async def book_freight(order: str = "A-17") -> str:
    cheapest = min(await asyncio.gather(*map(freight_quote.aio, ["sea", "rail", "road"])))
    try:
        said = await asyncio.wait_for(bide.receive.aio(f"confirm:{order}"), 60)
    except TimeoutError:
        return "the quote lapsed"
    return f"booked for {cheapest} by {said}"


@bide.step(retries=3)
def copy_rows(rows: int) -> int:
    for row in range(bide.last_heartbeat() or 0, rows):
        time.sleep(0.1)
        bide.heartbeat(row + 1)
    return rows


@bide.flow
def long_copy(rows: int = 600) -> int:
    return copy_rows(rows)


class CardDeclined(Exception):
    pass


@bide.effect(not_applied=(CardDeclined,))
def charge_card(card: str) -> str:
    if card.endswith("0002"):
        raise CardDeclined(card)
    return f"charged {card}"


@bide.flow
def second_card() -> str:
    try:
        return charge_card("…0002")
    except CardDeclined:
        return charge_card("…4242")
