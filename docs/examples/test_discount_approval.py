import pytest
from discount_approval import approve_discount

import bide


def test_a_small_discount_needs_one_approval(flows):
    run = flows.start(approve_discount, {"customer": "Acme", "amount": "400"})
    flows.approve(run.task, values={"valid_days": 14})
    assert run.result == "offered Acme 400 EUR off for 14 days"


def test_a_large_discount_needs_a_second_person(flows):
    run = flows.start(approve_discount, {"customer": "Acme", "amount": "9000"})
    flows.approve(run.task, by="ann", values={"valid_days": 30})
    with pytest.raises(bide.Forbidden):
        flows.approve(run.task, by="ann")
    flows.reject(run.task, by="bob")
    assert run.result == "rejected"


def test_an_ignored_question_goes_to_the_directors_and_then_expires(flows):
    run = flows.start(approve_discount, {"customer": "Acme", "amount": "400"})
    assert "group:directors" not in run.task.to
    flows.advance("2 days")
    assert "group:directors" in run.task.to
    flows.advance("3 days")
    assert run.result == "expired"
