import pytest
from pydantic import ValidationError

from humantasks.agents.plans import Arguments, Plan
from humantasks.agents.rules import ArgumentLimit, Rules, decide

RULES = Rules(
    rules=[
        {"targets": ["prod/*"], "risks": ["critical"], "decision": "deny"},
        {"tools": ["refund"], "limits": ["cents > 100000"], "decision": "deny"},
        {
            "tools": ["refund"],
            "limits": ["cents <= 500", "currency in EUR, USD"],
            "decision": "allow",
            "max_calls": 2,
        },
        {"tools": ["Refund"], "decision": "require_approval", "approvers": ["group:finance"], "quorum": 2},
        {"tools": ["send_*"], "limits": ["to matches *@example.com"], "decision": "allow"},
    ],
    otherwise="deny",
    max_calls=5,
)
SMALL = {"cents": 500, "currency": "eur"}


@pytest.mark.parametrize(
    ("tool", "arguments", "made", "expected"),
    [
        ("refund", SMALL, {}, "allow allowed"),
        ("refund", {**SMALL, "cents": "500.00"}, {}, "allow allowed"),
        ("refund", {**SMALL, "cents": 500.01}, {}, "require_approval approval_required"),
        ("refund", {"cents": 5}, {}, "require_approval approval_required"),
        ("refund", {**SMALL, "cents": 100001}, {}, "deny denied"),
        ("refund", {**SMALL, "cents": "lots"}, {}, "deny unjudged"),
        ("refund", {**SMALL, "cents": "NaN"}, {}, "deny unjudged"),
        ("refund", {**SMALL, "cents": True}, {}, "deny unjudged"),
        ("refund", {}, {}, "deny unjudged"),
        ("refund", SMALL, {"refund": 1, "send_mail": 3}, "allow allowed"),
        ("refund", SMALL, {"refund": 2}, "deny call_cap"),
        ("refund", SMALL, {"send_mail": 5}, "deny call_cap"),
        ("send_mail", {"to": ["a@example.com", "B@EXAMPLE.COM"]}, {}, "allow allowed"),
        ("send_mail", {"to": ["a@example.com", "b@example.org"]}, {}, "deny no_rule"),
        ("send_mail", {"to": "b@example.org, a@example.com"}, {}, "deny no_rule"),
        ("send_mail", {"to": "b@example.org a@example.com"}, {}, "deny no_rule"),
        ("send_mail", {"to": "b@example.org|a@example.com"}, {}, "deny no_rule"),
        ("send_mail", {"to": "b@example.com, a@example.com"}, {}, "allow allowed"),
        ("send_mail", {"to": []}, {}, "deny no_rule"),
        ("wipe", {}, {}, "deny no_rule"),
    ],
)
def test_the_first_rule_that_applies_decides_and_doubt_takes_the_stricter(tool, arguments, made, expected):
    verdict = decide(RULES, Plan(tool, "orders/1", "high", Arguments(arguments)), made)
    assert f"{verdict.decision} {verdict.rule}" == expected


@pytest.mark.parametrize(
    ("target", "risk", "decision"),
    [("PROD/db", "critical", "deny"), ("prod/db", "high", "allow"), ("test/db", "critical", "allow")],
)
def test_a_rule_needs_both_its_target_and_its_risk(target, risk, decision):
    assert decide(RULES, Plan("refund", target, risk, Arguments(SMALL)), {}).decision == decision


@pytest.mark.parametrize(
    ("limit", "holds"),
    [
        ("n<=5", True),
        ("n = 5.0", True),
        ("n != 5", False),
        ("n NOT IN [1, 2]", True),
        ("to.name == 'Ann'", True),
        ("to.name not matches A*", False),
        ("force == false", True),
        ("to == x", None),
        ("to.name.first == x", None),
    ],
)
def test_limits_as_people_type_them(limit, holds):
    assert ArgumentLimit.parse(limit).holds({"n": 5, "to": {"name": "ann"}, "force": False}) is holds


@pytest.mark.parametrize(
    "limit", ["cents", "cents <= 1,000", "cents =< 5", "cents <= lots", "cents <> 5", "<= 5"]
)
def test_a_limit_that_is_unclear_is_refused(limit):
    with pytest.raises(ValidationError):
        Rules(rules=[{"limits": [limit], "decision": "allow"}])


def test_no_profile_can_allow_by_default():
    with pytest.raises(ValidationError):
        Rules(otherwise="allow")
