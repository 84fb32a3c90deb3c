from typing import Any

from django.apps import AppConfig
from django.db import connections
from django.db.models.signals import post_migrate


class SyncConfig(AppConfig):
    name = "sync"
    verbose_name = "Repositories"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        # Importing a module declares its kinds of wait and deadline, its metrics and its invariants.
        import sync.flows
        import sync.schedule.metrics  # noqa: F401
        from recovery.deadlines.registry import Handler, register
        from sync.schedule.deadlines import DUE
        from sync.schedule.lifecycle import begin_sync

        register(Handler(DUE, begin_sync))
        post_migrate.connect(_after_migrate, sender=self)


def _after_migrate(using: str, **_: Any) -> None:
    from sync.index.spaces import use_pgvector

    if using == "default" and "bide_space" in connections[using].introspection.table_names():
        use_pgvector()
