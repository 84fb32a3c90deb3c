from django.contrib.auth import get_user_model
from expense_request import claim_expense

import bide


def claim(flows):
    get_user_model().objects.create(username="ann")
    expense = {"purpose": "a taxi", "amount": "48.00", "receipt": bide.File.save("taxi.txt", "Fare: 38.00")}
    return flows.start(claim_expense, {"expense": expense}, started_by="ann"), expense


def test_a_claim_is_sent_back_corrected_and_paid(flows):
    run, expense = claim(flows)
    flows.answer(run.task, "send_back", values={"reason": "The receipt says 38."})
    assert run.task.details == "The receipt says 38."
    flows.answer(run.task, "resubmit", by="ann", values=expense | {"amount": "38.00"})
    assert run.task.title == "Pay 38.00 EUR for a taxi?"
    flows.approve(run.task)
    assert run.result == "38.00 EUR will come with your next salary."


def test_the_claimant_is_told_why_it_was_rejected(flows):
    run, _ = claim(flows)
    flows.reject(run.task, comment="That was a private trip.")
    assert run.result == "Not paid. That was a private trip."
