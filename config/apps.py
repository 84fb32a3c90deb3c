import importlib
import os
import re
import sys
from typing import Any

from django.apps import AppConfig, apps
from django.conf import settings
from django.contrib.admin import apps as admin_apps
from django.core.checks import Error, register
from django.db.models.signals import post_migrate

from config import redis_url
from config.auth.security import LOOPBACK
from config.environment import ServiceSettings
from recovery.base.conf import conf

_PLACEHOLDER = re.compile(
    r"change.?(me|this|it)\b|replace.?(me|this|with)|placeholder|insecure|your.?secret"
    r"|^(my.?)?(secret|password|example|todo)(.?key)?$|^<.*>$|^\$\{?[a-z_]+\}?$",
    re.IGNORECASE,
)
_SHORTEST_SECRET = 32


class AdminConfig(admin_apps.AdminConfig):
    default = False
    default_site = "config.auth.admin_site.Site"


class ServiceConfig(AppConfig):
    name = "config"

    def ready(self) -> None:
        importlib.import_module("config.celery")  # every process enqueues through it
        importlib.import_module("config.auth.user_names").replace_djangos_rule()
        register(check_environment, "bide")
        register(check_secrets, "bide")
        post_migrate.connect(forget_the_demo, sender=apps.get_app_config("recovery"))


def forget_the_demo(**_: Any) -> None:
    """Once BIDE_FLOWS drops the demo, its schedule would start runs of a flow that no worker has."""
    from recovery.base import sql_functions
    from recovery.control.schedules.lifecycle import delete_schedule
    from recovery.models import Schedule

    if sql_functions.installed():
        for schedule in Schedule.objects.filter(module__startswith="config.demo."):
            if schedule.module not in sys.modules:
                delete_schedule(schedule)


def check_environment(**_: Any) -> list[Error]:
    errors = [
        Error(
            f"{name} is not set.",
            hint="Set it, or run `bide up` here for private services. If that has --data, set BIDE_DATA.",
            id="bide.E003",
        )
        for name in ("DATABASE_URL", "REDIS_URL", "SECRET_KEY")
        if not os.environ.get(name)
    ]
    options = ServiceSettings.get().redis_options
    if settings.REDIS_URL and (fault := redis_url.fault(settings.REDIS_URL, options)):
        errors.append(Error(fault, id="bide.E004"))
    return errors


def check_secrets(**_: Any) -> list[Error]:
    """Refuse a weak key for signing or encrypting. One may still be listed as a fallback, to leave it."""
    public = conf().url.host not in LOOPBACK
    secrets = {"SECRET_KEY": os.environ.get("SECRET_KEY", "")}
    secrets["The first of BIDE_ENCRYPTION_KEYS"] = next(iter(conf().encryption_keys), "")
    return [
        Error(f"{name} {fault}.", hint="Make one with `openssl rand -hex 32`.", id="bide.E005")
        for name, secret in secrets.items()
        if secret and (fault := _weakness(secret.strip(), public))
    ]


def _weakness(secret: str, public: bool) -> str:
    if _PLACEHOLDER.search(secret) or (public and len(set(secret)) < 5):
        return "is a placeholder"
    if public and len(secret) < _SHORTEST_SECRET:
        return f"is shorter than {_SHORTEST_SECRET} characters, and BIDE_URL is not on this machine"
    return ""
