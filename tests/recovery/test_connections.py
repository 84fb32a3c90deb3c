"""What users' code leaves on a database connection reaches neither Bide nor the next run."""

import asyncio
import threading
from contextlib import suppress

import psycopg
import pytest
from django.db import Error, connection, transaction

import bide
from recovery.base.compat import connection_options
from recovery.base.threads import AbandonableThread
from recovery.models import Evidence, Run, Workspace
from tests.support.committing import committing_flows
from tests.support.ledger import eventually

pytestmark = pytest.mark.filterwarnings("ignore::bide.testing.FlowWarning")


flows = committing_flows


def sql(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchone() if cursor.description else None


def committed(query):
    with psycopg.connect(**connection_options()) as other:
        return other.execute(query).fetchall()


def failed_transaction():
    sql("BEGIN")
    Workspace.objects.create(name="lost")
    with suppress(Error):
        sql("SELECT 1 / 0")


def writing_after(begin):
    return lambda: (begin(), Workspace.objects.create(name="lost"))


IDLE_IN_TRANSACTION = """
    SELECT FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'
"""
LEFT_OPEN = {
    "BEGIN": writing_after(lambda: sql("BEGIN")),
    "the driver's own": writing_after(lambda: (sql("SELECT 1"), connection.connection.execute("BEGIN"))),
    "autocommit off": writing_after(lambda: transaction.set_autocommit(False)),
    "atomic": writing_after(lambda: transaction.atomic().__enter__()),
    "failed": failed_transaction,
}


def assert_the_next_run_is_unharmed(flows):
    flows.start(bide.flow(name="next")(lambda: None))
    assert committed("SELECT status FROM bide_run WHERE flow = 'next'") == [("succeeded",)]
    assert not Workspace.objects.filter(name="lost").exists()


@pytest.mark.parametrize("timeout", [None, "1m"])
@pytest.mark.parametrize("leave_open", LEFT_OPEN.values(), ids=LEFT_OPEN)
def test_a_step_that_leaves_a_transaction_open_fails(flows, leave_open, timeout):
    step = bide.step(name="sloppy", retries=3, timeout=timeout)(lambda: leave_open() and None)
    run = flows.start(bide.flow(name="f")(lambda: step()))
    assert (run.status, "sloppy left a database transaction open" in run.reason) == ("failed", True)
    assert_the_next_run_is_unharmed(flows)


def test_a_step_that_raises_in_an_open_transaction_keeps_its_own_error(flows):
    step = bide.step(name="sloppy")(lambda: (LEFT_OPEN["BEGIN"](), 1 / 0))
    assert "ZeroDivisionError" in flows.start(bide.flow(name="f")(lambda: step())).reason
    assert_the_next_run_is_unharmed(flows)


def test_an_effect_that_leaves_a_transaction_open_goes_to_review_with_what_it_returned(flows):
    pay = bide.effect(name="pay")(lambda: LEFT_OPEN["BEGIN"]() and "receipt 7")
    assert flows.start(bide.flow(name="f")(lambda: pay())).status == "blocked"
    assert "receipt 7" in Evidence.objects.get(kind="returned").data
    assert_the_next_run_is_unharmed(flows)


@pytest.mark.parametrize("then", [lambda: None, bide.now], ids=["ends", "calls"])
@pytest.mark.parametrize("leave_open", LEFT_OPEN.values(), ids=LEFT_OPEN)
def test_a_body_that_leaves_a_transaction_open_fails(flows, leave_open, then):
    run = flows.start(bide.flow(name="f")(lambda: str([leave_open(), then()])))
    assert (run.status, "transaction" in run.reason) == ("failed", True)
    assert_the_next_run_is_unharmed(flows)


@pytest.mark.parametrize(
    "statement",
    [
        "SET search_path = nowhere",
        "select 1;  set default_transaction_read_only = on",
        "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY",
        "SELECT set_config('search_path', 'nowhere', false)",
    ],
)
def test_a_sessions_settings_end_with_their_step(flows, statement):
    step = bide.step(name="sets")(lambda: sql(statement) and None)
    assert flows.start(bide.flow(name="f")(lambda: step())).status == "succeeded"
    assert_the_next_run_is_unharmed(flows)


def test_a_tidy_step_keeps_its_connection(flows):
    @bide.step
    def tidy() -> int:
        with transaction.atomic():
            sql("SET LOCAL statement_timeout = '1min'; SELECT set_config('app.tenant', 'a', true)")
            Run.objects.update(priority=1)
        return sql("SELECT pg_backend_pid()")[0]

    assert len(set(flows.start(bide.flow(name="f")(lambda: [tidy(), tidy()])).result)) == 1


def others():
    query = "SELECT pid FROM pg_stat_activity WHERE application_name = 'overrun'"
    return committed(query)


@pytest.fixture
def gate(flows):
    event = threading.Event()
    yield event
    event.set()
    for thread in threading.enumerate():  # or an effect's late report would meet the emptying of the tables
        if isinstance(thread, AbandonableThread):
            thread.join(20)


def in_a_transaction(gate):
    with transaction.atomic():
        Workspace.objects.create(name="lost")
        gate.wait()


def polling(gate):
    while not gate.wait(0.02):
        with suppress(Error):
            sql("SET application_name = overrun")


OVERRUNS = {
    "idle": lambda gate: gate.wait(),
    "in a query": lambda gate: sql("SELECT pg_sleep(600)"),
    "in a transaction": in_a_transaction,
    "polling": polling,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "how"), [("step", how) for how in OVERRUNS] + [("effect", "idle"), ("effect", "in a query")]
)
def test_a_call_that_has_timed_out_loses_its_connection(flows, settings, gate, kind, how):
    settings.BIDE_LEASE = "1s"
    pids = []

    def overrun():
        pids.append(sql("SET application_name = overrun") or sql("SELECT pg_backend_pid()"))
        OVERRUNS[how](gate)

    call = getattr(bide, kind)(name="slow", timeout=0.5)(overrun)
    flows.start(bide.flow(name="f")(lambda: call()))
    eventually(lambda: pids and not others(), 20)
    assert_the_next_run_is_unharmed(flows)


def test_an_effect_that_has_timed_out_can_still_write_down_its_receipt(flows, gate):
    @bide.effect(timeout=0.5)
    def pay() -> str:
        sql("SET application_name = overrun")
        gate.wait()
        return Workspace.objects.create(name="receipt").name

    flows.start(bide.flow(name="f")(lambda: pay()))
    eventually(lambda: not others(), 20)
    gate.set()
    assert "receipt" in eventually(Evidence.objects.filter(kind="late_result").first, 20).data


def test_a_transaction_left_open_in_a_thread_of_an_async_step_is_found(flows):
    @bide.step
    async def careless() -> None:
        await asyncio.to_thread(LEFT_OPEN["autocommit off"])

    run = flows.start(bide.flow(name="threaded")(lambda: careless()))
    assert "left a database transaction open" in run.reason
    eventually(lambda: not committed(IDLE_IN_TRANSACTION))


@pytest.mark.parametrize(
    ("statement", "left"),
    [
        ("SELECT pg_advisory_lock(77)", "SELECT FROM pg_locks WHERE objid = 77 AND pid = pg_backend_pid()"),
        ("CREATE TEMP TABLE bide_run ()", "SELECT FROM pg_class WHERE relnamespace = pg_my_temp_schema()"),
    ],
)
def test_a_sessions_locks_and_tables_end_with_the_step(flows, statement, left):
    careless = bide.step(name="careless")(lambda: bool(sql(statement)))
    assert flows.start(bide.flow(name="session")(lambda: careless())).status == "succeeded"
    assert sql(left) is None
