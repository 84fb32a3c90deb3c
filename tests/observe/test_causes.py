"""A run says why what it waits for has not come: in its reason, in the API and on its page."""

import asyncio
import io
import re
from datetime import timedelta
from threading import Event, Thread
from uuid import uuid4

import pytest
from django.core.management import call_command
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

import bide
from recovery.admin.pages import page_url
from recovery.control.concurrency import control_flow, limit_workspace
from recovery.control.schedules.lifecycle import save_schedule
from recovery.control.schedules.obstacles import ScheduleCheck
from recovery.deadlines import queues
from recovery.models import FlowControl, Receipt, RecoveryAction, Run, Workspace
from recovery.runs import queries, signal_causes
from recovery.runs.causes import MOST_CAUSES, Reader
from recovery.runs.definitions import FLOWS
from recovery.runs.run_causes import causes_of
from recovery.runs.status import reason
from tests.observe.helpers import links, words
from tests.support.flows import as_flow


def codes(run, user=None):
    return [cause.code for cause in causes_of(Run.objects.get(id=run.id), Reader(user))]


@pytest.mark.parametrize(
    ("sent", "near"),
    [
        *[(one, True) for one in ("Order-A-1017", "order-A-1017 ", "order_a_1017", "orderA1017", "A-1017")],
        *[(one, True) for one in ("ordre-A-1017", "order-A-01017", "paid:order-A-1017", "order-A-1071")],
        *[(one, False) for one in ("order-A-1017", "order-A-1018", "order-B-1017", "refund-A-1017", "order")],
    ],
)
def test_a_slip_is_near_and_another_order_is_not(sent, near):
    assert signal_causes.is_near("order-A-1017", sent) is near


@pytest.mark.parametrize(
    ("wanted", "sent", "near"),
    [
        ("paid:INV-1042", "payed:INV-1042", True),
        ("received:7", "recieved:7", True),
        ("paid:INV-1042", "packed:INV-1042", False),
        ("started:7", "stopped:7", False),
        ("paid:order-1012", "paid:order-1021", True),
        ("paid:order-12", "paid:order-21", False),
    ],
)
def test_a_misspelt_word_is_near_and_another_word_is_not(wanted, sent, near):
    assert signal_causes.is_near(wanted, sent) is signal_causes.is_near(sent, wanted) is near


def test_a_near_signal_is_named_everywhere_without_its_payload(flows, root, api):
    run = flows.start(as_flow(lambda: bide.receive("paid:A-17")))
    Workspace.objects.create(name="other")
    flows.signal("PAID:A-17", workspace="other"), flows.signal("paid:A-18")
    assert run.reason == "It is waiting for the signal “paid:A-17”."
    flows.signal("paid:a17", {"card": "4111"})
    receipt, said = Receipt.objects.get(correlation="paid:a17"), "“paid:a17”, which is nearly “paid:A-17”"
    shown, page = api("vi", role="viewer").get(f"/runs/{run.id}").json(), root.get(page_url(run.row))
    call_command("runs", "show", str(run.id), stdout=(printed := io.StringIO()))
    for text in (run.reason, shown["reason"], printed.getvalue(), words(page)):
        assert said in text and "send it again" in text and "4111" not in text.replace(str(run.id), "")
    (cause,) = shown["causes"]
    assert (cause["code"], cause["wait_id"]) == ("near_signal", shown["waits"][0]["id"])
    assert cause["url"].endswith(page_url(receipt)) and cause["url"] in shown["reason"]
    assert page_url(receipt) in links(page) and page_url(run.row) in links(root.get(page_url(receipt)))


def test_a_near_signal_is_found_behind_many_newer_ones(flows, monkeypatch):
    monkeypatch.setattr(signal_causes, "_LATEST", 2)
    for correlation in ("paid-17 ", "x1", "x2", "x3"):
        flows.signal(correlation)
    assert codes(flows.start(as_flow(lambda: bide.receive("paid-17")))) == ["near_signal"]


def test_a_signal_that_did_not_fit_or_went_to_another_run(flows):
    flow = as_flow(lambda: bide.receive("paid", returns=int))
    first, second = flows.start(flow, key="first"), flows.start(flow)
    assert "goes to the run f first, which began to wait for it earlier" in second.reason
    flows.signal("paid", "many")
    assert codes(first)[0] == "signal_rejected"
    flows.signal("paid", 1)
    (left,) = [run for run in (first, second) if run.status == "waiting"]
    assert codes(left)[-1] == "signal_taken"


def test_a_retried_step_gives_its_last_error_as_text(flows, root):
    @bide.step(retries=3, backoff="1h")
    def fetch() -> None:
        raise OSError("<b>no route</b> to `bank`")

    run = flows.start(as_flow(lambda: fetch()))
    assert "Attempt 1 of fetch failed with OSError: <b>no route</b> to `bank`." in run.reason
    page = root.get(page_url(run.row)).content.decode()
    assert "&lt;b&gt;no route&lt;/b&gt; to <code>bank</code>" in page and "`" not in words_of(page)


def words_of(page):
    """Less the tracebacks, which are shown as they are."""
    words = page[page.index('class="bide-page"') : page.index("Compute segments")]
    return re.sub(r"<pre.*?</pre>", "", words, flags=re.S)


def test_a_slot_names_its_holder_only_to_those_who_see_it(flows, api):
    limit = bide.Limit(concurrency=1, keep=True)
    flow = bide.flow(name="pay", limit=limit, visible_to=["group:hr"])(lambda: bide.receive("go"))
    ann, bob = api("ann"), api("bob")
    holder = ann.post("/runs", {"flow": flow.name, "key": "anns-secret"}).json()["id"]
    flows.settle()
    held = bob.post("/runs", {"flow": flow.name}).json()["id"]
    flows.settle()
    cause, root = api("hr", groups=["hr"]).get(f"/runs/{held}").json()["causes"]
    assert root["sentence"] == "The slot's holder pay anns-secret is waiting for the signal “go”."
    assert cause["sentence"] == "The run pay anns-secret holds the slot, and is waiting."
    assert holder in cause["url"]
    seen = bob.get(f"/runs/{held}").content.decode()
    assert "hidden from you" in seen and "anns-secret" not in seen and holder not in seen


def test_a_pause_a_cap_and_a_rate_each_say_so(flows, api):
    flow = as_flow(lambda: None)
    control_flow("default", "f", paused=True)
    run = flows.start(flow)
    assert page_url(FlowControl.objects.get()) in run.reason
    assert api("mo").get(f"/runs/{run.id}").json()["causes"][0]["url"] is None  # a page for admins
    limit_workspace("default", 0)
    control_flow("default", "f", paused=False)
    flows.settle()
    assert "A superuser can raise the workspace's limit." in run.reason
    limit_workspace("default", None)
    rated = bide.flow(name="rated", limit=bide.Limit(rate="1/h"))(lambda: None)
    assert [codes(flows.start(rated)) for _ in range(2)] == [[], ["rate_used_up"]]
    queues.pause(["runs"])
    assert codes(flows.start(flow)) == ["queue_paused"]


@pytest.fixture
def family(flows):
    """`top` fans out to children, each of which starts a leaf. Leaves listed in `blocked` block."""

    @bide.effect
    def charge() -> None:
        raise TimeoutError

    def start(size, blocked=(), **options):
        @bide.flow(name="leaf", **options)
        def leaf(n: int) -> None:
            charge() if n in blocked else bide.receive(f"go-{n}")

        middle = bide.flow(name="middle")(lambda n: bide.child(leaf, {"n": n}))
        return flows.start(as_flow(lambda: bide.map(lambda n: bide.child(middle, {"n": n}), range(size), 50)))

    return start


def test_a_blocked_descendant_is_found_at_any_depth_and_place(family, api, root):
    run = family(8, blocked=[7])
    action, admin = RecoveryAction.objects.get(), api("al", role="admin")
    (cause,) = admin.get(f"/runs/{run.id}").json()["causes"]
    assert (cause["code"], cause["run_id"]) == ("descendant_blocked", str(action.run_id))
    page = root.get(page_url(run.row))
    assert page_url(action) in links(page) and "middle, item 8 of 8 in map" in words(page)
    refused = admin.post(f"/runs/{action.run_id}/retry")
    assert (refused.status_code, refused.json()["recovery_action_id"]) == (409, str(action.id))
    assert f"/recovery-actions/{action.id}/resolve" in refused.json()["detail"]
    assert page_url(action) in reason(action.run)


def test_a_descendants_wait_is_explained_from_the_top(family, flows):
    run = family(2)
    assert "is waiting for the signal “go-0”" in run.reason
    flows.signal("GO-1")
    assert codes(run) == ["near_signal"] and "In its descendant leaf" in run.reason


def test_a_hidden_descendant_is_not_named(family, flows, api):
    run = family(2, blocked=[1], visible_to=["group:hr"])
    flows.signal("GO-0")
    (cause,) = api("mo").get(f"/runs/{run.id}").json()["causes"]
    assert (cause["sentence"], cause["url"]) == ("A descendant that is hidden from you is blocked.", None)


def test_a_large_family_and_a_list_cost_a_bounded_number_of_queries(family, api):
    run, viewer = family(MOST_CAUSES * 2), api("vi", role="viewer")
    for path, most in ((f"/runs/{run.id}", 50), ("/runs", 10)):
        with CaptureQueriesContext(connection) as made:
            assert viewer.get(path).status_code == 200
        assert len(made) <= most


@pytest.fixture
def open_transaction():
    """Calls a function in a transaction of another connection, which stays open until the test ends."""
    held, done = Event(), Event()

    def hold(function):
        with transaction.atomic():
            function()
            held.set()
            done.wait(60)
            transaction.set_rollback(True)
        connection.close()

    threads = []

    def start(function):
        threads.append(Thread(target=hold, args=[function]))
        threads[0].start()
        assert held.wait(60)

    yield start
    done.set()
    threads[0].join()


@pytest.mark.django_db(transaction=True)
def test_a_run_that_an_open_transaction_has_locked_says_so(flows, open_transaction):
    run = bide.start(as_flow(lambda: None))
    flows.jump("10s")
    assert "open_transaction" not in codes(run)
    open_transaction(lambda: queries.lock_run(run.id))
    assert codes(run)[0] == "open_transaction"


@pytest.mark.django_db(transaction=True)
def test_so_does_one_whose_signal_is_not_yet_committed(flows, open_transaction):
    open_transaction(lambda: bide.signal("paid"))
    run = flows.start(as_flow(lambda: bide.receive("paid")))
    assert (run.status, codes(run)[0]) == ("queued", "open_transaction")


def test_a_run_that_a_signal_has_woken_blames_no_transaction(flows):
    run = flows.start(as_flow(lambda: bide.receive("paid")))
    bide.signal("paid")
    assert codes(run) == ["no_worker"]


def test_a_wait_for_that_fails_the_run_names_its_call(flows):
    async def body():
        await asyncio.wait_for(bide.receive.aio("paid", name="payment"), 60)

    run = flows.start(as_flow(body))
    flows.advance("2m")
    assert run.reason == "TimeoutError: the flow gave up waiting for the signal payment after 1 min."


def test_a_holders_causes_reach_the_run_and_the_schedule_behind_it(flows):
    limit = bide.Limit(concurrency=1, keep=True)
    flow = bide.flow(name="pay", limit=limit)(lambda: bide.ask("Pay?", "group:finanse").outcome)
    holder = flows.start(flow, key="first")
    schedule = save_schedule("default", "hourly", flow="pay", every=timedelta(hours=1))
    flows.advance("61m")
    schedule.refresh_from_db()
    held, root = causes_of(Run.objects.get(id=schedule.last_run_id), Reader())
    assert (held.code, root.code, root.run_id) == ("slot_held", "no_such_group", holder.id)
    said = "In the slot's holder pay first: There is no group named “finanse”."
    assert said in ScheduleCheck(Reader()).obstacles(schedule)[0].reason


def test_only_a_few_holders_are_looked_into(flows):
    flow = bide.flow(name="pay", limit=bide.Limit(concurrency=5, keep=True))(lambda: bide.sleep("1d"))
    last = [flows.start(flow) for _ in range(6)][-1]
    assert codes(last) == ["slot_held"] * 3 + ["slots_held"] + ["holder_waiting"] * 3


def test_a_parked_run_whose_flow_is_not_loaded(family):
    run = family(2)
    del FLOWS["leaf"]
    assert codes(run) == ["flow_missing"] and "In its descendant leaf" in run.reason
    del FLOWS["f"]
    assert "The flow f is not loaded in the process that reports this. If the workers lack" in run.reason


def test_a_lease_that_has_lapsed(flows):
    run, until = bide.start(as_flow(lambda: None)), timezone.now() + timedelta(minutes=1)
    Run.objects.update(status="running", attempt_id=uuid4(), claim_expires_at=until)
    assert codes(run) == []
    flows.jump("2m")
    assert codes(run) == ["lease_lapsed"]


def test_a_queue_whose_workers_do_not_answer(flows):
    run, reader = bide.start(as_flow(lambda: None)), Reader()
    for silence, expected in ((timedelta(0), []), (timedelta(hours=1), ["queue_not_answering"])):
        reader.queues = {"runs": queues.QueueHealth("runs", 1, 1, silence, silence, None)}
        assert [cause.code for cause in causes_of(Run.objects.get(id=run.id), reader)] == expected


def test_an_operators_limit(flows):
    control_flow("default", "f", concurrency=0)
    run = flows.start(as_flow(lambda: None))
    assert codes(run) == ["operators_limit"] and page_url(FlowControl.objects.get()) in run.reason
