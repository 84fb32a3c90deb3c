import importlib

from django.apps import AppConfig


class HumanTasksConfig(AppConfig):
    name = "humantasks"
    verbose_name = "Human tasks"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        # These register their kinds of wait and deadline as they are imported.
        for module in ("flows", "transitions", "agents.models", "agents.flows", "agents.admin"):
            importlib.import_module(f"humantasks.{module}")
