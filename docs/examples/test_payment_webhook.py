from payment_webhook import collect_invoice, handle_webhook


def test_two_transfers_pay_an_invoice_even_if_one_comes_early(flows):
    handle_webhook({"id": "event-1", "invoice": "4471", "cents": 400})
    run = flows.start(collect_invoice, {"invoice": "4471", "cents": 1000})
    handle_webhook({"id": "event-2", "invoice": "4471", "cents": 600})
    flows.settle()
    assert run.result == "paid"


def test_an_event_that_is_delivered_twice_counts_once(flows):
    run = flows.start(collect_invoice, {"invoice": "4471", "cents": 1000})
    for _ in range(2):
        handle_webhook({"id": "event-1", "invoice": "4471", "cents": 500})
    flows.advance("31 days")
    assert run.result == "500 cents overdue"
