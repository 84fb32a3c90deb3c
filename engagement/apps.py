from typing import Any

from django.core.checks import register
from django.db import connections
from django.db.models.signals import post_migrate

from recovery.base.own_apps import OwnAppConfig


class EngagementConfig(OwnAppConfig):
    default = True
    name = "engagement"
    routes = ("engagement.routes",)
    verbose_name = "Notifications"
    default_auto_field = "django.db.models.BigAutoField"
    has_sql_functions = True

    def ready(self) -> None:
        # Importing a module declares its kinds of deadline and action, its invariants and its receivers.
        import engagement.flows
        import engagement.invariants
        import engagement.outbox.operations
        import engagement.retention.erasure
        import engagement.retention.pruner  # noqa: F401
        from engagement.checks import check_mail_backend
        from engagement.retention import nightly
        from recovery.worker.celery_app import beat_started

        beat_started.connect(nightly.add_to_scheduler)
        register(check_mail_backend, "bide")
        post_migrate.connect(_after_migrate, sender=self)


def _after_migrate(using: str, **_: Any) -> None:
    from engagement.models import HashKey, Retention
    from engagement.retention import nightly

    tables = connections[using].introspection.table_names() if using == "default" else []
    if "engagement_retention" in tables:
        HashKey.objects.get_or_create(id=1)
        Retention.current()
        if nightly.has_beat() and "django_celery_beat_periodictask" in tables:
            nightly.entry()
