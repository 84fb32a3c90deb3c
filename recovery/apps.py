import importlib
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.models.signals import post_migrate

from recovery.base.own_apps import OwnAppConfig

# A command that only reads sets this, to be told of a module of flows that fails to load, and go on.
ON_LOAD_ERROR: ContextVar[Callable[[str, Exception], None] | None] = ContextVar("bide_load", default=None)


class RecoveryConfig(OwnAppConfig):
    default = True
    name = "recovery"
    routes = ("recovery.routes",)
    verbose_name = "Runs and recovery"
    default_auto_field = "django.db.models.BigAutoField"
    has_sql_functions = True

    def ready(self) -> None:
        # Importing a module declares its kinds of deadline and action, its settings, checks and invariants.
        import recovery.admin_site.checks
        import recovery.auth.rate_limits
        import recovery.control.schedules.lifecycle
        import recovery.deadlines.form_submissions
        import recovery.files.store
        import recovery.flows
        import recovery.observability.link_checks
        import recovery.observability.metrics
        import recovery.observability.name_clashes
        import recovery.observability.route_clashes
        import recovery.observability.system_checks
        import recovery.runners.erasure
        import recovery.runners.flows
        import recovery.runners.metrics
        import recovery.runs.invariants
        import recovery.transfers.card_updates
        import recovery.transfers.conversations
        import recovery.transfers.diagnosis
        import recovery.transfers.erasure
        import recovery.transfers.flows
        import recovery.transfers.lost_deadlines
        import recovery.transfers.visibility
        import recovery.worker.system_checks  # noqa: F401
        from recovery.auth import hidden_runs
        from recovery.deadlines.registry import Handler, register
        from recovery.runners.claims import RECONCILE
        from recovery.runners.reconciler import begin_reconcile
        from recovery.runs.definitions import FLOWS
        from recovery.runs.job_attempts import claim_job
        from recovery.runs.jobs import RUN_JOB
        from recovery.runs.queries import WAKE
        from recovery.transfers import consent
        from recovery.transfers.teams.activities import INVOKES
        from recovery.worker.run_loop import keep_if_queued, run_due_runs

        register(Handler(WAKE, keep_if_queued, consumer=run_due_runs))
        register(Handler(RECONCILE, begin_reconcile))
        register(Handler(RUN_JOB, claim_job))
        INVOKES["fileConsent/invoke"] = consent.handle_invoke
        hidden_runs.FLOWS.maps = [FLOWS]
        post_migrate.connect(_after_migrate, sender=self)
        load_flows()


def _after_migrate(using: str, **_: Any) -> None:
    from django.db.migrations.executor import MigrationExecutor

    from recovery.auth import hidden_runs
    from recovery.base import sql_functions
    from recovery.models import DEFAULT_WORKSPACE, Workspace

    if using != "default" or "bide_workspace" not in connections[using].introspection.table_names():
        return
    Workspace.objects.get_or_create(name=DEFAULT_WORKSPACE)
    executor = MigrationExecutor(connections[using])
    pending = executor.migration_plan(executor.loader.graph.leaf_nodes())
    # The functions name tables of several apps, so they wait for a `migrate` that is complete.
    if not any(hasattr(apps.get_app_config(step.app_label), "has_sql_functions") for step, _ in pending):
        sql_functions.install()
        hidden_runs.remember(hidden_runs.declared())


def load_flows() -> None:
    from recovery.base.conf import conf
    from recovery.runs import code_manifest, versions

    if conf().flows and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # last, so that a user's `config` or `email.py` shadows nothing
    sys.path += [
        folder for folder in conf().flows_path.split(os.pathsep) if folder and folder not in sys.path
    ]
    for module in conf().flows:
        try:
            _import_flows(module)
        except Exception as error:
            if (tell := ON_LOAD_ERROR.get()) is None:
                raise
            tell(module, error)
    versions.current()
    code_manifest.read_modules()


def _import_flows(module: str) -> None:
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise ImproperlyConfigured(
            f"BIDE_FLOWS names {module}, but there is no such module in {os.getcwd()} or on the path."
        ) from None
