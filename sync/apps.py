from typing import Any

from django.db import connection, connections
from django.db.models.signals import post_migrate

from recovery.base.own_apps import OwnAppConfig
from recovery.base.worker_start import at_worker_start


class SyncConfig(OwnAppConfig):
    default = True
    name = "sync"
    routes = ("sync.routes",)
    verbose_name = "Repositories"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        # Importing a module declares its kinds of wait and deadline, its metrics and its invariants.
        import sync.flows
        import sync.schedule.metrics
        import sync.schedule.rebuild  # noqa: F401
        from recovery.deadlines.registry import Handler, register
        from sync.schedule.deadlines import DUE
        from sync.schedule.lifecycle import begin_sync

        register(Handler(DUE, begin_sync))
        post_migrate.connect(_after_migrate, sender=self)
        at_worker_start(_catch_up)


def _after_migrate(using: str, **_: Any) -> None:
    from django.db.migrations.executor import MigrationExecutor

    from sync.index.spaces import use_pgvector

    if using == "default" and "bide_space" in connections[using].introspection.table_names():
        use_pgvector()
        executor = MigrationExecutor(connection)
        if not executor.migration_plan(executor.loader.graph.leaf_nodes()):
            _catch_up()


def _catch_up() -> None:
    """Take up what release 0.1 left. Its workers may go on after `migrate`, so a new worker looks too."""
    from sync.schedule import canary, rebuild

    canary.resume_resting()
    rebuild.arm_rebuilds()
