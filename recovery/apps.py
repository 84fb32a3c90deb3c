import importlib
import os
import sys
from typing import Any

from django.apps import AppConfig, apps
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.models.signals import post_migrate

APPS = ("recovery", "engagement", "humantasks", "sync")


class RecoveryConfig(AppConfig):
    name = "recovery"
    verbose_name = "Runs and recovery"
    default_auto_field = "django.db.models.BigAutoField"
    has_statements = True

    def ready(self) -> None:
        # These register checks, deadline kinds and reviews as they are imported.
        for module in (
            "checks",
            "flows",
            "runs.turns",
            "runs.effects",
            "runs.invariants",
            "control.schedules",
        ):
            importlib.import_module(f"recovery.{module}")
        for part in ("transfers", "runners"):
            for module in ("models", "flows"):
                importlib.import_module(f"recovery.{part}.{module}")
        post_migrate.connect(_after_migrate, sender=self)
        load_flows()


def _after_migrate(using: str, **_: Any) -> None:
    from django.db.migrations.executor import MigrationExecutor

    from recovery import statements
    from recovery.models.workspaces import DEFAULT_WORKSPACE, Workspace

    if using != "default" or "bide_workspace" not in connections[using].introspection.table_names():
        return
    Workspace.objects.get_or_create(name=DEFAULT_WORKSPACE)
    if not statements.installed():
        executor = MigrationExecutor(connections[using])
        pending = executor.migration_plan(executor.loader.graph.leaf_nodes())
        # The functions name tables of several apps, so they wait for a `migrate` that is complete.
        if not any(hasattr(apps.get_app_config(step.app_label), "has_statements") for step, _ in pending):
            statements.install()


def load_flows() -> None:
    from recovery.conf import conf
    from recovery.runs import code_manifest, versions

    if conf().flows and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # last, so that a user's `config` or `email.py` shadows nothing
    for module in conf().flows:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            raise ImproperlyConfigured(
                f"BIDE_FLOWS names {module}, but there is no such module in {os.getcwd()} or on the path."
            ) from None
    versions.current()
    code_manifest.read_modules()
