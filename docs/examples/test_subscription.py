from subscription import CHARGES, EXPIRED_CARDS, subscribe


def periods_paid_by(customer):
    return [period for payer, period in CHARGES if payer == customer]


def test_it_renews_until_the_customer_cancels(flows):
    flows.start(subscribe, {"customer": "ann@example.com", "cents": 900})
    flows.advance("65 days")
    assert periods_paid_by("ann@example.com") == [1, 2, 3]
    flows.signal("unsubscribe:ann@example.com")
    flows.advance("365 days")
    assert periods_paid_by("ann@example.com") == [1, 2, 3]


def test_it_ends_when_the_card_is_declined_three_times(flows):
    EXPIRED_CARDS.add("bob@example.com")
    run = flows.start(subscribe, {"customer": "bob@example.com", "cents": 900})
    flows.advance("10 days")
    assert run.result == "unpaid"
    assert periods_paid_by("bob@example.com") == []
