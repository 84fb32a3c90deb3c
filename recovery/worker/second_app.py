"""A Celery app for Bide alone, beside the project's own."""

import os
from typing import Any

from celery import Celery

from recovery.base import compat
from recovery.base.redis_client import redis_state
from recovery.errors import Invalid
from recovery.worker.celery_app import install

# What suits workers that serve only Bide.
SETTINGS: dict[str, Any] = {
    "broker_connection_retry_on_startup": True,
    "broker_connection_max_retries": None,
    "task_default_queue": "timers",
    # PostgreSQL has the results. A result backend would also make publishing wait on a frozen Redis.
    "task_ignore_result": True,
    "result_expires": None,
    "worker_pool": "threads",
    "worker_concurrency": 8,
    # Prefetched work would wait behind a slow step, beside an idle worker.
    "worker_prefetch_multiplier": 1,
    "worker_enable_remote_control": False,
    "worker_cancel_long_running_tasks_on_connection_loss": False,
    "beat_scheduler": "celery.beat:Scheduler",  # the default one would write a file
    "beat_max_loop_interval": 60,
}


def celery_app(redis_url: str, **settings: Any) -> "Celery[Any]":
    """Make a Celery app for Bide alone, with Bide installed. `settings` are Celery's, in lower case.

    It never takes the place of the project's app, so `shared_task`s still go to the project's broker.
    """
    if not isinstance(redis_url, str) or not redis_url:
        raise Invalid("redis_url", "give the address of Redis, such as redis://localhost:6379/0")
    if not os.environ.get("DJANGO_SETTINGS_MODULE"):
        raise Invalid("DJANGO_SETTINGS_MODULE", "set it before this call, or the workers cannot load Django")
    with compat.default_app_kept():
        app: Celery[Any] = Celery("bide", set_as_current=False)
    # All three, since CELERY_BROKER_URL in the environment, which is the project's, overrides the first.
    addresses = dict.fromkeys(["broker_url", "broker_read_url", "broker_write_url"], redis_url)
    app.conf.update(SETTINGS | addresses | settings)
    install(app)
    redis_state.is_second_app = True
    return app
