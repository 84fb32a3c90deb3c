from decimal import Decimal

import pytest

import bide
from recovery.runs.definitions import FLOWS
from tests.humantasks.requests.helpers import Requester


@pytest.fixture(autouse=True)
def _without_the_demos_form(monkeypatch):
    monkeypatch.delitem(FLOWS, "approve_invoice", raising=False)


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
