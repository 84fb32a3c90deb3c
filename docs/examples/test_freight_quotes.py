from freight_quotes import RATES, arrange_freight


def test_the_cheapest_carrier_is_booked(flows):
    run = flows.start(arrange_freight, {"shipment": "S-1", "kilos": 10})
    flows.approve(run.task)
    assert run.result == "S-1 goes by rail for 700 cents"


def test_a_carrier_that_fails_is_left_out(flows, monkeypatch):
    monkeypatch.delitem(RATES, "rail")
    run = flows.start(arrange_freight, {"shipment": "S-1", "kilos": 10})
    flows.advance("1m")  # through the retries
    assert run.task.title == "Send S-1 by road for 900 cents?"


def test_the_question_is_withdrawn_after_a_day(flows):
    run = flows.start(arrange_freight, {"shipment": "S-1", "kilos": 10})
    flows.advance("1 day")
    assert run.result == "the quote lapsed"
    assert run.tasks == []
