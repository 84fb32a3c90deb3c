"""A limit that is `per` a parameter counts a value as one, whether it is given or left to its default."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum

import pytest

import bide


class Region(Enum):
    EU = "eu"


@pytest.mark.parametrize(
    ("kind", "default"),
    [
        (str, "eu"),
        (Region, Region.EU),
        (float, 1),
        (Decimal, Decimal("1.50")),
        (datetime, datetime(2026, 3, 1, tzinfo=UTC)),
        (timedelta, timedelta(hours=1)),
    ],
)
def test_a_default_shares_the_slot_of_the_same_value_given(flows, kind, default):
    @bide.flow(limit=bide.Limit(concurrency=1, per="value", keep=True))
    def migrate(value: kind = default) -> None:
        bide.receive("done")

    runs = [flows.start(migrate), flows.start(migrate, {"value": default})]
    assert [run.status for run in runs] == ["waiting", "queued"]


def test_a_default_that_does_not_fit_its_annotation_has_a_slot_of_its_own(flows):
    @bide.flow(limit=bide.Limit(concurrency=1, per="value", keep=True))
    def migrate(value: int = None) -> None:  # noqa: RUF013
        bide.receive("done")

    runs = [flows.start(migrate), flows.start(migrate, {"value": 1}), flows.start(migrate)]
    assert [run.status for run in runs] == ["waiting", "waiting", "queued"]
