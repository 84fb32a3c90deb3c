import importlib

from django.apps import AppConfig

# These register their flows, hooks, metrics and kinds of wait and deadline as they are imported.
_PARTS = [
    "flows",
    "standalone",
    "monitoring",
    "agents.models",
    "agents.flows",
    "agents.admin",
    "readers",
    "teams",
]


class HumanTasksConfig(AppConfig):
    name = "humantasks"
    verbose_name = "Human tasks"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from humantasks.links import keep_secrets_out_of_logs

        for module in _PARTS:
            importlib.import_module(f"humantasks.{module}")
        keep_secrets_out_of_logs()
