"""The Celery beat entry for the nightly prune. Its django-celery-beat row alone stores the time."""

from datetime import time
from typing import Any

from django.apps import apps
from django.conf import settings

from recovery.worker.celery_app import PRUNE_TASK

DEFAULT_TIME = time(3, 30)


def has_beat() -> bool:
    return apps.is_installed("django_celery_beat")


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
