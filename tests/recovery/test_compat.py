"""What Bide assumes of the private names of kombu, Celery and Django. Widen a bound only if these pass."""

import asyncio
import socket
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime
from queue import Empty
from types import SimpleNamespace
from unittest.mock import Mock, patch

import psycopg
import pytest
import redis
from billiard.pool import ApplyResult
from celery import Celery, bootsteps
from celery.worker import WorkController, state
from celery.worker.consumer import Consumer
from celery.worker.heartbeat import Heart
from django.db import DatabaseError, DataError, InterfaceError, connection, connections, transaction
from kombu.utils.imports import symbol_by_name
from psycopg_pool import ConnectionPool

from bide._local.processes import free_port
from recovery.base import compat


@pytest.fixture
def broker(redis_server):
    options = {"global_keyprefix": "compat:"}
    with compat.BrokerConnection(redis_server.url, transport_options=options) as opened:
        yield opened


@pytest.fixture
def app(redis_server):
    with Celery("compat", broker=redis_server.url, set_as_current=False, fixups=[]) as made:
        yield made


@pytest.mark.parametrize(
    ("step", "owner"), [(compat.POOL_STEP, WorkController), (compat.CONSUMER_STEP, Consumer)]
)
def test_celery_starts_the_steps_that_bides_own_follow(step, owner):
    assert step in owner.Blueprint.default_steps
    assert issubclass(symbol_by_name(step), bootsteps.StartStopStep)


def test_dropping_a_broken_connection_leaves_other_threads_sockets_as_they_are(broker, monkeypatch):
    seen = []
    broker.connect()
    monkeypatch.setattr(broker, "_do_close_self", lambda: seen.append(socket.getdefaulttimeout()))
    broker.collect(socket_timeout=5)
    assert seen == [None]


@pytest.mark.parametrize("ending", ["ack", "reject", "requeue"])
def test_a_task_that_outlives_its_connection_to_redis_does_not_end_the_worker(broker, ending):
    queue = broker.SimpleQueue(f"outlived-{ending}")
    queue.put("work")
    message = queue.get(timeout=60)
    broker.close()  # as Celery does before it connects again
    message.channel._disconnect_pools()  # as kombu does on each error while Redis is unavailable
    getattr(message, ending)()
    assert message.acknowledged


@pytest.mark.parametrize("ending", ["ack", "reject", "requeue"])
def test_a_message_gives_up_its_slot_when_redis_cannot_be_told(broker, ending):
    queue = broker.SimpleQueue(f"untold-{ending}")
    consumer = SimpleNamespace(task_consumer=queue.consumer)
    queue.consumer.qos(prefetch_count=1)
    queue.put("work")
    message = queue.get(timeout=60)
    assert not compat.has_free_slot(consumer)
    with patch.object(broker, "port", free_port()), pytest.raises(redis.ConnectionError):
        message.channel._disconnect_pools()
        getattr(message, ending)()
    message.channel._disconnect_pools()
    assert compat.has_free_slot(consumer)


def test_no_heartbeat_event_is_retried():
    compat.send_heartbeats_once()
    eventer, timer = Mock(), Mock()
    heart = Heart(timer, eventer)
    heart.start()
    _, beat, arguments = timer.call_repeatedly.call_args.args
    beat(*arguments)
    heart.stop()
    assert [call.kwargs["retry"] for call in eventer.send.call_args_list] == [False] * 3


def test_a_channel_reuses_its_client_until_its_pool_is_replaced(broker):
    def client():
        with broker.default_channel.conn_or_acquire() as acquired:
            return acquired

    first = client()
    assert client() is first
    broker.default_channel._disconnect_pools()
    assert client() is not first and client().ping()


def test_a_queues_messages_are_in_the_named_list(broker, redis_server):
    queue = broker.SimpleQueue("listed")
    queue.put("work")
    with redis.Redis.from_url(redis_server.url) as client:
        assert client.llen("compat:listed") == 1
    assert redis.Redis(connection_pool=compat.redis_pool(queue.channel)).llen("compat:listed") == 1


@pytest.mark.parametrize(
    "url",
    [
        "redis://127.0.0.1:1",
        "rediss://127.0.0.1:1",
        "redis+socket:///nowhere",
        "sentinel://127.0.0.1:1;sentinel://127.0.0.1:2",
    ],
)
def test_every_kind_of_redis_gets_bides_transport_and_keeps_it(app, url):
    compat.use_own_transports(app)
    opened = app.connection_for_read(url).clone()
    opened.maybe_switch_next()
    channel = opened.transport.Channel
    assert issubclass(channel, compat.RedisChannel)
    assert issubclass(channel, compat.SentinelChannel) == url.startswith("sentinel")
    assert bool(opened.ssl) == url.startswith("rediss")


def test_polls_and_free_slots_can_be_seen(broker):
    queue, polls = broker.SimpleQueue("polled"), []
    consumer = SimpleNamespace(task_consumer=queue.consumer)
    queue.consumer.qos(prefetch_count=1)
    compat.on_poll(consumer, lambda: polls.append(1))
    while not polls:  # Redis answers with nothing after a second
        with suppress(Empty):
            queue.get(timeout=0.2)
    assert compat.has_free_slot(consumer)
    polls.clear()
    queue.put("work")
    message = queue.get(timeout=60)
    assert polls and not compat.has_free_slot(consumer)
    message.ack()


def test_a_prefork_pool_sets_no_timer_for_a_lifted_limit():
    def apply_async(timeout, soft_timeout):
        return ApplyResult({}, None, timeout=timeout, soft_timeout=soft_timeout, on_timeout_set=note)

    def note(job, soft, hard):
        timers.append((soft, hard))

    timers, pool = [], SimpleNamespace(apply_async=apply_async)
    compat.lift_time_limit(pool, 99)
    for limit in (99, 5):
        pool.apply_async(timeout=limit, soft_timeout=limit)._ack(None, 1.0, 1, None)
    assert timers == [(0, 0), (5, 5)]


def test_a_task_message_is_what_celery_would_send(app):
    eta = datetime(2031, 1, 2, tzinfo=UTC)
    with app.connection_for_write() as opened:
        queue = opened.SimpleQueue("compared")
        app.send_task("t", [1], eta=eta, ignore_result=True, queue="compared")
        queue.producer.publish(routing_key="compared", **compat.task_message(app, "t", [1], eta))
        theirs, ours = queue.get(timeout=60), queue.get(timeout=60)
        theirs.ack(), ours.ack()
    assert ours.payload == theirs.payload
    for name in ("task", "eta", "lang", "ignore_result", "retries"):
        assert ours.headers[name] == theirs.headers[name]


def test_an_added_queue_is_served_unless_others_are_selected(app):
    compat.add_queue(app, "runs")
    assert set(compat.served_queues(app)) == {"celery", "runs"}
    app.amqp.queues.select(["io"])
    assert compat.served_queues(app) == ["io"]


def test_a_task_that_is_reserved_but_not_started_counts_as_waiting():
    class Request:
        name = "t"

        def __init__(self, id):
            self.id = id

    running, waiting = Request("a"), Request("b")
    try:
        state.task_reserved(running), state.task_accepted(running)
        assert not compat.may_hold_waiting_task()
        state.task_reserved(waiting)
        assert compat.may_hold_waiting_task()
        assert compat.tasks_in_hand() == 1
    finally:
        state.reset_state()


def test_the_raw_cursor_shares_djangos_transaction_and_errors(db):
    depth = compat.transaction_depth(connection)
    with pytest.raises(DataError), transaction.atomic(), compat.raw_cursor() as raw:
        assert compat.transaction_depth(connection) == depth + 1
        connection.cursor().execute("SET LOCAL application_name = 'shared'")
        assert raw.execute("SELECT current_setting($1)", ["application_name"]).fetchone() == ("shared",)
        raw.execute("SELECT 1 / 0")


def test_a_direct_connection_reaches_djangos_database(db):
    with psycopg.connect(**compat.connection_options()) as direct:
        assert direct.info.dbname == connection.settings_dict["NAME"]


@pytest.fixture
def fresh(db):
    """Puts a new connection, outside the test's transaction, in the place of Django's."""
    own, made = connections["default"], []

    def connect(**settings):
        made.append(own.copy())
        made[-1].settings_dict |= settings
        connections["default"] = made[-1]
        return made[-1]

    yield connect
    connections["default"] = own
    for one in made:
        one.close()
        one.close_pool()


def test_the_health_check_can_be_skipped_and_an_error_is_remembered(fresh):
    database = fresh(CONN_HEALTH_CHECKS=True, CONN_MAX_AGE=None)
    database.ensure_connection()
    database.close_if_unusable_or_obsolete()  # as before each task
    database.connection.close()
    assert not compat.connection_had_errors()
    compat.skip_health_check()
    with pytest.raises((DatabaseError, InterfaceError)):  # a health check would have connected again
        database.cursor().execute("SELECT 1")
    assert compat.connection_had_errors()


def test_the_pool_is_found_if_there_is_one(fresh):
    assert compat.connection_pool() is None
    fresh(CONN_MAX_AGE=0, OPTIONS={"pool": True})
    assert isinstance(pool := compat.connection_pool(), ConnectionPool)
    compat.close_pool(connections["default"])
    assert compat.connection_pool() is not pool


def test_a_connection_that_was_cut_can_be_replaced_at_the_next_query(fresh):
    database = fresh(CONN_HEALTH_CHECKS=False)
    database.ensure_connection()
    database.connection.close()
    compat.check_before_next_query(database)
    assert database.cursor().execute("SELECT 1").fetchone() == (1,)


def test_atomic_blocks_that_were_never_left_can_be_rolled_back(fresh):
    database = fresh()
    for _ in range(2):
        transaction.atomic().__enter__()
        database.cursor().execute("SET application_name = 'left open'")
    assert (compat.roll_back_to_depth(database, 0), compat.roll_back_to_depth(database, 0)) == (True, False)
    assert database.get_autocommit() and not database.in_atomic_block
    assert database.cursor().execute("SHOW application_name").fetchone() != ("left open",)


def test_another_thread_can_use_a_shared_connection(db):
    got = []
    with compat.shared_connection() as shared:
        thread = threading.Thread(target=lambda: got.append(shared.cursor().execute("SELECT 1").fetchone()))
        thread.start()
        thread.join()
    assert got == [(1,)] and not shared.allow_thread_sharing


def test_a_new_connection_is_prepared_before_its_first_statement(db, monkeypatch):
    other, seen = connection.copy(), []
    monkeypatch.setattr(type(other), "get_new_connection", type(other).get_new_connection)  # to undo it
    other.settings_dict["TIME_ZONE"] = "Asia/Tokyo"
    compat.on_new_connection(lambda made, options: seen.append((str(made.info.timezone), options["dbname"])))
    other.connect()
    other.close()
    [(zone, name)] = seen
    assert zone != "Asia/Tokyo" and name == other.settings_dict["NAME"]


def test_a_running_loop_and_its_current_task_can_be_set():
    loop = asyncio.new_event_loop()
    task = loop.create_task(asyncio.sleep(0))
    with compat.as_running_loop(loop), compat.as_current_task(task):
        assert (asyncio.get_running_loop(), asyncio.current_task()) == (loop, task)
        with compat.between_tasks():
            assert asyncio.current_task() is None
        assert asyncio.current_task() is task
    assert compat.running_loop() is not loop
    with compat.as_running_loop(None):
        loop.run_until_complete(task)
    loop.close()


def test_a_view_of_a_connection_has_savepoints_of_its_own(db):
    database = connections["default"]
    database.ensure_connection()
    view = compat.view_of_connection(database)
    view.savepoint_ids.append("own")
    assert view.connection is database.connection and "own" not in database.savepoint_ids


def test_the_loader_tries_prepended_engines_only_while_they_are_offered(monkeypatch):
    from django.template import loader
    from django.template.backends.django import DjangoTemplates

    monkeypatch.setattr(loader, "_engine_list", loader._engine_list)
    loaders = [("django.template.loaders.locmem.Loader", {"admin/base.html": "ours"})]
    offered = [DjangoTemplates({"NAME": "x", "DIRS": [], "APP_DIRS": False, "OPTIONS": {"loaders": loaders}})]
    compat.prepend_template_engines(lambda: offered)
    assert loader.render_to_string("admin/base.html") == "ours"
    offered.clear()
    assert loader.get_template("admin/base.html").template.source != "ours"


@pytest.mark.parametrize("fails", [False, True])
def test_a_task_group_shows_whether_it_has_aborted_and_ended(fails):
    async def states():
        with suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                during = compat.group_has_aborted(group), compat.group_has_ended(group)
                group.create_task(asyncio.sleep("never" if fails else 0))
        return during, (compat.group_has_aborted(group), compat.group_has_ended(group))

    assert asyncio.run(states()) == ((False, False), (fails, True))


def test_a_task_group_shows_its_first_error_while_it_cancels_the_other_tasks():
    seen = []

    async def fail():
        async with asyncio.TaskGroup() as group:
            task = group.create_task(asyncio.sleep(60))
            task.add_done_callback(lambda _: seen.extend(compat.errors_of_group(group)))
            group.create_task(asyncio.sleep("never"))

    with pytest.raises(ExceptionGroup) as raised:
        asyncio.run(fail())
    assert seen == list(raised.value.exceptions)


def test_a_cancelled_gather_shows_its_finished_tasks_once():
    seen = []

    class Probe(asyncio.Task):
        def cancel(self, msg=None):
            seen.extend(compat.finished_in_cancelled_gather(sys._getframe(1), self))
            return super().cancel(msg)

    async def cancel():
        done, *asleep = (Probe(asyncio.sleep(seconds)) for seconds in (0, 60, 60))
        inner = asyncio.gather(done)
        outer = asyncio.gather(inner, asyncio.gather(*asleep))
        await inner
        outer.cancel()
        await asyncio.wait([outer])
        return [inner, done]

    assert asyncio.run(cancel()) == seen


def test_a_frame_shows_whether_it_discards_what_it_awaits():
    seen = []

    class Probe:
        def __await__(self):
            yield
            seen.append(compat.discards_awaited(sys._getframe(1)))

    async def awaits():
        await Probe()
        with suppress(KeyError):
            await Probe()
        await asyncio.wait_for(Probe(), None)
        kept = await Probe()
        if await Probe():
            return kept
        return await Probe()

    for _ in range(100):  # the interpreter specialises code that it runs often
        asyncio.run(awaits())
    assert seen == [True, True, True, False, False, False] * 100


def test_a_shield_shows_what_it_wraps():
    async def shields():
        loop, inner, seen = asyncio.get_running_loop(), asyncio.create_task(asyncio.sleep(0)), []

        def create_future():
            seen.append(compat.shielded_in(sys._getframe(1)))
            return asyncio.Future()

        with patch.object(loop, "create_future", create_future):
            loop.create_future()
            await asyncio.shield(inner)
        return seen == [None, inner]

    assert asyncio.run(shields())
