"""Bide in a project's own Celery app, whatever its settings, and in a second app beside it."""

import types

import pytest
from celery import Celery, _state, beat, signals
from django.core.checks import run_checks

import bide
from recovery.base.redis_client import celery_app, redis_state

LIMITS = "CELERY_TASK_SOFT_TIME_LIMIT, CELERY_TASK_TIME_LIMIT = 2, 3.5"
EVERYTHING_ELSE = """
    from kombu import Queue

    CELERY_TASK_ANNOTATIONS = {"*": {"rate_limit": "1/h", "soft_time_limit": 1, "time_limit": 2}}
    CELERY_TASK_DEFAULT_RATE_LIMIT = "1/h"
    CELERY_TASK_ALWAYS_EAGER = True
    CELERY_TASK_SERIALIZER, CELERY_ACCEPT_CONTENT = "pickle", ["pickle"]
    CELERY_TASK_ROUTES = {"*": {"queue": "nobody_serves_this"}}
    CELERY_TASK_QUEUES = [Queue("shop", routing_key="shop.#")]
    CELERY_TASK_CREATE_MISSING_QUEUES, CELERY_TASK_DEFAULT_QUEUE = False, "shop"
    CELERY_TASK_DEFAULT_PRIORITY, CELERY_TASK_DEFAULT_EXPIRES = 9, 0.001
    CELERY_RESULT_BACKEND = CELERY_BROKER_URL
    CELERY_TASK_TRACK_STARTED = CELERY_TASK_STORE_ERRORS_EVEN_IF_IGNORED = True
    CELERY_TASK_ACKS_LATE = CELERY_TASK_REJECT_ON_WORKER_LOST = True
    CELERY_TASK_ACKS_ON_FAILURE_OR_TIMEOUT = False
    CELERY_WORKER_PREFETCH_MULTIPLIER = 64
    CELERY_WORKER_MAX_TASKS_PER_CHILD = CELERY_WORKER_MAX_MEMORY_PER_CHILD = 1
    CELERY_BROKER_TRANSPORT_OPTIONS = {
        "visibility_timeout": 1, "global_keyprefix": "shop:", "priority_steps": list(range(10)), "sep": ":"
    }
    CELERY_ENABLE_UTC, CELERY_TIMEZONE, TIME_ZONE = False, "Pacific/Auckland", "America/Los_Angeles"
"""
OWN_TASK_CLASS = """
    class NeedsTenant(app.Task):
        def __call__(self, *args, tenant, **kwargs):
            return super().__call__(*args, **kwargs)

    app.Task = NeedsTenant
"""
PAY = "assert bide.start(payments.pay_six).result(120) == 6"


def paid_once_each(shop):
    assert sorted(shop.notes("paid")) == [f"paid {number}" for number in range(6)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "flags"),
    [(LIMITS, []), ("", ["--soft-time-limit=2", "--time-limit=3.5"])],
    ids=["set", "flags"],
)
def test_time_limits_and_new_connections_are_for_the_projects_tasks_alone(shop, settings, flags):
    shop.configure(settings)
    shop.worker("-c1", *flags)
    shop.run(f"{PAY}; payments.dawdle.delay(); payments.note_session.delay(); payments.note_session.delay()")
    paid_once_each(shop)
    shop.wait_for(lambda: shop.notes("interrupted") and len(shop.notes("session")) == 2)
    assert len(set(shop.notes("session"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize("pool", ["prefork", "threads", "solo"])
def test_no_other_setting_reaches_bides_tasks(shop, pool):
    shop.configure(EVERYTHING_ELSE)
    shop.add("config/celery.py", OWN_TASK_CLASS)
    shop.environment["C_FORCE_ROOT"] = "1"  # Celery will not take pickle as root
    shop.worker("-c2", "-P", pool)
    shop.run(f"""
        import redis
        {PAY}
        assert not redis.Redis.from_url({shop.broker!r}).keys("*celery-task-meta*")
    """)
    paid_once_each(shop)
    assert "Traceback" not in shop.logs(), shop.logs()


@pytest.mark.slow
def test_a_worker_for_the_projects_queues_alone_starts_whatever_bide_lacks(shop):
    shop.query("DELETE FROM django_migrations WHERE app = 'humantasks' RETURNING id")
    shop.worker("-c1", "-Q", "celery")
    shop.run("payments.note_app.delay()")
    shop.wait_for(lambda: shop.notes("run by shop"))


@pytest.mark.slow
def test_a_pool_of_greenlets_keeps_to_the_projects_queues(shop):
    shop.add("green.py", "from celery.concurrency import solo\nclass Pool(solo.TaskPool): is_green = True")
    shop.configure("CELERY_WORKER_POOL, CELERY_WORKER_ENABLE_REMOTE_CONTROL = 'green:Pool', False")
    shop.worker("--without-gossip", "--without-heartbeat")
    refused = shop.attempt("-m", "celery", "-A", "config", "worker", "-Q", "runs")
    assert refused.returncode and "gevent or eventlet" in refused.stdout
    shop.run("payments.note_app.delay()")
    shop.wait_for(lambda: shop.notes("run by shop"))
    assert "exchange=timers" not in shop.logs()


@pytest.mark.slow
@pytest.mark.parametrize("pool", ["threads", "processes"])
def test_another_broker_fails_the_check_and_a_second_app_works(shop, tmp_path, pool):
    folders = dict.fromkeys(["data_folder_in", "data_folder_out", "control_folder"], str(tmp_path / "broker"))
    (tmp_path / "broker").mkdir()
    shop.configure(
        f"CELERY_BROKER_TRANSPORT_OPTIONS = {folders}\nCELERY_WORKER_ENABLE_REMOTE_CONTROL = False"
    )
    shop.environment["CELERY_BROKER_URL"] = "filesystem://"  # Celery applies this to every app
    refused = shop.attempt("-m", "django", "check")
    assert refused.returncode and "bide.E031" in refused.stdout and "bide.celery_app" in refused.stdout

    module = shop.folder / "config/celery.py"
    second = f"bide_app = bide.celery_app({shop.broker!r})"
    module.write_text(module.read_text().replace("bide.install(app)", second))
    own = shop.worker("-c1", "-linfo", "--without-gossip")
    shop.worker("-c1", "-P", pool, app="config.celery:bide_app")
    shop.run("""
        from django.core.management import call_command
        call_command("check", fail_level="WARNING")
        payments.note_app.delay()
        bide.start(payments.delegate).result(120)
    """)
    shop.wait_for(lambda: len(shop.notes("run by")) == 2)
    assert shop.notes("run by") == ["run by shop"] * 2
    assert "timers" not in own.log.read_text()


@pytest.fixture
def found(monkeypatch):
    """The ids of the checks that an app with these settings trips."""

    def check(broker="redis://redis.invalid", **settings):
        app = Celery("shop", broker=broker, set_as_current=False, fixups=[])
        app.conf.update(settings)
        monkeypatch.setattr(redis_state, "app", app)
        return [message.id for message in run_checks(tags=["bide"])]

    return check


@pytest.mark.parametrize(
    ("settings", "ids"),
    [
        ({}, []),
        ({"broker": "rediss://redis.invalid"}, []),
        ({"broker": "sentinel://a.invalid;sentinel://b.invalid"}, []),
        ({"broker": "redis+socket:///no/such.sock"}, []),
        ({"broker": "amqp://rabbit.invalid"}, ["bide.E031"]),
        ({"broker": None}, ["bide.E031"]),
        ({"broker": "sqs://"}, ["bide.E031"]),
        ({"broker": "mistyped://"}, ["bide.E031"]),
        ({"broker_write_url": "amqp://rabbit.invalid"}, ["bide.E031"]),
        ({"broker": "memory://"}, ["bide.W031"]),
        ({"task_always_eager": True}, ["bide.W032"]),
        ({"worker_eta_task_limit": 100}, ["bide.W033"]),
        ({"broker_transport_options": {"visibility_timeout": 60}}, ["bide.W034"]),
        ({"broker_transport_options": {"visibility_timeout": 600}}, []),
    ],
)
def test_check_explains_what_bide_cannot_ignore(found, settings, ids):
    assert found(**settings) == ids


def test_check_explains_a_missing_install(monkeypatch):
    monkeypatch.setattr(redis_state, "app", None)
    [warning] = run_checks(tags=["bide"])
    assert "bide.install" in warning.msg


def test_check_explains_a_second_app_that_took_the_firsts_place(monkeypatch):
    monkeypatch.setattr(_state, "default_app", celery_app())
    monkeypatch.setattr(_state._tls, "current_app", celery_app())
    monkeypatch.setattr(redis_state, "app", Celery("second", broker="redis://redis.invalid", fixups=[]))
    assert [message.id for message in run_checks(tags=["bide"])] == ["bide.W035"]


def test_a_second_app_needs_an_address():
    with pytest.raises(bide.Invalid, match="address of Redis"):
        bide.celery_app(None)


def test_a_scheduler_that_reads_no_rows_is_given_the_nightly_prune(db):
    scheduler = beat.Scheduler(celery_app())
    signals.beat_init.send(Service(app=celery_app(), scheduler=scheduler))
    entry = scheduler.schedule["bide.prune"]
    assert (entry.schedule.hour, entry.schedule.minute, entry.options) == ({3}, {30}, {"queue": "timers"})


class Service(types.SimpleNamespace):
    __hash__ = object.__hash__
