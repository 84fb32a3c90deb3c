from order_saga import CHARGES, RESERVED, fulfil_order


def test_an_order_is_charged_and_shipped(flows):
    run = flows.start(fulfil_order, {"order": "A-1", "amount": 80, "country": "DE"})
    flows.advance("30s")
    assert run.result == "TRACK-A-1"
    assert CHARGES["A-1"] == 80


def test_an_order_that_cannot_be_shipped_is_undone(flows):
    run = flows.start(fulfil_order, {"order": "A-2", "amount": 80, "country": "AQ"})
    assert "A-2" in CHARGES and "A-2" in RESERVED
    flows.advance("30s")
    assert run.status == "failed"
    assert "A-2" not in CHARGES and "A-2" not in RESERVED


def test_a_cancelled_order_is_undone(flows):
    run = flows.start(fulfil_order, {"order": "A-3", "amount": 80, "country": "DE"})
    assert "A-3" in CHARGES
    flows.cancel(run)
    assert "A-3" not in CHARGES and "A-3" not in RESERVED
