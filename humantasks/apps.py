import importlib
import pkgutil

from django.apps import AppConfig

# These register their flows, hooks, metrics and kinds of wait and deadline as they are imported.
_PARTS = ["flows", "standalone", "monitoring", "agents.models", "agents.flows", "agents.admin"]


class HumanTasksConfig(AppConfig):
    name = "humantasks"
    verbose_name = "Human tasks"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from humantasks.links import keep_secrets_out_of_logs

        teams = [found.name for found in pkgutil.iter_modules([self.path]) if found.name.startswith("teams")]
        for module in (*_PARTS, *teams):
            importlib.import_module(f"humantasks.{module}")
        keep_secrets_out_of_logs()
