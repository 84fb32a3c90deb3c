import importlib
import os
from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core.checks import Error, register


class ServiceConfig(AppConfig):
    name = "config"

    def ready(self) -> None:
        importlib.import_module("config.celery")  # every process enqueues through it
        register(check_environment)


def check_environment(**_: Any) -> list[Error]:
    errors = [
        Error(f"{name} is not set.", hint="Set it, or run `bide up` for private services.", id="bide.E003")
        for name in ("DATABASE_URL", "REDIS_URL", "SECRET_KEY")
        if not os.environ.get(name)
    ]
    if settings.REDIS_URL and not settings.REDIS_URL.startswith(("redis://", "rediss://")):
        errors.append(Error("REDIS_URL must look like redis://:password@host:6379/0.", id="bide.E004"))
    return errors
