"""Every use of a private or undocumented name of kombu, Celery, Django or asyncio.

`tests/recovery/test_compat.py` has a contract test for each, so an upgrade that breaks one fails there.
"""

import asyncio
import copy
import dis
import inspect
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from functools import cache, partial, partialmethod
from importlib import import_module
from queue import Empty
from types import FrameType
from typing import Any

import kombu
import psycopg
import redis
from celery import Celery, signals
from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db.transaction import TransactionManagementError
from kombu.transport import redis as base, virtual

# Celery's own start-up steps, which Bide's must follow.
POOL_STEP = "celery.worker.components:Pool"
CONSUMER_STEP = "celery.worker.consumer.tasks:Tasks"
_state: Any = import_module("celery._state")
_AWAITING = ("SEND", "YIELD_VALUE", "RESUME", "JUMP_BACKWARD_NO_INTERRUPT", "CLEANUP_THROW", "END_SEND")
_TASK_IS_THREADS = sys.version_info >= (3, 14)


class QoS(base.QoS):
    """Lets go of a message even if Redis cannot be told.

    On a closed connection kombu raises AttributeError in each of these, and the worker exits. On any other
    error it keeps the message's slot, and a worker with no free slot never asks Redis for work again.
    The messages stay in Redis's list of unacknowledged ones, and the watcher sends Bide's again anyway.
    """

    def _is_open(self) -> bool:
        return self.channel.connection is not None and self.channel.connection.client is not None

    def restore_unacked(self, client: Any = None) -> None:
        if self._is_open():
            super().restore_unacked(client)
        elif self._delivered:
            self._delivered.clear()

    def ack(self, delivery_tag: Any) -> None:
        self._settle(delivery_tag, super().ack)

    def reject(self, delivery_tag: Any, requeue: bool = False) -> None:
        self._settle(delivery_tag, partial(super().reject, requeue=requeue))

    def _settle(self, delivery_tag: Any, tell_redis: Callable[[Any], None]) -> None:
        if self._is_open():
            try:
                tell_redis(delivery_tag)
            finally:
                virtual.QoS.ack(self, delivery_tag)


class RedisChannel(base.Channel):
    QoS = QoS
    _shared: Any = None

    @contextmanager
    def conn_or_acquire(self, client: Any = None) -> Iterator[Any]:
        # kombu builds a new client for every command, which costs more than the command.
        if client is None and (self._shared is None or self._shared.connection_pool is not self.pool):
            self._shared = self.Client(connection_pool=self.pool)
        yield client or self._shared


class SentinelChannel(RedisChannel, base.SentinelChannel):
    pass


class Transport(base.Transport):
    """kombu's Redis transport, changed to outlive a restart of Redis and to reuse its client."""

    Channel = RedisChannel


class SentinelTransport(base.SentinelTransport):
    Channel = SentinelChannel


class BrokerConnection(kombu.Connection):
    """Swaps in the transports above, whichever URL selected kombu's.

    Naming them in `broker_transport` would not do: kombu turns TLS on by the transport's name, and forgets
    the setting when it moves to the next URL of a list.
    """

    _REPLACED: dict[type, type] = {base.Transport: Transport, base.SentinelTransport: SentinelTransport}

    def get_transport_cls(self) -> Any:
        selected: Any = super().get_transport_cls()
        return self._REPLACED.get(selected, selected)

    def collect(self, socket_timeout: float | None = None) -> None:
        """kombu would make the timeout the whole process's meanwhile. See `keep_default_socket_timeout`."""
        super().collect(socket.getdefaulttimeout())


def keep_default_socket_timeout() -> None:
    """While a worker stops, Celery gives every new socket a timeout of 5 s, those of effects in hand too.

    The connections to Redis, for which that is meant, set their own timeouts.
    """
    worker: Any = import_module("celery.worker.worker")
    worker.default_socket_timeout = nullcontext


@cache
def send_heartbeats_once() -> None:
    """Celery retries a heartbeat event in the consumer's own loop, without a word, until Redis is back.

    Meanwhile the worker neither reports the outage nor heeds SIGTERM. An event that fails is buffered.
    """
    heart: Any = import_module("celery.worker.heartbeat").Heart
    heart._send = partialmethod(heart._send, retry=False)


def use_own_transports(app: "Celery[Any]") -> None:
    amqp: Any = app.amqp
    amqp.Connection = BrokerConnection


def redis_pool(channel: Any) -> redis.ConnectionPool:
    """A channel's connections, with the address, credentials, TLS and Sentinel that kombu worked out."""
    pool: redis.ConnectionPool = channel.pool
    return pool


def on_poll(consumer: Any, polled: Callable[[], None]) -> None:
    """Call `polled` whenever Redis answers a worker's request for a message, even with nothing."""
    handlers = consumer.task_consumer.channel.handlers
    read = handlers["BRPOP"]

    def read_and_report() -> None:
        try:
            read()
        except Empty:
            polled()
            raise
        polled()

    handlers["BRPOP"] = read_and_report


def has_free_slot(consumer: Any) -> bool:
    return bool(consumer.task_consumer.channel.qos.can_consume())


def task_message(app: "Celery[Any]", task: str, arguments: list[Any], eta: datetime | None) -> dict[str, Any]:
    """The arguments of `Producer.publish` for a task. `send_task` costs several times as much."""
    headers, properties, body, _ = app.amqp.as_task_v2(
        kombu.uuid(), task, tuple(arguments), {}, eta=eta, ignore_result=True, argsrepr="", kwargsrepr=""
    )
    return {"body": body, "headers": headers, **properties}


def add_queue(app: "Celery[Any]", name: str) -> None:
    """Have a worker serve this queue, unless `-Q` then names others."""
    if name not in app.amqp.queues:
        app.amqp.queues.select_add(kombu.Queue(name, kombu.Exchange(name), name))


def lift_time_limit(pool: Any, limit: int) -> None:
    """Have a prefork pool set no timer for a task with this limit. It keeps a cancelled one until due."""
    apply_async = pool.apply_async

    def apply_untimed(*args: Any, **options: Any) -> Any:
        job = apply_async(*args, **options)
        if options.get("timeout") == limit and hasattr(job, "_soft_timeout"):
            job._timeout = job._soft_timeout = 0  # they are read later, when a child accepts the job
        return job

    pool.apply_async = apply_untimed


def keep_connections_for(app: Any, kind: type) -> None:
    """Stop Celery's Django support from reconnecting around tasks of this class. For others it still does."""
    for fixup in app._fixups:
        if worker_fixup := getattr(fixup, "worker_fixup", None):
            worker_fixup.close_database = partial(_unless_in_task, kind, worker_fixup.close_database)


def _unless_in_task(kind: type, call: Callable[[], None], **_: Any) -> None:
    if not isinstance(_state.get_current_task(), kind):
        call()


@contextmanager
def default_app_kept() -> Iterator[None]:
    """The first app that is made becomes the one that other threads see, whatever `set_as_current` says."""
    before = _state.default_app
    try:
        yield
    finally:
        _state.set_default_app(before)


def _project_apps(app: Any) -> list[Any]:
    return [other for other in _state._get_active_apps() if other is not app and other.set_as_current]


def stay_in_background(app: Any) -> None:
    """A worker makes its app the current one. Have it leave the project's there, for the tasks steps send."""

    def unless_taken(take: Callable[[], None]) -> None:
        others = _project_apps(app)
        if not others:
            return take()
        if _state.default_app not in others:
            _state.set_default_app(
                _state._tls.current_app if _state._tls.current_app in others else others[0]
            )

    app.set_current = partial(unless_taken, app.set_current)
    app.set_default = partial(unless_taken, app.set_default)
    # A prefork child sets the default, which is what its other threads see, without that method.
    signals.worker_process_init.connect(lambda **_: unless_taken(lambda: None), weak=False)


def displaced_app(app: "Celery[Any]") -> "Celery[Any] | None":
    """The app that was made first, if this one has since become the current app."""
    first: Celery[Any] = _state.default_app
    return first if _state._tls.current_app is app and first in _project_apps(app) else None


def is_green(pool: Any) -> bool:
    """Whether a pool, given by name or as a class, is one of greenlets."""
    from celery.concurrency import get_implementation

    return bool(getattr(get_implementation(pool), "is_green", False))


def served_queues(app: "Celery[Any]") -> list[str]:
    return list(app.amqp.queues.consume_from)


def may_hold_waiting_task() -> bool:
    """Whether this worker has received a task that waits for a slot. A prefork child cannot tell."""
    from celery.worker import state  # slow to import, and loaded already in a worker

    return not state.active_requests or len(state.reserved_requests) > len(state.active_requests)


def tasks_in_hand() -> int:
    """How many tasks this worker is running. Only its main process can tell."""
    from celery.worker import state

    return len(state.active_requests)


@contextmanager
def raw_cursor(database: Any = None) -> Iterator[psycopg.RawCursor[Any]]:
    """A cursor on Django's connection and in its transaction. Django's own would quote values in Python."""
    database = database or connections[DEFAULT_DB_ALIAS]
    database.close_if_health_check_failed()
    if database.connection is None:
        database.ensure_connection()
    database.validate_no_broken_transaction()
    with database.wrap_database_errors, psycopg.RawCursor(database.connection) as cursor:
        yield cursor


def connection_for_any_thread() -> Any:
    """One more connection to the default database, made as Django makes its own. Threads must take turns."""
    database = connections.create_connection(DEFAULT_DB_ALIAS)
    database.inc_thread_sharing()
    return database


def on_new_connection(prepare: Callable[[psycopg.Connection[Any], dict[str, Any]], None]) -> None:
    """Have each new connection to the default database prepared, given its options, before any statement.

    `connection_created` is too late for that: Django has set the time zone by then.
    """
    backend: Any = type(connections[DEFAULT_DB_ALIAS])
    connect = backend.get_new_connection

    def get_new_connection(wrapper: Any, options: dict[str, Any]) -> Any:
        made = connect(wrapper, options)
        if wrapper.alias == DEFAULT_DB_ALIAS:
            prepare(made, options)
        return made

    backend.get_new_connection = get_new_connection


def connection_options() -> dict[str, Any]:
    """The arguments of `psycopg.connect` for Django's database."""
    options: dict[str, Any] = connections[DEFAULT_DB_ALIAS].get_connection_params()
    del options["cursor_factory"]
    return options


def connection_pool() -> Any:
    """psycopg's pool, or None in a process that has none."""
    return getattr(connection, "pool", None)


def close_pool(database: Any) -> None:
    """Close psycopg's pool and end its threads. The next query opens another."""
    if getattr(database, "pool", None):
        database.close_pool()


def skip_health_check() -> None:
    """Spare the next query Django's round trip to test the connection."""
    connection.health_check_done = True  # type: ignore[attr-defined]


def connection_had_errors() -> bool:
    return bool(connection.errors_occurred)


def check_before_next_query(database: Any) -> None:
    """Have Django test this connection before it is next used, and open another if it is dead."""
    database.health_check_enabled, database.health_check_done = True, False


def transaction_depth(database: Any) -> int:
    return len(database.atomic_blocks)


def roll_back_to_depth(database: Any, depth: int) -> bool:
    """Leave the `atomic` blocks above this depth, as an error would. Returns whether there were any."""
    blocks = database.atomic_blocks[depth:]
    for block in reversed(blocks):
        block.__exit__(RuntimeError, RuntimeError(), None)
    return bool(blocks)


@contextmanager
def shared_connection(database: Any = None) -> Iterator[Any]:
    """A connection, by default this thread's, which any thread may use until the block ends."""
    database = database or connections[DEFAULT_DB_ALIAS]
    database.inc_thread_sharing()
    try:
        yield database
    finally:
        database.dec_thread_sharing()


def view_of_connection(database: Any) -> Any:
    """A second wrapper of the same connection, in the same transaction, for another thread's savepoints."""
    view = copy.copy(database)
    for name in ("savepoint_ids", "atomic_blocks", "execute_wrappers"):
        setattr(view, name, list(getattr(database, name)))
    view.inc_thread_sharing()
    return view


def group_has_aborted(group: Any) -> bool:
    """Whether a `TaskGroup` has cancelled its tasks."""
    return bool(group._aborting)


def errors_of_group(group: Any) -> list[BaseException]:
    """Those that the tasks of a `TaskGroup` have raised so far, until it raises them itself."""
    return list(group._errors or ())


def group_has_ended(group: Any) -> bool:
    return bool(group._exiting and not group._tasks)


def finished_in_cancelled_gather(caller: FrameType, task: asyncio.Task[Any]) -> list[Any]:
    """The finished futures, however nested, of a gather that is cancelling this task in `caller`.

    A gather cancels each of its tasks, so they are given for its first alone.
    """
    if caller.f_code.co_qualname != "_GatheringFuture.cancel":
        return []
    if task is not next(one for one in caller.f_locals["self"]._children if isinstance(one, asyncio.Task)):
        return []
    while caller.f_back and caller.f_back.f_code is caller.f_code:  # the outermost
        caller = caller.f_back
    futures = list(caller.f_locals["self"]._children)
    for future in futures:
        futures.extend(getattr(future, "_children", ()))
    return [future for future in futures if future.done()]


def is_wait_for(frame: FrameType) -> bool:
    return frame.f_code is asyncio.wait_for.__code__


def cancelling_wait_for(caller: FrameType) -> FrameType | None:
    """The `wait_for` that is cancelling its task in `caller`, as it does before Python 3.12."""
    return caller.f_back if caller.f_back and is_wait_for(caller.f_back) else None


def shielded_in(caller: FrameType) -> Any:
    """The future that `asyncio.shield` wraps, if `caller` is that function making the wrapper."""
    return caller.f_locals["inner"] if caller.f_code is asyncio.shield.__code__ else None


def unexpire_timeout(caller: FrameType) -> None:
    """Make `expired()` false, if `caller` is a timeout taking its cancel back as its block ends normally."""
    if caller.f_code is asyncio.Timeout.__aexit__.__code__ and caller.f_locals["exc_type"] is None:
        timeout = caller.f_locals["self"]
        timeout._state = type(timeout._state).EXITED


def discards_awaited(frame: FrameType) -> bool:
    """Whether the `await` that a frame is at is a statement of its own, whose value nothing gets.

    `asyncio.wait_for` only hands the value on, so the coroutine that awaits it decides.
    """
    while is_wait_for(frame) and frame.f_back and frame.f_back.f_code.co_flags & inspect.CO_COROUTINE:
        frame = frame.f_back
    after = (one.opname for one in dis.get_instructions(frame.f_code) if one.offset > frame.f_lasti)
    return next((name for name in after if name not in _AWAITING), None) == "POP_TOP"


@contextmanager
def as_running_loop(loop: Any) -> Iterator[None]:
    outer, task = asyncio._get_running_loop(), _leave_threads_task()
    asyncio._set_running_loop(loop)
    try:
        yield
    finally:
        _leave_threads_task()  # one that was abandoned in the middle of a step
        asyncio._set_running_loop(outer)
        if task and outer:
            asyncio._enter_task(outer, task)


def _leave_threads_task() -> asyncio.Task[Any] | None:
    """From Python 3.14 the current task is the thread's, not the loop's, so it must change with the loop."""
    loop = asyncio._get_running_loop()
    if _TASK_IS_THREADS and loop and (task := asyncio.current_task(loop)):
        asyncio._leave_task(loop, task)
        return task
    return None


def running_loop() -> Any:
    return asyncio._get_running_loop()


def outside_event_loop() -> AbstractContextManager[None]:
    """Hide a flow's event loop from code that is none of its tasks. Any other loop stays, as in a test.

    Django keeps a thread's connections apart by whether a loop is running.
    """
    loop = running_loop()
    return as_running_loop(loop.outer_loop) if hasattr(loop, "outer_loop") else nullcontext()


@contextmanager
def as_current_task(task: asyncio.Task[Any]) -> Iterator[None]:
    asyncio._enter_task(task.get_loop(), task)
    try:
        yield
    finally:
        asyncio._leave_task(task.get_loop(), task)


@contextmanager
def between_tasks() -> Iterator[None]:
    """Let the current task, if there is one, run its loop's other tasks on its own stack."""
    if task := asyncio.current_task():
        asyncio._leave_task(task.get_loop(), task)
    try:
        yield
    finally:
        if task:
            asyncio._enter_task(task.get_loop(), task)


def use_message_storage(request: Any, storage: Any) -> None:
    """Have django.contrib.messages put this request's messages there."""
    request._messages = storage


def prepend_template_engines(first: Callable[[], list[Any]]) -> None:
    """Have Django's loader try the engines that `first` returns, whenever its caller names none."""
    from django.template import loader

    usual = vars(loader)["_engine_list"]
    vars(loader)["_engine_list"] = lambda using=None: usual(using) if using else [*first(), *usual(using)]


class CompiledQuerySet:
    """A queryset's SQL, which any thread can run with other parameters. Django still builds the rows."""

    def __init__(self, queryset: Any) -> None:
        self._queryset = queryset
        self._compiler = compiler = queryset.all().query.get_compiler(queryset.db)
        self._sql, self.params = compiler.as_sql()
        self._converters = compiler.get_converters([one[0] for one in compiler.select[: compiler.col_count]])

    def rows(self, params: list[Any]) -> list[Any]:
        queryset, compiler = self._queryset.all(), copy.copy(self._compiler)
        compiler.using = queryset.db
        compiler.connection = connections[compiler.using]
        if queryset.query.select_for_update and compiler.connection.get_autocommit():
            raise TransactionManagementError("select_for_update cannot be used outside of a transaction.")
        compiler.as_sql = lambda: (self._sql, tuple(params))
        compiler.get_converters = lambda expressions: self._converters
        queryset.query.get_compiler = lambda *args, **kwargs: compiler
        return list(queryset)
