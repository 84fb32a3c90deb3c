from decimal import Decimal

import pytest

import bide
from tests.humantasks.requests.helpers import Requester


@pytest.fixture
def ana(flows):
    return Requester()


@pytest.fixture
def expense():
    @bide.flow(name="expense", requesters="group:staff", title="Expense claim")
    def body(purpose: str = "Taxi", amount: Decimal = Decimal(5)):
        """Get back what you paid."""
        bide.ask(f"Pay {amount}?", "group:finance")

    return body
