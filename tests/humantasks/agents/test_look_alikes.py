"""What only looks like a secret, or like an allowed address."""

import pytest

import bide
from humantasks.agents.plans import MASK
from humantasks.agents.profile_forms import AssigneesField
from humantasks.agents.rules import ArgumentLimit
from humantasks.models import Task
from tests.humantasks.agents.test_outside import propose
from tests.support.flows import as_flow


@pytest.mark.parametrize("mask", [MASK, MASK[1:]])
def test_a_call_whose_secret_is_a_mask_is_denied(flows, api, mask):
    @bide.tool(approvers="group:finance", secret=["pin"])
    def unlock(pin: str) -> None: ...

    made = propose(api("bot"), arguments={"cents": 900, "card": mask})
    assert (made["status"], made["code"]) == ("denied", "propose.masked")
    assert "The secret pin holds a mask" in flows.start(as_flow(lambda: unlock(mask))).reason
    assert not Task.objects.exists()


@pytest.mark.parametrize(
    ("limit", "to", "holds"),
    [
        ("to matches *@strasse.example", "ann@straße.example", False),
        ("to == ann@strasse.example", "ann@straße.example", False),
        ("to matches *@Straße.example", "ANN@xn--strae-oqa.example", True),
        ("to matches *strasse*", "ann@straße.example", True),
    ],
)
def test_a_limit_tells_domains_apart(limit, to, holds):
    assert ArgumentLimit.parse(limit).holds({"to": to}) is holds


def test_an_approvers_name_may_have_a_comma():
    assert AssigneesField().clean('user:bo; "Doe, Ann" <a@example.com>') == [
        "user:bo",
        '"Doe, Ann" <a@example.com>',
    ]
