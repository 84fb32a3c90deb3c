import importlib
from typing import Any

from django.apps import AppConfig
from django.db import connections
from django.db.models.signals import post_migrate


class SyncConfig(AppConfig):
    name = "sync"
    verbose_name = "Repositories"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        # These register their kinds of wait and deadline as they are imported.
        for module in ("flows", "syncing", "monitoring"):
            importlib.import_module(f"sync.{module}")
        post_migrate.connect(_after_migrate, sender=self)


def _after_migrate(using: str, **_: Any) -> None:
    from sync.spaces import use_pgvector

    if using == "default" and "bide_space" in connections[using].introspection.table_names():
        use_pgvector()
