"""A supplier's catalogue is imported eight pages at a time. A bad page does not stop the others."""

from pydantic import BaseModel

import bide

PRODUCTS: dict[str, int] = {}  # stands for your table of prices


class Report(BaseModel):
    imported: int
    failed_pages: list[int]


def download(supplier: str, page: int) -> dict[str, int]:
    """Stands for the supplier's API."""
    return {f"{supplier}-{page}-{line}": 100 + line for line in range(50)}


@bide.step(retries=3)
def count_pages(supplier: str) -> int:
    return 20


@bide.step(retries=3, backoff="5s", timeout="2m")
def import_page(supplier: str, page: int) -> int:
    prices = download(supplier, page)
    PRODUCTS.update(prices)  # an upsert, so that a repeat does no harm
    return len(prices)  # the history keeps the count, and not the rows


@bide.flow(limit=bide.Limit(concurrency=1, per="supplier", keep=True))
def import_catalogue(supplier: str) -> Report:
    report = Report(imported=0, failed_pages=[])

    def attempt(page: int) -> None:
        try:
            count = import_page(supplier, page)
        except bide.StepFailed:
            report.failed_pages.append(page)
        else:
            report.imported += count  # branches take turns, so this needs no lock
        bide.publish("imported", report.imported)

    bide.map(attempt, range(count_pages(supplier)), concurrency=8)
    return report
