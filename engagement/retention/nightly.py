"""The Celery beat entry for the nightly prune. With django-celery-beat, its row stores the time."""

from datetime import time
from typing import Any

from celery.schedules import crontab
from django.apps import apps
from django.conf import settings

from recovery.base.redis_client import redis_state
from recovery.worker.celery_app import PRUNE_TASK

DEFAULT_TIME = time(3, 30)


def has_beat() -> bool:
    """Whether django-celery-beat stores the prune's time.

    If Bide has a second Celery app, those rows are the project's, whose beat sends to another broker.
    """
    return apps.is_installed("django_celery_beat") and not redis_state.is_second_app


def add_to_scheduler(scheduler: Any, **_: Any) -> None:
    """Give the entry to a scheduler that does not read django-celery-beat's rows."""
    reads_rows = any(base.__module__.startswith("django_celery_beat.") for base in type(scheduler).__mro__)
    if has_beat() and (reads_rows or not entry().enabled):
        return
    at = prune_time() if has_beat() else DEFAULT_TIME
    schedule = crontab(minute=at.minute, hour=at.hour, app=scheduler.app)
    fields = {"task": PRUNE_TASK, "schedule": schedule, "options": {"queue": "timers"}}
    scheduler.update_from_dict({PRUNE_TASK: fields})


def _crontab(at: time) -> Any:
    # The hour is written as a range. Beat does not load an entry whose plain hour is more than two hours
    # from now, so it would never notice a missed night.
    fields = {"minute": str(at.minute), "hour": f"{at.hour}-{at.hour}", "timezone": settings.TIME_ZONE}
    every_day = dict.fromkeys(["day_of_week", "day_of_month", "month_of_year"], "*")
    crontabs = apps.get_model("django_celery_beat.CrontabSchedule").objects
    return crontabs.filter(**fields, **every_day).first() or crontabs.create(**fields)


def entry() -> Any:
    tasks = apps.get_model("django_celery_beat.PeriodicTask").objects
    defaults = {"task": PRUNE_TASK, "queue": "timers", "crontab": lambda: _crontab(DEFAULT_TIME)}
    return tasks.get_or_create(name=PRUNE_TASK, defaults=defaults)[0]


def prune_time() -> time:
    schedule = entry().schedule
    return time(min(schedule.hour), min(schedule.minute))


def set_prune_time(at: time) -> None:
    task = entry()
    task.crontab = _crontab(at)
    task.save()
